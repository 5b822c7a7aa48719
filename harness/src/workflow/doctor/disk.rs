//! Room for environments, results and logs.

use std::path::Path;

use rustix::fs::{Access, access, statvfs};

use super::{Check, Status};

const GIB: u64 = 1 << 30;
/// A ROCm torch with its download takes about this much.
const ENVIRONMENT_BYTES: u64 = 30 * GIB;
const LEAST_BYTES: u64 = GIB / 4;

/// A folder that the harness writes, and makes if it is missing. `mend` says how to move it.
pub fn of_folder(what: &str, folder: &Path, holds_environments: bool, mend: &str) -> Check {
    let what = format!("{what} {}", folder.display());
    let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let existing = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    if !existing.is_dir() || access(existing, Access::WRITE_OK).is_err() {
        let found = format!("{what} cannot be written: {} is not a writable folder", existing.display());
        return Check::problem(Status::Failed, "disk", found, mend);
    }
    judge(&what, free_bytes(existing), if holds_environments { ENVIRONMENT_BYTES } else { GIB }, mend)
}

/// `seen` is what a container saw; with no image to start one, the volume's folder on this machine serves.
pub fn of_volume(seen: Option<u64>, folder: Option<&Path>) -> Check {
    // The engine's own folder is closed to other users, but is itself on the same file system.
    let free = seen.or_else(|| folder?.ancestors().find_map(free_bytes));
    judge(
        "the engine's cache volume",
        free,
        ENVIRONMENT_BYTES,
        "move the engine's data-root to a larger disk",
    )
}

fn free_bytes(path: &Path) -> Option<u64> {
    statvfs(path).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

fn judge(what: &str, free: Option<u64>, wanted: u64, mend: &str) -> Check {
    let Some(free) = free else {
        let found = format!("the room in {what} could not be measured");
        return Check::problem(
            Status::Warning,
            "disk",
            found,
            "pull an image that has Python, and check again",
        );
    };
    let found = format!("{:.1} GiB free for {what}", free as f64 / GIB as f64);
    if free >= wanted {
        return Check::ok("disk", found);
    }
    let status = if free < LEAST_BYTES { Status::Failed } else { Status::Warning };
    let found = format!("{found}; a run may need {} GiB", wanted / GIB);
    Check::problem(status, "disk", found, format!("run `gfxmatrix gc`, or {mend}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn little_room_warns_and_none_fails() {
        let status = |free| of_volume(free, None).status;
        assert_eq!([status(Some(99 * GIB)), status(Some(1 << 20))], [Status::Ok, Status::Failed]);
        assert_eq!([status(Some(5 * GIB)), status(None)], [Status::Warning; 2]);
    }
}

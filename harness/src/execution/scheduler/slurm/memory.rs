//! The kernel's count of the job's processes that it killed for want of memory.

use std::path::{Path, PathBuf};

pub struct OomCounter(Option<PathBuf>);

impl OomCounter {
    /// `root` is `/`, or a folder that stands in for it. Outside a cgroup of Slurm's, the count stays 0.
    pub fn of_this_job(root: &Path) -> OomCounter {
        let read = |file| std::fs::read_to_string(root.join(file)).unwrap_or_default();
        let (groups, mounts) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
        OomCounter(groups.lines().find_map(|line| counter_file(root, line, &mounts)))
    }

    pub fn kills(&self) -> u64 {
        let text = self.0.as_ref().and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
    }
}

/// For one line of `/proc/self/cgroup`. The job's own folder is `job_ID` up to Slurm 25.11 and an
/// opaque id from 26.05, but in every layout a `step_NAME` lies below it.
fn counter_file(root: &Path, line: &str, mounts: &str) -> Option<PathBuf> {
    let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let (filesystem, file) = match controllers {
        "" => ("cgroup2", "memory.events"),
        _ if has_memory(controllers) => ("cgroup", "memory.oom_control"),
        _ => return None,
    };
    let in_mount = |group: &Path, mount: &str| {
        let (place, kind) = mount.split_once(" - ")?;
        let (place, kind): (Vec<&str>, Vec<&str>) = (place.split(' ').collect(), kind.split(' ').collect());
        let holds_memory = kind[0] == filesystem && (controllers.is_empty() || has_memory(kind.get(2)?));
        let below = group.strip_prefix(place.get(3)?).ok().filter(|_| holds_memory)?;
        Some(root.join(place.get(4)?.trim_start_matches('/')).join(below).join(file))
    };
    // A leaf lacks the file where the memory controller stops above it.
    let in_step = Path::new(group).ancestors().take_while(|group| group.to_string_lossy().contains("/step_"));
    in_step
        .flat_map(|group| mounts.lines().filter_map(move |mount| in_mount(group, mount)))
        .find(|file| file.exists())
}

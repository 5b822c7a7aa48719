//! A store's files may be read-only, and may go away while they are open.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use rustix::fs::Access;
use rustix::io::Errno;
use tempfile::TempDir;

use super::{FILE, OPENING_LOCK, Store};
use crate::util::error::Hinted;

const WRITE_AHEAD_LOG: &str = "store.sqlite-wal";
const COPY_ATTEMPTS: usize = 5;

/// Tells a file from another of the same name.
pub(super) fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|status| (status.dev(), status.ino()))
}

pub(super) fn check_writable(dir: &Path) -> Result<(), Hinted> {
    for name in ["", FILE, WRITE_AHEAD_LOG, OPENING_LOCK, "logs"] {
        if let Err(error @ (Errno::ACCESS | Errno::ROFS | Errno::PERM)) =
            rustix::fs::access(dir.join(name), Access::WRITE_OK)
        {
            let problem = format!("the store {} is read-only: {}", dir.display(), io::Error::from(error));
            return Err(Hinted::new(problem).hint("this command writes to it; name another with --store DIR"));
        }
    }
    Ok(())
}

/// SQLite writes beside a database even to read it, and an older store must be migrated. So a read-only one is copied.
pub(super) fn private_copy(dir: &Path) -> Result<TempDir> {
    let changed = || dir.join(FILE).metadata().and_then(|status| status.modified());
    for _ in 0..COPY_ATTEMPTS {
        let (copy, before) = (TempDir::new()?, changed()?);
        for name in [FILE, WRITE_AHEAD_LOG] {
            match File::open(dir.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => _ = io::copy(&mut file?, &mut File::create(copy.path().join(name))?)?,
            }
        }
        if changed()? == before {
            return Ok(copy);
        }
    }
    bail!("it is read-only here, and kept changing while it was read")
}

impl Store {
    /// Fails if what is written would reach no file that can be opened again. What the store held is put back.
    pub(super) fn check_present(&self) -> Result<()> {
        let file = self.dir.join(FILE);
        if self.copy.is_some() || identity(&file) == self.identity {
            return Ok(());
        }
        let put_back = || {
            std::fs::create_dir_all(&self.dir)?;
            self.db.execute("VACUUM INTO ?", [file.to_string_lossy()])?;
            anyhow::Ok(())
        };
        let hint = if !file.exists() && put_back().is_ok() {
            "its results have been put back, without their logs; --resume goes on with the run"
        } else {
            "run again, with a --store that nothing else cleans up"
        };
        bail!(
            Hinted::new(format!("the store {} was removed while it was in use", self.dir.display()))
                .hint(hint)
        )
    }
}

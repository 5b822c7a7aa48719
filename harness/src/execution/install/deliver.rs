//! Puts a snapshot of the user's files where an engine's processes can read it.

use std::fs::File;

use anyhow::{Context, Result};

use super::Provisioner;
use crate::domain::workspace::Snapshot;
use crate::execution::runtime::Base;
use crate::execution::source::snapshot;

impl Provisioner {
    /// The archive's path, as a process sees it. Each content is sent to an engine once.
    pub fn deliver(&self, files: &Snapshot, base: &Base) -> Result<String> {
        if self.runtime.capabilities().sees_harness_files {
            return Ok(snapshot::archive(files)?.to_string_lossy().into_owned());
        }
        let builder = self.builder(base)?;
        builder.uploads.get(&files.digest, || {
            let there = snapshot::place_in(&self.runtime.system().cache, &files.digest);
            if builder.lacks(&there)? {
                let mut archive = File::open(snapshot::archive(files)?)?;
                let size = archive.metadata()?.len();
                builder.put(&there, size, &mut archive).context("cannot send the files to the engine")?;
            }
            Ok(there)
        })
    }
}

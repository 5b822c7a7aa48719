//! The part of a task that `containers/worker/workspace.py` serves, and the artifacts that it sends back.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use serde::Serialize;

use crate::domain::workspace::{MAX_ARTIFACTS, safe_artifact_name};
use crate::util::memo::locked;
use crate::util::secrets::Secrets;

#[derive(Default, Serialize)]
pub struct Workspace {
    /// A tar file to unpack in the working folder.
    pub archive: Option<String>,
    /// Names in the working folder, each with the path that it leads to.
    pub links: Vec<(String, String)>,
    pub artifacts: Vec<String>,
    pub max_bytes: u64,
    pub max_files: usize,
    /// The version, such as `3.12`, of the Python whose stacks are printed when the time runs out.
    pub python: Option<String>,
    #[serde(skip)]
    pub received: Received,
}

/// The artifacts so far, end to end in a file with no name, since they may hold credentials.
#[derive(Default)]
pub struct Received(Mutex<Option<(File, Vec<Piece>)>>);

struct Piece {
    name: String,
    bytes: u64,
}

impl Workspace {
    /// A probe can write to its supervisor's output, so the limits are checked here too.
    pub fn receive(&self, name: String, data: &str) -> Result<()> {
        let (data, mut received) = (BASE64_STANDARD.decode(data)?, locked(&self.received.0));
        let (file, pieces) = match &mut *received {
            Some(received) => received,
            empty => empty.insert((tempfile::tempfile()?, Vec::new())),
        };
        match pieces.last_mut().filter(|last| last.name == name) {
            Some(last) => last.bytes += data.len() as u64,
            None => pieces.push(Piece { name, bytes: data.len() as u64 }),
        }
        let fits =
            pieces.len() <= MAX_ARTIFACTS && file.stream_position()? + data.len() as u64 <= self.max_bytes;
        ensure!(fits, "the cell sent more artifacts than its limit allows");
        file.write_all(&data).context("cannot hold an artifact in the temporary folder")
    }

    /// Writes what was received into a new folder, under safe names and without credentials.
    pub fn keep(&self, folder: &Path, secrets: &Secrets) -> Result<()> {
        let Some((mut file, pieces)) = locked(&self.received.0).take() else { return Ok(()) };
        // An earlier try at the same job may have left some.
        let _ = std::fs::remove_dir_all(folder);
        file.rewind()?;
        for (number, Piece { name, bytes }) in pieces.into_iter().enumerate() {
            let mut content = Vec::new();
            (&file).take(bytes).read_to_end(&mut content)?;
            let (name, content) = (safe_artifact_name(&secrets.redact(&name)), secrets.redact_bytes(content));
            let create = |name: &str| {
                let path = folder.join(name);
                std::fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| File::create_new(path))
            };
            // Two names can become one when they are made safe.
            let other =
                || safe_artifact_name(&format!("{number}-{}", name.rsplit('/').next().unwrap_or_default()));
            let written =
                create(&name).or_else(|_| create(&other())).and_then(|mut copy| copy.write_all(&content));
            written.with_context(|| format!("cannot write the artifact {name} in {}", folder.display()))?;
        }
        Ok(())
    }
}

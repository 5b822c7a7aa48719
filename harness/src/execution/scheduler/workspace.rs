//! A cell's working folder: what is laid out in it, and the artifacts that are kept from it.

use std::path::Path;

use anyhow::{Context, Result};

use super::Machine;
use crate::domain::spec::CellSpec;
use crate::domain::workspace::{MAX_ARTIFACTS, artifacts_beside};
use crate::execution::install::Prepared;
use crate::execution::protocol::workspace::Workspace;
use crate::execution::runtime::mount_point;

pub fn of_cell(machine: &Machine, cell: &CellSpec, prepared: &Prepared) -> Result<Workspace> {
    let provisioner = machine.provisioner(cell);
    let archive =
        cell.probe.tree.as_ref().map(|tree| provisioner.deliver(tree, &prepared.base)).transpose()?;
    let mut links = Vec::new();
    for (number, mount) in cell.container.mounts.iter().enumerate() {
        let target = if provisioner.runtime.capabilities().sees_harness_files {
            // A node that cannot see the data must not make a failure of the software.
            mount
                .from
                .metadata()
                .with_context(|| format!("cannot read the mount {}", mount.from.display()))?;
            mount.from.to_string_lossy().into_owned()
        } else {
            mount_point(number)
        };
        links.push((mount.to.clone(), target));
    }
    let artifacts = cell.probe.artifacts.clone().unwrap_or_default();
    Ok(Workspace {
        archive,
        links,
        artifacts: artifacts.patterns,
        max_bytes: artifacts.max_bytes,
        max_files: MAX_ARTIFACTS,
        python: prepared.environment.python.rsplit_once('.').map(|(minor, _)| minor.to_owned()),
        ..Default::default()
    })
}

/// The artifacts that lie beside a log. The log's path and theirs are relative to `root`.
pub fn artifacts_of(root: &Path, log: &str) -> Vec<String> {
    let entries = walkdir::WalkDir::new(root.join(artifacts_beside(log))).sort_by_file_name();
    let files = entries.into_iter().flatten().filter(|entry| entry.file_type().is_file());
    files.filter_map(|file| Some(file.path().strip_prefix(root).ok()?.to_str()?.to_owned())).collect()
}

/// Gives one log the artifacts of another, as links where the file system allows.
pub fn share_artifacts(from_log: &Path, to_log: &Path) -> Result<()> {
    let [from, to] = [from_log, to_log].map(|log| artifacts_beside(&log.to_string_lossy()));
    for source in artifacts_of(Path::new(""), &from_log.to_string_lossy()) {
        let copy = std::path::PathBuf::from(source.replacen(&from, &to, 1));
        let share = || {
            copy.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            // Copying over a link to the source would empty both.
            let _ = std::fs::remove_file(&copy);
            std::fs::hard_link(&source, &copy).or_else(|_| std::fs::copy(&source, &copy).map(drop))
        };
        share().with_context(|| format!("cannot copy {source} to {}", copy.display()))?;
    }
    Ok(())
}

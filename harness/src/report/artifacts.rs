//! Copies artifacts into the output, under names that no browser runs.

use std::path::Path;

use anyhow::Result;

use super::folder::Folder;
use super::scrub::Scrubber;
use crate::domain::model::CellResult;
use crate::domain::workspace::{MAX_ARTIFACT_BYTES, artifact_name, is_core_dump, safe_artifact_name};
use crate::util::digest::digest;
use crate::util::input::plain_file_under;

/// Copies the artifacts that `original` names, and points `clean`, the same cells scrubbed, at the
/// copies. One that is missing or outside `root` is dropped, and so is a core dump when publishing.
pub fn copy(
    original: &[CellResult],
    clean: &mut [CellResult],
    root: &Path,
    scrubber: &Scrubber,
    folder: &Folder,
) -> Result<()> {
    for (cell, original) in clean.iter_mut().zip(original) {
        cell.artifacts.clear();
        for path in &original.artifacts {
            let found = artifact_name(path).zip(plain_file_under(root, path));
            let Some((name, (source, ..=MAX_ARTIFACT_BYTES))) = found else { continue };
            let owner = digest(&&path[..path.len() - name.len()], 12);
            let name = format!("artifacts/{owner}.artifacts/{}", safe_artifact_name(&scrubber.text(name)));
            if (scrubber.is_publishing() && is_core_dump(&name)) || cell.artifacts.contains(&name) {
                continue;
            }
            let Ok(content) = std::fs::read(source) else { continue };
            match String::from_utf8(content) {
                Ok(text) if !text.contains('\0') => folder.write(&name, scrubber.text(&text))?,
                Ok(binary) => folder.write(&name, binary)?,
                Err(binary) => folder.write(&name, binary.as_bytes())?,
            }
            cell.artifacts.push(name);
        }
    }
    Ok(())
}

//! Exports one cell as a folder that needs only Docker.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::execution::repro::{MARK, Repro};
use crate::util::error::BadInput;
use crate::workflow::engine_options::EngineOptions;
use crate::workflow::events::Listener;
use crate::workflow::stored_cell::StoredCell;

pub struct Options {
    /// The cell's id, or its first digits.
    pub cell: String,
    pub out: Option<PathBuf>,
    /// Replace an earlier export.
    pub force: bool,
    pub store: PathBuf,
    pub engine: EngineOptions,
}

/// Returns the folder.
pub fn export(options: Options, listener: &dyn Listener) -> Result<PathBuf> {
    let cell = StoredCell::find(&options.store, &options.cell)?;
    let out = options.out.unwrap_or_else(|| format!("repro-{}", cell.spec.id).into());
    check_is_free(&out, options.force)?;
    let image_for_host = options.engine.default_image.clone();
    let environment = cell.locked(options.engine, listener)?;
    let repro = Repro {
        cell: &cell.spec,
        result: &cell.result,
        environment: &environment,
        image_for_host: image_for_host.as_deref(),
    };
    // Written apart first, so that a failure leaves neither half an export nor a lost one.
    let draft = tempfile::tempdir()?;
    repro.write(draft.path())?;
    move_into(draft.path(), &out).with_context(|| format!("cannot write in {}", out.display()))?;
    repro.caveats().iter().for_each(|caveat| listener.note(format_args!("note: {caveat}")));
    Ok(out)
}

fn check_is_free(out: &Path, force: bool) -> Result<(), BadInput> {
    let is_export = out.join(MARK).exists() && out.join("probe.sh").exists();
    let taken = |hint| Err(BadInput::new(format!("{} is not empty", out.display())).hint(hint));
    match fs::read_dir(out).map(|mut entries| entries.next().is_none()) {
        Ok(false) if is_export && !force => taken("pass --force to replace the export in it"),
        Ok(false) if !is_export => taken("choose another --out"),
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(BadInput::new(format!("cannot write in {}: {error}", out.display()))
                .hint("choose another --out"))
        }
        _ => Ok(()),
    }
}

fn move_into(draft: &Path, out: &Path) -> Result<()> {
    fs::create_dir_all(out)?;
    for folder in ["image", "probe", "setup", "wheels"].map(|name| out.join(name)) {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
    }
    for entry in walkdir::WalkDir::new(draft).min_depth(1) {
        let entry = entry?;
        let target = out.join(entry.path().strip_prefix(draft)?);
        if entry.file_type().is_dir() {
            fs::create_dir(&target)?;
        } else if fs::rename(entry.path(), &target).is_err() {
            match entry.path_is_symlink() {
                true => std::os::unix::fs::symlink(fs::read_link(entry.path())?, &target)?,
                false => _ = fs::copy(entry.path(), &target)?,
            }
        }
    }
    Ok(())
}

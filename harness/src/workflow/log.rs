//! Prints a cell's log, or follows it while the cell runs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::domain::model::CellResult;
use crate::execution::scheduler::{live_log_beside, slurm};
use crate::store::{Purpose, Run, Store};
use crate::util::error::BadInput;
use crate::workflow::baseline;
use crate::workflow::events::Listener;
use crate::workflow::report::StoredRun;

const POLL: Duration = Duration::from_millis(100);

/// Takes more of the log. False once nobody reads on.
pub type Show<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

/// `cell` is the start of an id. A run in progress comes before the stored ones, unless `from` names one.
pub fn show(from: &StoredRun, cell: &str, follow: bool, listener: &dyn Listener, show: Show) -> Result<()> {
    let cell = cell.trim().to_ascii_lowercase();
    if cell.is_empty() {
        return Err(BadInput::new("a cell's id cannot be empty")
            .hint("`gfxmatrix plan` lists the ids")
            .into());
    }
    let (store, named) = match from.name {
        Some(_) => from.find(&[Purpose::Run, Purpose::Search]).map(|(store, run)| (store, Some(run)))?,
        None => (Store::open_existing(&from.store)?, None),
    };
    let mut notice = Some(format!("waiting for the cell {cell} to start"));
    loop {
        let mut runs = store.runs_in_progress()?;
        runs.retain(|run| named.as_ref().is_none_or(|named| named.info.id == run.info.id));
        for run in &runs {
            if let Some(log) = newest_log(&store, run, &cell)?
                && copy(&log, &|| follow && store.is_in_progress(run), show)
            {
                return Ok(());
            }
        }
        if runs.is_empty() || !follow {
            break;
        }
        notice.take().inspect(|notice| listener.note(notice));
        std::thread::sleep(POLL * 2);
    }
    let result = match &named {
        Some(run) => in_run(store.load(run)?.cells, &cell, run)?,
        None => store.find_cell(&cell)?.0,
    };
    match baseline::log_of(store.dir(), &result) {
        Some(log) => _ = show(log.as_bytes()),
        None => {
            let reason = result.error.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
            listener.note(format_args!(
                "{} has no log; its verdict is {}{reason}",
                result.id,
                result.verdict.name()
            ));
        }
    }
    Ok(())
}

fn check_is_one<'a>(cell: &str, ids: impl Iterator<Item = &'a str>) -> Result<(), BadInput> {
    match Vec::from_iter(ids.collect::<BTreeSet<_>>()) {
        ids if ids.len() > 1 => Err(BadInput::new(format!("several cells start with `{cell}`"))
            .hint(format!("such as {}", ids[..ids.len().min(5)].join(", ")))),
        _ => Ok(()),
    }
}

fn in_run(mut results: Vec<CellResult>, cell: &str, run: &Run) -> Result<CellResult, BadInput> {
    results.retain(|result| result.id.starts_with(cell));
    check_is_one(cell, results.iter().map(|result| result.id.as_str()))?;
    results.pop().ok_or_else(|| BadInput::new(format!("the run {} has no cell `{cell}`", run.info.id)))
}

/// In the store, or in the spool folder where a node of a cluster writes it.
fn newest_log(store: &Store, run: &Run, cell: &str) -> Result<Option<PathBuf>> {
    let folders = [
        Some(store.dir().join(run.log_folder())),
        store.handle(run)?.and_then(|handle| slurm::log_folder(&handle)),
    ];
    let mut logs = Vec::new();
    for entry in folders.into_iter().flatten().flat_map(std::fs::read_dir).flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let id =
            name.split('-').find(|word| crate::domain::plan::is_id(word)).filter(|id| id.starts_with(cell));
        if let (Some(id), true) = (id, name.ends_with(".log") && !name.ends_with(".debug.log")) {
            let changed = entry.metadata().and_then(|about| about.modified()).ok();
            logs.push((live_log_beside(&entry.path()).exists(), changed, entry.path(), id.to_owned()));
        }
    }
    check_is_one(cell, logs.iter().map(|(.., id)| id.as_str()))?;
    Ok(logs.into_iter().max().map(|(_, _, path, _)| path))
}

/// Shows the log, and then what is added to it while `goes_on`. False if it has gone meanwhile.
fn copy(log: &Path, goes_on: &dyn Fn() -> bool, show: Show) -> bool {
    let live = live_log_beside(log);
    let Ok(mut file) = File::open(&live) else { return std::fs::read(log).map(|whole| show(&whole)).is_ok() };
    loop {
        // Asked before the read, so that the last lines are not missed.
        let (now, goes_on) = (File::open(&live).ok(), goes_on());
        let mut more = Vec::new();
        // On a network file system, a file that has been removed cannot be read to its end.
        let _ = file.read_to_end(&mut more);
        let inode = |file: &File| file.metadata().map(|about| about.ino()).ok();
        let is_read = show(&more);
        match now.filter(|_| is_read && goes_on) {
            Some(next) if inode(&next) != inode(&file) => file = next,
            Some(_) => std::thread::sleep(POLL),
            None => return true,
        }
    }
}

//! Joins the outputs of shards, hosts and volunteers into one run of the store.
//!
//! Every output is untrusted: `read` bounds it, `vet` corrects it, and only then does `join` see it.

mod commands;
mod join;
mod logs;
pub mod read;
#[cfg(test)]
mod tests;
mod vet;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::domain::model::RunRecord;
use crate::execution::config;
use crate::store::{Purpose, Run, Store};
use crate::util::digest::digest;
use crate::util::error::BadInput;
use crate::workflow::events::Listener;
use crate::workflow::report::{ReportOptions, WrittenReport};

pub struct Output {
    /// The folder that its logs are relative to.
    dir: PathBuf,
    record: RunRecord,
    /// Of its content, so that a copy is known under any name, and no output can pose as another.
    digest: String,
}

pub enum Change {
    NewRun,
    /// An earlier merge of some of these outputs took in the rest.
    Extended,
    Nothing,
}

/// Reads each output once, in the order given. A fault in any of them refuses them all.
pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Output>> {
    let mut outputs: Vec<Output> = Vec::new();
    for path in paths {
        let (dir, record) = read::output(path)?;
        let record = vet::vet(&record)?;
        if let Some(first) = outputs.first().filter(|first| first.record.run.matrix != record.run.matrix) {
            let [ours, theirs] = [&first.record, &record].map(|record| &record.run.matrix);
            let (first, dir) = (first.dir.display(), dir.display());
            let message = format!("{first} is a run of the matrix `{ours}`, but {dir} is one of `{theirs}`");
            return Err(BadInput::new(message).hint("merge each matrix's outputs apart").into());
        }
        let digest = digest(&record, 24);
        if outputs.iter().all(|known| known.digest != digest) {
            outputs.push(Output { dir, record, digest });
        }
    }
    Ok(outputs)
}

/// `outputs` is not empty.
pub fn into_store(mut outputs: Vec<Output>, store: &Store) -> Result<(Run, Change)> {
    let _only_merge = store.lock_merging()?;
    let runs = store.runs(Purpose::Run, Some(&outputs[0].record.run.matrix))?;
    let (mut parts, mut absorbed) = (BTreeSet::new(), Vec::new());
    for output in &outputs {
        let own = stored_as(output, &runs, store)?;
        let its_parts = own.map(Run::parts).unwrap_or_default();
        if its_parts.is_empty() {
            parts.insert(output.digest.clone());
            absorbed.extend(own);
        }
        parts.extend(its_parts);
    }
    let mut earlier = None;
    for run in &runs {
        let its_parts = run.parts();
        if parts.is_subset(&its_parts) {
            return Ok((run.clone(), Change::Nothing));
        }
        if !its_parts.is_empty() && its_parts.is_subset(&parts) {
            earlier.get_or_insert(run);
        }
    }

    let started = outputs.iter().map(|output| output.record.run.started).max().unwrap_or_default();
    let id = earlier.map_or_else(
        || format!("{}-{}", started.strftime("%Y%m%d-%H%M%S"), digest(&parts, 8)),
        |run| run.info.id.clone(),
    );
    let mut copies = logs::Copies::new(&id);
    outputs.iter_mut().try_for_each(|output| copies.claim(output))?;
    let mut record = join::join(outputs.into_iter().map(|output| output.record).collect());
    record.run.id = id;
    // A clock that is ahead must not put this run after the next.
    record.run.started = started.min(jiff::Timestamp::now());
    copies.write(&record.cells, store.dir())?;
    let run = store.put_merged(record, &parts, earlier, &absorbed)?;
    Ok((run, if earlier.is_some() { Change::Extended } else { Change::NewRun }))
}

/// The run of this very store that the output was written from. Its id alone is only a claim.
fn stored_as<'a>(output: &Output, runs: &'a [Run], store: &Store) -> Result<Option<&'a Run>> {
    let Some(run) = runs.iter().find(|run| run.info.id == output.record.run.id) else { return Ok(None) };
    let gist = |record: &RunRecord| -> Vec<_> {
        record.cells.iter().map(|cell| (cell.verdict, cell.started, cell.seconds.to_bits())).collect()
    };
    Ok((gist(&store.load(run)?) == gist(&output.record)).then_some(run))
}

/// Joins the output folders into one run of the store, and writes its report.
pub fn merge(
    folders: &[PathBuf],
    store: &Path,
    report: &ReportOptions,
    listener: &dyn Listener,
) -> Result<WrittenReport> {
    let outputs = read_all(folders)?;
    let rules = config::rules(&[])?;
    report.check()?;
    let store = Store::open(store)?;
    let (run, change) = into_store(outputs, &store)?;
    let what_happened = match change {
        Change::NewRun => "merged as the run",
        Change::Extended => "added to the run",
        Change::Nothing => "nothing is new: these outputs are already in the run",
    };
    listener.note(format_args!("{what_happened} {}", run.info.id));
    report.write(&store, &run, &store.load(&run)?, &rules)
}

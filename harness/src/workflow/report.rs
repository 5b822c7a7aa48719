//! Writes the report of a run.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::domain::diagnosis::Rules;
use crate::domain::model::RunRecord;
use crate::execution::config;
use crate::report;
use crate::store::{Purpose, Run, Store};
use crate::util::error::BadInput;
use crate::workflow::search;

pub struct ReportOptions {
    pub out: PathBuf,
    /// Leave home paths and host names out.
    pub publish: bool,
    /// Write only what `merge` reads: `results.json` and the logs.
    pub results_only: bool,
}

pub struct WrittenReport {
    pub folder: PathBuf,
    /// For the terminal.
    pub summary: String,
}

/// Names a run in a store.
pub struct StoredRun {
    pub store: PathBuf,
    /// A run's id, or a matrix's name for its last run. Null for the last run of all.
    pub name: Option<String>,
}

pub fn of_stored_run(run: &StoredRun, options: &ReportOptions) -> Result<WrittenReport> {
    let (store, run) = run.find(&[Purpose::Run, Purpose::Search])?;
    options.check()?;
    options.write(&store, &run, &store.load(&run)?, &config::rules(&[])?)
}

impl ReportOptions {
    /// Finds out before a long run, not after it, that the report cannot be written.
    pub fn check(&self) -> Result<(), BadInput> {
        let out = &self.out;
        let writable = std::fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out));
        writable.map(drop).map_err(|error| {
            BadInput::new(format!("cannot write in {}: {error}", out.display())).hint("choose another --out")
        })
    }

    pub fn write(
        &self,
        store: &Store,
        run: &Run,
        record: &RunRecord,
        rules: &Rules,
    ) -> Result<WrittenReport> {
        let record = &*search::with_searches(store, run, record)?;
        let record = &*store.with_reported(record)?;
        let mut history = store.history(run)?;
        if !self.results_only {
            history.measured = store.nights_of(run, &report::metrics::charted_cells(record))?;
        }
        let input =
            report::Input { record, history: &history, rules, log_root: store.dir(), publish: self.publish };
        let write = if self.results_only { report::write_results } else { report::write };
        let causes = write(&input, &self.out)
            .with_context(|| format!("cannot write the report in {}", self.out.display()))?;
        tracing::info!("wrote the report in {}", self.out.display());
        Ok(WrittenReport { folder: self.out.clone(), summary: report::terminal_summary(record, &causes) })
    }
}

impl StoredRun {
    /// The newest such run, of the first of the `purposes` that has one.
    pub fn find(&self, purposes: &[Purpose]) -> Result<(Store, Run)> {
        let store = Store::open_existing(&self.store)?;
        let is_wanted = |run: &Run| {
            self.name.as_ref().is_none_or(|name| run.info.id == *name || run.info.matrix == *name)
        };
        for &purpose in purposes {
            if let Some(run) = store.runs(purpose, None)?.into_iter().find(is_wanted) {
                return Ok((store, run));
            }
        }
        let named = self.name.as_ref().map_or(String::new(), |name| format!(" `{name}`"));
        Err(BadInput::new(format!("the store has no run{named}"))
            .hint("a run's id is in its results.json")
            .into())
    }
}

//! Makes the Markdown to paste into a bug report's thread.

use std::collections::HashSet;

use anyhow::Result;

use crate::execution::config;
use crate::report::{self, Remarks};
use crate::store::{Purpose, Run, Store};
use crate::workflow::report::StoredRun;
use crate::workflow::search;

pub fn markdown(run: &StoredRun) -> Result<String> {
    let (store, run) = run.find(&[Purpose::Run, Purpose::Search, Purpose::Report])?;
    of_run(&store, &run, Remarks::default())
}

pub(super) fn of_run(store: &Store, run: &Run, mut remarks: Remarks) -> Result<String> {
    let mut record = search::with_searches(store, run, &store.load(run)?)?.into_owned();
    // The same search, repeated, is told once.
    let mut told = HashSet::new();
    record.searches.retain(|search| told.insert((search.cell.clone(), search.answer.clone())));
    for steps in store.runs(Purpose::Search, Some(&run.info.matrix))? {
        if steps.info.started >= run.info.started {
            remarks.searched.extend(store.load(&steps)?.cells);
        }
    }
    report::public_reply(&*store.with_reported(&record)?, &config::rules(&[])?, &remarks)
}

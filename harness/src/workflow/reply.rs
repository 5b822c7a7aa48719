//! Makes the Markdown to paste into a bug report's thread.

use std::collections::HashSet;

use anyhow::Result;

use crate::execution::config;
use crate::report;
use crate::store::Purpose;
use crate::workflow::report::StoredRun;
use crate::workflow::search;

pub fn markdown(run: &StoredRun) -> Result<String> {
    let (store, run) = run.find(&[Purpose::Run, Purpose::Search, Purpose::Report])?;
    let mut record = search::with_searches(&store, &run, &store.load(&run)?)?.into_owned();
    // The same search, repeated, is told once.
    let mut told = HashSet::new();
    record.searches.retain(|search| told.insert((search.cell.clone(), search.answer.clone())));
    report::public_reply(&*store.with_reported(&record)?, &config::rules(&[])?)
}

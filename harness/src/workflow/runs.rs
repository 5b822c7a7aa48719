//! Lists the runs in a store.

use std::path::Path;

use anyhow::Result;

use crate::report::runs::{Listed, State};
use crate::store::{Purpose, Run, Store};

/// Newest first; of one matrix, or of all.
pub fn list(store: &Path, matrix: Option<&str>) -> Result<Vec<Listed>> {
    let store = Store::open_existing(store)?;
    let listed = |run: Run| {
        let state = match run.info.finished {
            _ if store.is_in_progress(&run) => State::Running,
            Some(_) => State::Finished,
            None => State::Interrupted,
        };
        let (verdicts, info) = (store.verdict_counts(&run)?, run.info);
        Ok(Listed {
            id: info.id,
            matrix: info.matrix,
            started: info.started,
            finished: info.finished,
            state,
            verdicts,
        })
    };
    store.runs(Purpose::Run, matrix)?.into_iter().map(listed).collect()
}

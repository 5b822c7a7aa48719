//! What `runs` and `log` ask of the store. Neither loads a run whole.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Purpose, Run, Store};

impl Store {
    /// How many of a run's results have each verdict. One that was not measured says so, as in `pass (simulated)`.
    pub fn verdict_counts(&self, run: &Run) -> Result<BTreeMap<String, u32>> {
        let mut select = self.db.prepare_cached(
            "SELECT verdict || coalesce(' (' || nullif(evidence, 'measured') || ')', '') AS label, count(*)
             FROM results WHERE run = ? AND final GROUP BY label",
        )?;
        Ok(select.query_map([run.seq], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    /// The runs and searches that some process is working on now.
    pub fn runs_in_progress(&self) -> Result<Vec<Run>> {
        let mut runs = [self.runs(Purpose::Run, None)?, self.runs(Purpose::Search, None)?].concat();
        runs.retain(|run| self.is_in_progress(run));
        Ok(runs)
    }

    pub fn is_in_progress(&self, run: &Run) -> bool {
        // While we look, a run that starts would find its own lock taken.
        let _turn = self.copy.is_none().then(|| self.turn_to_hold());
        self.is_held(run)
    }
}

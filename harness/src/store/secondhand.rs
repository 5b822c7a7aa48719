//! What no probe measured: results from bug reports, and findings added to a skipped cell.

use std::borrow::Cow;

use anyhow::Result;

use super::{Purpose, Run, Store, word};
use crate::model::{CellResult, Environment, RunRecord};

impl Store {
    /// Adds the newest reported result of the record's matrix. It is for showing: it is part of
    /// no run, so no exit status, history or `diff` sees it.
    pub fn with_reported<'a>(&self, record: &'a RunRecord) -> Result<Cow<'a, RunRecord>> {
        let mut shown = Cow::Borrowed(record);
        let newest = self.runs(Purpose::Report, Some(&record.run.matrix))?.into_iter().next();
        if let Some(run) = newest.filter(|_| !record.cells.iter().any(CellResult::is_reported)) {
            let reported = self.load(&run)?;
            shown.to_mut().cells.extend(reported.cells);
            shown.to_mut().hosts.extend(reported.hosts);
        }
        Ok(shown)
    }

    /// Rewrites a run's result of a cell, whose verdict stays as it is.
    pub fn amend_result(
        &self,
        run: &Run,
        result: &mut CellResult,
        environment: Option<&Environment>,
    ) -> Result<()> {
        let transaction = self.transaction()?;
        if let Some(environment) = environment {
            result.environment = Some(self.put_document(environment)?);
        }
        self.db.execute(
            "UPDATE results SET evidence = ?, environment = ?, detail = ? WHERE run = ? AND final AND cell = ? AND host IS ?",
            (word(&result.evidence), &result.environment, serde_json::to_string(result)?, run.seq, &result.id, &result.host),
        )?;
        Ok(transaction.commit()?)
    }
}

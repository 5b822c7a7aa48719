//! What earlier runs of a matrix said of a cell.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::results::stored_parts;
use super::{Purpose, Run, Store, document_key};
use crate::domain::change::{EarlierRuns, ResultInRun};
use crate::domain::model::{CellResult, RunRecord, Verdict};
use crate::domain::spec::CellSpec;
use crate::util::secrets::Secrets;

pub struct LastResult {
    pub result: CellResult,
    /// False if the matrix has since changed what the cell means.
    pub is_of_same_spec: bool,
}

impl Store {
    /// The runs to compare `record` with, newest first; `run` is its place in the store.
    pub fn nights_before(&self, run: &Run, record: &RunRecord) -> Result<Vec<RunRecord>> {
        self.runs_before(run)?.first().map_or(Ok(Vec::new()), |last| self.nights_from(last, record))
    }

    /// `last` whole; then, of the runs before it, what stands for the cells of `record` on which it had no say.
    pub fn nights_from(&self, last: &Run, record: &RunRecord) -> Result<Vec<RunRecord>> {
        let mut nights = vec![self.load(last)?];
        let judged = |cell: &&CellResult| cell.is_firm() || cell.verdict == Verdict::Flaky;
        let mut open: Vec<&CellResult> = record.cells.iter().filter(judged).collect();
        settle(&mut open, record, &nights[0]);
        // The open cells for which a cell of a matrix with other axes may yet stand.
        let mut inheriting = open.clone();
        inheriting.retain(|cell| last.info.has_shared_values_of(&cell.axes));
        let query = "SELECT detail FROM results WHERE run = ? AND final = 1 AND cell = ?
                     AND verdict NOT IN ('skipped', 'unjudged', 'error')";
        for run in self.runs_before(last)? {
            let before = inheriting.len();
            inheriting.retain(|cell| run.info.has_shared_values_of(&cell.axes));
            let lacked_a_value = inheriting.len() < before;
            let night = if inheriting.iter().any(|cell| !run.info.has_axes_of(&cell.axes)) {
                self.load(&run)?
            } else {
                let mut cells = Vec::new();
                for id in open.iter().map(|cell| &cell.id).collect::<BTreeSet<_>>() {
                    cells.extend(self.select_results(query, (run.seq, id.as_str()))?);
                }
                if cells.is_empty() && !lacked_a_value {
                    continue;
                }
                self.record_of(&run, cells)?
            };
            if settle(&mut open, record, &night) | settle(&mut inheriting, record, &night) | lacked_a_value {
                nights.push(night);
            }
        }
        self.add_metric_baselines(&mut nights, &self.runs_before(last)?, record)?;
        Ok(nights)
    }

    fn runs_before(&self, run: &Run) -> Result<Vec<Run>> {
        let runs = self.runs(Purpose::Run, Some(&run.info.matrix))?;
        Ok(runs.into_iter().skip_while(|other| other.seq != run.seq).skip(1).collect())
    }

    /// The cell's result in the newest `run` of the matrix that did not skip it.
    pub fn last_result(
        &self,
        matrix: &str,
        cell: &CellSpec,
        secrets: &Secrets,
    ) -> Result<Option<LastResult>> {
        let mut select = self.db.prepare_cached(
            "SELECT detail, spec, probe FROM results JOIN runs ON runs.seq = results.run
             WHERE cell = ? AND matrix = ? AND purpose = 'run' AND final AND verdict NOT IN ('skipped', 'unjudged')
             ORDER BY started DESC, runs.seq DESC, verdict = 'pass' LIMIT 1",
        )?;
        let row: Option<(String, Option<String>, Option<String>)> =
            select.query_row((cell.id.as_str(), matrix), |row| row.try_into()).optional()?;
        let Some((detail, old_spec, old_probe)) = row else { return Ok(None) };
        let (spec, probe) = stored_parts(cell, secrets)?;
        Ok(Some(LastResult {
            result: self.with_tests(serde_json::from_str(&detail)?)?,
            is_of_same_spec: old_spec.zip(old_probe) == Some((document_key(&spec), document_key(&probe))),
        }))
    }
}

/// Drops from `open` the results that have their baseline in `night`. True if it bears on any of them.
fn settle(open: &mut Vec<&CellResult>, record: &RunRecord, night: &RunRecord) -> bool {
    let night = EarlierRuns::new(std::slice::from_ref(night));
    let bears_on_any =
        open.iter().any(|result| night.compared_with(ResultInRun { result, record }).is_some());
    open.retain(|result| night.baseline(ResultInRun { result, record }).is_none());
    bears_on_any
}

//! What a search asks of earlier results.

use anyhow::Result;

use super::results::stored_parts;
use super::{Run, Store, document_key};
use crate::domain::model::{CellResult, Search};
use crate::domain::spec::CellSpec;
use crate::util::secrets::Secrets;

/// Enough for the largest matrix that is run whole, twice over.
const MAX_SURVEYED: u32 = 20_000;

impl Store {
    pub fn searches(&self, run: &Run) -> Result<Vec<Search>> {
        self.select_json("SELECT json FROM searches WHERE run = ? ORDER BY seq", [run.seq])
    }

    /// Of each cell of a matrix, the newest result that says something about the software.
    pub fn newest_results(&self, matrix: &str) -> Result<Vec<CellResult>> {
        self.select_json(
            "SELECT detail FROM results WHERE seq IN (
                 SELECT max(results.seq) FROM results JOIN runs ON runs.seq = run
                 WHERE matrix = ? AND final AND verdict NOT IN ('skipped', 'error') GROUP BY cell
             ) ORDER BY seq DESC LIMIT ?",
            (matrix, MAX_SURVEYED),
        )
    }

    /// The cell's newest result with each verdict on each host, unless it came from another probe.
    /// A merged result does not say what its probe was.
    pub fn newest_results_of(
        &self,
        matrix: &str,
        cell: &CellSpec,
        secrets: &Secrets,
    ) -> Result<Vec<CellResult>> {
        let (_, probe) = stored_parts(cell, secrets)?;
        self.select_json(
            "SELECT detail FROM results WHERE seq IN (
                 SELECT max(results.seq) FROM results JOIN runs ON runs.seq = run
                 WHERE cell = ? AND matrix = ? AND final AND (probe IS NULL OR probe = ?) GROUP BY host, verdict
             ) ORDER BY seq DESC",
            (cell.id.as_str(), matrix, document_key(&probe)),
        )
    }
}

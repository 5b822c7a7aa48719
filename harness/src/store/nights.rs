//! What earlier runs of a matrix said of a cell.

use anyhow::Result;
use rusqlite::OptionalExtension;

use super::Store;
use super::results::stored_parts;
use crate::model::{CellResult, digest};
use crate::secrets::Secrets;
use crate::spec::CellSpec;

pub struct LastResult {
    pub result: CellResult,
    /// False if the matrix has since changed what the cell means.
    pub is_of_same_spec: bool,
}

impl Store {
    /// The cell's result in the newest `run` of the matrix that did not skip it.
    pub fn last_result(
        &self,
        matrix: &str,
        cell: &CellSpec,
        secrets: &Secrets,
    ) -> Result<Option<LastResult>> {
        let mut select = self.db.prepare_cached(
            "SELECT detail, spec, probe FROM results JOIN runs ON runs.seq = results.run
             WHERE cell = ? AND matrix = ? AND purpose = 'run' AND final AND verdict != 'skipped'
             ORDER BY started DESC, runs.seq DESC, verdict = 'pass' LIMIT 1",
        )?;
        let row: Option<(String, Option<String>, Option<String>)> =
            select.query_row((&cell.id, matrix), |row| row.try_into()).optional()?;
        let Some((detail, old_spec, old_probe)) = row else { return Ok(None) };
        let (spec, probe) = stored_parts(cell, secrets)?;
        Ok(Some(LastResult {
            result: serde_json::from_str(&detail)?,
            is_of_same_spec: old_spec.zip(old_probe) == Some((digest(&spec, 16), digest(&probe, 16))),
        }))
    }
}

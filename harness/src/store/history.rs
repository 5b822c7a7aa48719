//! The kept runs of a matrix, read from an index alone.

use std::collections::HashMap;

use anyhow::Result;

use super::{Purpose, Run, Store, from_word};
use crate::domain::model::{History, PastResult};

impl Store {
    /// The runs of `last`'s matrix, up to and including it.
    pub fn history(&self, last: &Run) -> Result<History> {
        let mut runs = self.runs(Purpose::Run, Some(&last.info.matrix))?;
        runs.retain(|run| (run.info.started, run.seq) <= (last.info.started, last.seq));
        runs.reverse();
        let mut history =
            History { runs: runs.iter().map(|run| run.info.started).collect(), ..Default::default() };
        let mut cells: HashMap<String, Vec<PastResult>> = HashMap::new();
        let mut signatures: HashMap<String, u32> = HashMap::new();
        let mut select = self.db.prepare(
            "SELECT cell, verdict, evidence, gpu_used, signature FROM results WHERE run = ? AND final = 1",
        )?;
        for (night, run) in (0..).zip(&runs) {
            let mut rows = select.query([run.seq])?;
            while let Some(row) = rows.next()? {
                let signature = row.get_ref(4)?.as_str_or_null()?.map(|text| {
                    signatures.get(text).copied().unwrap_or_else(|| {
                        history.signatures.push(text.into());
                        *signatures.entry(text.to_owned()).or_insert(history.signatures.len() as u32 - 1)
                    })
                });
                let past = PastResult {
                    run: night,
                    verdict: from_word(row.get_ref(1)?.as_str()?)?,
                    evidence: row.get_ref(2)?.as_str_or_null()?.map(from_word).transpose()?,
                    gpu_used: row.get(3)?,
                    signature,
                };
                let id = row.get_ref(0)?.as_str()?;
                match cells.get_mut(id) {
                    Some(results) => results.push(past),
                    None => _ = cells.insert(id.to_owned(), vec![past]),
                }
            }
        }
        history.cells = cells.into_iter().map(|(id, past)| (id.into(), past)).collect();
        history.tests = self.test_changes(&runs)?;
        Ok(history)
    }
}

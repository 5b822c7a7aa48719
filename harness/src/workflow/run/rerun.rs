//! `--changed` and `--failed`: which cells run again, and which keep their last result.

use std::collections::HashSet;

use anyhow::Result;

use crate::domain::names::CellId;
use crate::store::Run;
use crate::workflow::runner::Request;
use crate::workflow::session::Session;

pub struct Rerun {
    /// Run the cells whose inputs have changed.
    pub changed: bool,
    /// Run the cells that did not pass last time.
    pub failed: bool,
}

impl Rerun {
    /// Leaves in `requests` what the engine must look at. Returns the ids of the other cells, whose
    /// last results are stored in `run`.
    pub fn narrow(
        &self,
        session: &Session,
        run: &Run,
        requests: &mut Vec<Request>,
    ) -> Result<HashSet<CellId>> {
        let mut carried = HashSet::new();
        if !self.failed {
            requests.iter_mut().for_each(|request| request.reuse = self.changed);
            return Ok(carried);
        }
        let runner = session.runner();
        for request in requests.iter_mut() {
            let last = session.store.last_result(&run.info.matrix, &request.cell, &session.secrets)?;
            let still_passes = |result| runner.judge_again(&request.cell, result).is_good();
            let Some(last) = last else { continue };
            if !last.result.is_good() || !still_passes(&last.result) {
                continue;
            }
            // A lock says which packages the result must be for.
            if self.changed || request.locked.is_some() {
                request.reuse = true;
            } else if last.is_of_same_spec {
                runner.carry_over(run, request, last.result)?;
                carried.insert(request.cell.id.clone());
            }
        }
        requests.retain(|request| !carried.contains(&request.cell.id));
        Ok(carried)
    }
}

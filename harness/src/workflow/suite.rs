//! The tests of a stored run.

use anyhow::Result;

use crate::domain::model::RunRecord;
use crate::report::Scrubber;
use crate::store::Purpose;
use crate::util::error::BadInput;
use crate::workflow::report::StoredRun;

/// A run that has tests, as its report shows it.
pub fn load(run: &StoredRun) -> Result<RunRecord> {
    let (store, run) = run.find(&[Purpose::Run, Purpose::Search])?;
    let record = store.load(&run)?;
    if record.cells.iter().all(|cell| cell.tests.is_none()) {
        let hint = "only a cell that ran a probe with `pytest` or `junit` has them";
        return Err(BadInput::new(format!("the run {} has no tests", run.info.id)).hint(hint).into());
    }
    Scrubber::new(&record, false)?.record(&record)
}

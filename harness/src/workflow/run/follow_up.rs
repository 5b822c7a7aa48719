//! `--strength`: runs more cells, to try the combinations that the sample's failures hid.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::Options;
use crate::domain::matrix::Point;
use crate::domain::plan::follow_up::FollowUp;
use crate::domain::spec::CellSpec;
use crate::store::Run;
use crate::util::interrupt;
use crate::workflow::cells::Cells;
use crate::workflow::runner::Request;
use crate::workflow::session::Session;

/// Adds the results and a warning to `run`, and returns the cells that it added.
pub fn try_hidden(
    options: &Options,
    cells: &Cells,
    session: &Session,
    run: &mut Run,
) -> Result<Vec<Arc<CellSpec>>> {
    let (selection, matrix) = (&options.cells.selection, &cells.matrix);
    let mut added = Vec::new();
    let Some(strength) = selection.strength else { return Ok(added) };
    let (only, sample) = (matrix.condition(&selection.only)?, session.store.load(run)?.cells);
    let Some(mut follow_up) = FollowUp::of(matrix, &only, strength.into(), &sample) else { return Ok(added) };
    // A lock names only the sample's cells, but its packages serve any cell that installs the same.
    let sampled = if cells.lock.is_some() { cells.requests(1)? } else { Vec::new() };
    let locked: HashMap<_, _> =
        sampled.into_iter().map(|one| (one.cell.environment.key(), one.locked)).collect();
    let request = |position: usize, point: &Point| {
        let (repeat, backtrace, reuse) = (options.repeat, options.backtrace, options.rerun.changed);
        let mut request = Request { repeat, backtrace, reuse, ..Request::new(matrix, position, point) };
        if cells.lock.is_some() {
            request.locked = locked.get(&request.cell.environment.key())?.clone();
        }
        Some(request)
    };
    while !interrupt::requested() {
        let points = follow_up.next_cells(|point| cells.lock.is_none() || request(0, point).is_some());
        let positions = cells.plan.len() + added.len()..;
        let requests: Vec<Request> =
            positions.zip(&points).filter_map(|(at, point)| request(at, point)).collect();
        if requests.is_empty() {
            break;
        }
        session.runner().run(run, &requests)?.iter().flatten().for_each(|result| follow_up.add(result));
        added.extend(requests.into_iter().map(|request| request.cell));
    }
    run.info.warnings.push(session.secrets.redact(&follow_up.account()));
    Ok(added)
}

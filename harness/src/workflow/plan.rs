//! Lists a matrix's cells without running them.

use anyhow::Result;

use crate::domain::plan::product_size;
use crate::workflow::cells::{CellOptions, Cells};
use crate::workflow::engine_options::EngineOptions;
use crate::workflow::events::Listener;
use crate::workflow::matrix_source::MatrixSource;
use crate::workflow::world::World;

pub struct Plan {
    pub cells: Cells,
    /// For a shard or a sample, the number of cells that it was taken from.
    pub whole: Option<f64>,
}

pub fn plan(
    matrix: &MatrixSource,
    options: &CellOptions,
    engine: &EngineOptions,
    listener: &dyn Listener,
) -> Result<Plan> {
    let cells = options.load(matrix, &World::new(engine, listener))?;
    let whole = match (options.shard, options.selection.strength) {
        (Some(_), _) => Some(cells.plan.len() as f64),
        (_, Some(_)) => Some(product_size(&cells.matrix)),
        _ => None,
    };
    Ok(Plan { cells, whole })
}

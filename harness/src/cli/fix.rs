//! `gfxmatrix fix`: the smallest change that makes a failing cell pass.

use anyhow::Result;

use super::bisect::SearchArgs;
use super::session::World;
use crate::domain::exit::Exit;
use crate::domain::knowledge::workarounds::Workarounds;
use crate::domain::matrix::Matrix;
use crate::workflow::search;

pub fn execute(args: SearchArgs) -> Result<Exit> {
    let world = World::new(&args.engine);
    let matrix = Matrix::load(&args.matrix, &world)?;
    let (bad, workarounds) = (args.bad_cell(&matrix)?, Workarounds::load()?);
    args.answer(&matrix, &world, "fix", |searcher| search::fix(searcher, &bad, &workarounds))
}

//! `gfxmatrix fix`: the smallest change that makes a failing cell pass.

use anyhow::Result;

use super::bisect::SearchArgs;
use super::session::World;
use crate::exit::Exit;
use crate::knowledge::workarounds::Workarounds;
use crate::matrix::Matrix;
use crate::search;

pub fn execute(args: SearchArgs) -> Result<Exit> {
    let world = World::new(&args.engine);
    let matrix = Matrix::load(&args.matrix, &world)?;
    let (bad, workarounds) = (args.bad_cell(&matrix)?, Workarounds::load()?);
    args.answer(&matrix, &world, "fix", |searcher| search::fix(searcher, &bad, &workarounds))
}

//! `gfxmatrix plan`: lists the cells.

use anyhow::Result;

use super::engine::EngineArgs;
use super::options::CellArgs;
use super::options::MatrixArgs;
use super::output;
use crate::domain::exit::Exit;
use crate::report;
use crate::workflow::events::Listener;
use crate::workflow::plan::{Plan, plan};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    matrix: MatrixArgs,
    #[command(flatten)]
    cells: CellArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print a GitHub Actions matrix with one job for each gfx value
    #[arg(long, conflicts_with = "json")]
    github: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let Plan { cells, whole } = plan(&args.matrix.into(), &args.cells.into(), &args.engine.into(), listener)?;
    let (matrix, points) = (&cells.matrix, cells.points());
    let write = match (args.json, args.github) {
        (true, _) => report::plan::write_json,
        (_, true) => report::plan::write_github,
        _ => report::plan::write_text,
    };
    output::stream(|out| write(out, matrix, &points))?;
    output::message(report::plan::count(points.len(), whole));
    Ok(Exit::Success)
}

//! `gfxmatrix reply`: prints Markdown to paste into a bug report's thread.

use anyhow::Result;

use super::options::StoredRunArgs;
use super::output;
use crate::domain::exit::Exit;
use crate::workflow::reply;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: StoredRunArgs,
}

pub fn execute(args: Args) -> Result<Exit> {
    output::data(reply::markdown(&args.run.into())?.trim_end())?;
    Ok(Exit::Success)
}

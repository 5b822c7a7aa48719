//! `gfxmatrix merge`: joins several outputs into one run and report.

use std::path::PathBuf;

use anyhow::Result;

use super::options::StoreArgs;
use super::report::OutputArgs;
use crate::domain::exit::Exit;
use crate::workflow::events::Listener;
use crate::workflow::merge;

#[derive(clap::Args)]
pub struct Args {
    /// Folders that `run --out` wrote; the first gives the order of axes and values
    #[arg(value_name = "DIR", required = true)]
    outputs: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    args.output.print(&merge::merge(&args.outputs, &args.store.store, &args.output.options(), listener)?)?;
    Ok(Exit::Success)
}

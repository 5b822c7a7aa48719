//! `gfxmatrix merge`: joins several outputs into one run and report.

use std::path::PathBuf;

use anyhow::Result;

use super::options::StoreArgs;
use super::output;
use super::report::OutputArgs;
use crate::domain::diagnosis::Rules;
use crate::domain::exit::Exit;
use crate::store::Store;
use crate::workflow::merge::{self, Change};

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

pub fn execute(args: Args) -> Result<Exit> {
    let outputs = merge::read_all(&args.outputs)?;
    let rules = Rules::load(&[])?;
    args.output.check()?;
    let store = Store::open(&args.store.store)?;
    let (run, change) = merge::into_store(outputs, &store)?;
    let what_happened = match change {
        Change::NewRun => "merged as the run",
        Change::Extended => "added to the run",
        Change::Nothing => "nothing is new: these outputs are already in the run",
    };
    output::message(format_args!("{what_happened} {}", run.info.id));
    args.output.write(&store, &run, &store.load(&run)?, &rules)?;
    Ok(Exit::Success)
}

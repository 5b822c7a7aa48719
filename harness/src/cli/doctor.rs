//! `gfxmatrix doctor`: checks this host.

use std::path::PathBuf;

use anyhow::Result;

use super::engine::EngineArgs;
use super::options::StoreArgs;
use super::output;
use crate::domain::exit::Exit;
use crate::report::checks;
use crate::workflow::doctor;
use crate::workflow::events::Listener;

#[derive(clap::Args)]
pub struct Args {
    /// Check this matrix's GPUs, images and indexes too
    matrix: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let checkup = doctor::check_all(args.matrix.as_deref(), &args.store.store, args.engine.into(), listener)?;
    if args.json {
        output::json(&checkup)?;
    } else {
        output::data(checks::table(&checkup.checks))?;
    }
    Ok(if checkup.ready { Exit::Success } else { Exit::CouldNotRun })
}

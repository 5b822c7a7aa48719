//! The hidden command that the jobs of `--engine slurm` run.

use std::path::PathBuf;

use anyhow::Result;

use super::engine::EngineArgs;
use crate::domain::exit::Exit;
use crate::workflow::events::Listener;
use crate::workflow::slurm;

#[derive(clap::Args)]
pub struct Args {
    spool: PathBuf,
    /// The batch that the array's first task runs
    first: usize,
    /// Run Podman's service in the job, and use --host only if that fails
    #[arg(long)]
    start_podman: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    slurm::run_batch(&args.spool, args.first, args.start_podman, args.engine.into(), listener)
}

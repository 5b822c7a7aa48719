//! `--engine slurm`, and the hidden command that its jobs run.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;

use super::session::{EngineArgs, World};
use crate::engine::slurm::{Site, Slurm, node};
use crate::exit::Exit;
use crate::secrets::Secrets;

#[derive(clap::Args)]
pub struct Args {
    spool: PathBuf,
    /// The batch that the array's first task runs
    first: usize,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args) -> Result<Exit> {
    let world = World::new(&args.engine);
    let connect = |secrets| args.engine.machine(world.index(), &world.secrets(secrets));
    node::run(&args.spool, args.first, !args.engine.simulate.is_empty(), connect)?;
    Ok(if crate::interrupt::requested() { Exit::Interrupted } else { Exit::Success })
}

impl EngineArgs {
    pub(super) fn slurm_site(&self) -> Result<Site> {
        Ok(Site::load(self.site.as_deref())?)
    }

    pub(super) fn slurm(&self, secrets: &Arc<Secrets>) -> Result<Slurm> {
        let passed_on = [
            ("jobs", self.jobs.map(|jobs| jobs.to_string())),
            ("default-image", self.default_image.clone()),
            ("pull", self.pull.to_possible_value().map(|pull| pull.get_name().to_owned())),
            ("simulate", Some(self.simulate.join(",")).filter(|targets| !targets.is_empty())),
            ("cells-per-gpu", Some(self.cells_per_gpu.to_string())),
        ];
        let flags = passed_on.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        Slurm::connect(self.slurm_site()?, flags.collect(), Arc::clone(secrets))
    }
}

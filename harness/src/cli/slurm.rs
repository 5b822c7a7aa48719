//! `--engine slurm`, and the hidden command that its jobs run.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;

use super::output;
use super::session::{EngineArgs, World};
use crate::domain::exit::Exit;
use crate::domain::names::Target;
use crate::execution::scheduler::slurm::{Site, Slurm, node, podman};
use crate::util::secrets::Secrets;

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

pub fn execute(Args { spool, first, start_podman, mut engine }: Args) -> Result<Exit> {
    let simulated = !engine.simulate.is_empty();
    let mut service = None;
    node::run(&spool, first, simulated, |secrets| {
        service = start_podman.then(podman::Service::start).transpose()?.flatten();
        if let Some(service) = &service {
            (engine.host, engine.is_inside_job) = (vec![service.address()], true);
        }
        let world = World::new(&engine);
        engine.machine(world.index(), &world.secrets(secrets))
    })?;
    Ok(if crate::util::interrupt::requested() { Exit::Interrupted } else { Exit::Success })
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
            (
                "simulate",
                Some(self.simulate.iter().map(Target::as_str).collect::<Vec<_>>().join(","))
                    .filter(|targets| !targets.is_empty()),
            ),
            ("cells-per-gpu", Some(self.cells_per_gpu.to_string())),
        ];
        let flags = passed_on.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        let warn = |problem: &str| output::message(format_args!("warning: {problem}"));
        Slurm::connect(self.slurm_site()?, flags.collect(), Arc::clone(secrets), &warn)
    }
}

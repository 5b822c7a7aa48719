//! What every command that runs cells sets up: the matrix, an engine and the runner.

use std::cell::{OnceCell, RefCell};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use pep440_rs::Version;

use super::hosts::Hosts;
use super::progress::Progress;
use crate::domain::diagnosis::Rules;
use crate::domain::names::Target;

use crate::domain::matrix::{Lookup, Matrix};
use crate::domain::model::RunInfo;
use crate::domain::plan;
use crate::domain::spec::{Index, Install, Program};
use crate::execution::index::{Client, HostSettings};
use crate::execution::runtime::docker::Pull;
use crate::execution::scheduler::{Gpus, Machine, Pool, Scheduler};
use crate::store::Store;
use crate::util::error::BadInput;
use crate::util::interrupt;
use crate::util::secrets::Secrets;
use crate::util::unique::unique_id;
use crate::workflow::runner::Runner;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum EngineKind {
    /// One container for each cell
    #[default]
    Docker,
    /// Plain processes on this machine
    Local,
    /// Jobs on a Slurm cluster
    Slurm,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Engine")]
pub struct EngineArgs {
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub engine: EngineKind,
    /// A Docker or Podman engine: ssh://USER@HOST, tcp://HOST:PORT (TLS), unix:///PATH or a context's name
    #[arg(
        long,
        value_name = "ENDPOINT",
        env = "GFXMATRIX_HOSTS",
        hide_env_values = true,
        value_delimiter = ','
    )]
    pub host: Vec<String>,
    /// How long a host may stay silent before its cells move [default: 45s]
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    pub host_timeout: Option<Duration>,
    /// How long cells that no other host can run wait for theirs to come back [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub host_wait: Option<Duration>,
    /// Where each target is on the Slurm cluster [default: slurm.toml in the configuration folder]
    #[arg(long, value_name = "FILE", env = "GFXMATRIX_SITE")]
    pub site: Option<std::path::PathBuf>,
    /// How many cells run at once on a host [default: one for each core, and one for each GPU]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// The image for a matrix that names none [default: python:3.12-slim-bookworm]
    #[arg(long, value_name = "IMAGE", env = "GFXMATRIX_DEFAULT_IMAGE")]
    pub default_image: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    pub pull: Pull,
    /// Schedule as if the host had this GPU, and pass no device; results are marked simulated
    #[arg(long, value_name = "GFX", value_parser = target, value_delimiter = ',')]
    pub simulate: Vec<Target>,
    /// How many cells may share one GPU
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=64))]
    pub cells_per_gpu: u32,
    /// Whether the engine runs inside a Slurm job
    #[arg(skip)]
    pub is_inside_job: bool,
}

fn target(text: &str) -> Result<Target, &'static str> {
    Target::parse(text).filter(|target| target.gfx().is_some()).ok_or("write a target such as gfx1031")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| (1..=86_400).contains(&time.as_secs()));
    time.ok_or("write a time from 1s to 24h, such as 45s")
}

impl EngineArgs {
    /// The first host that answers.
    pub fn machine(&self, index: &Arc<Client>, secrets: &Arc<Secrets>) -> Result<Machine> {
        Ok(Hosts::reach(self)?.into_pool(self, index, secrets)?.machines.swap_remove(0))
    }

    /// The flags that a cell needs again in order to run the same way.
    pub fn for_rerun(&self) -> Vec<String> {
        let mut flags = Vec::new();
        match (self.engine, &self.default_image) {
            (EngineKind::Local, _) => flags.extend(["--engine", "local"]),
            (_, Some(image)) => flags.extend(["--default-image", image]),
            _ => {}
        }
        if self.engine == EngineKind::Slurm {
            flags.extend(["--engine", "slurm"]);
            flags.extend(self.site.iter().filter_map(|site| site.to_str()).flat_map(|site| ["--site", site]));
        }
        flags.extend(self.simulate.iter().flat_map(|target| ["--simulate", target.as_str()]));
        flags.into_iter().map(String::from).collect()
    }
}

/// Answers a matrix's questions from the host's indexes and GPUs.
pub struct World<'a> {
    engine: &'a EngineArgs,
    index: OnceCell<Arc<Client>>,
    /// Kept for the pool, if the matrix has asked for their targets.
    hosts: RefCell<Option<Hosts>>,
}

impl<'a> World<'a> {
    pub fn new(engine: &'a EngineArgs) -> World<'a> {
        World { engine, index: OnceCell::new(), hosts: RefCell::default() }
    }

    pub fn pool(&self, secrets: &Arc<Secrets>) -> Result<Pool> {
        let hosts = self.hosts.take().map_or_else(|| Hosts::reach(self.engine), Ok)?;
        hosts.into_pool(self.engine, self.index(), secrets)
    }

    pub fn index(&self) -> &Arc<Client> {
        self.index.get_or_init(|| Arc::new(Client::new(HostSettings::read())))
    }

    /// The host's credentials, added to the matrix's.
    pub fn secrets(&self, mut secrets: Secrets) -> Arc<Secrets> {
        self.index().settings.add_secrets(&mut secrets);
        Arc::new(secrets)
    }
}

impl Lookup for World<'_> {
    fn releases(
        &self,
        package: &str,
        index: Option<&Index>,
        install: &Install,
        pythons: &[String],
    ) -> Result<Vec<Version>> {
        let client = self.index();
        let mut indexes =
            index.map_or_else(|| client.settings.all_indexes(install), |index| vec![index.clone()]);
        indexes.retain(|index| !index.url.contains("{{"));
        client.releases(package, &indexes, pythons)
    }

    fn host_targets(&self) -> Result<Vec<Target>> {
        if self.engine.engine == EngineKind::Slurm {
            return Ok(self.engine.slurm_site()?.gpu_targets());
        }
        if self.engine.is_all_here()? {
            let gpus = Gpus::of_this_machine(&self.engine.simulate, self.engine.cells_per_gpu);
            return Ok(gpus.found().gpus.iter().map(|gpu| gpu.target.clone()).collect());
        }
        let hosts = self.hosts.take().map_or_else(|| Hosts::reach(self.engine), Ok)?;
        Ok(self.hosts.borrow_mut().insert(hosts).targets())
    }
}

/// A matrix with all that is needed to run its cells.
pub struct Session {
    pub engine: Box<dyn Scheduler>,
    pub store: Store,
    pub rules: Rules,
    pub secrets: Arc<Secrets>,
    pub progress: Progress,
    /// For the run's record: the hosts that could not be asked.
    pub warnings: Vec<String>,
    rerun: Vec<String>,
}

impl Session {
    /// Mistakes in the input are reported before the engine is asked for anything.
    pub fn open(path: &Path, matrix: &Matrix, world: &World, store: &Path) -> Result<Session> {
        let probes = matrix
            .axes
            .iter()
            .flat_map(|axis| &axis.values)
            .map(|value| &value.settings)
            .chain([&matrix.base]);
        if probes
            .filter_map(|settings| settings.probe.as_ref())
            .all(|probe| probe.program == Program::Missing)
        {
            let hint = "add [probes.NAME] with `builtin`, `script` or `command`";
            return Err(BadInput::new(format!(
                "{} has no probe, so there is nothing to run",
                path.display()
            ))
            .hint(hint)
            .into());
        }
        let (rules, store) = (Rules::load(&[])?, Store::open(store)?);
        interrupt::listen()?;
        let secrets = world.secrets(matrix.secrets.clone());
        let (warnings, engine): (_, Box<dyn Scheduler>) = if world.engine.engine == EngineKind::Slurm {
            (Vec::new(), Box::new(world.engine.slurm(&secrets)?))
        } else {
            let pool = world.pool(&secrets)?;
            (pool.unknown_hosts.clone(), Box::new(pool))
        };
        let command = ["gfxmatrix", "run", &path.to_string_lossy(), "--out", "rerun"].map(String::from);
        let rerun = command.into_iter().chain(world.engine.for_rerun()).collect();
        Ok(Session { engine, store, rules, secrets, progress: Progress::new(), warnings, rerun })
    }

    pub fn runner(&self) -> Runner<'_> {
        let Session { engine, store, rules, secrets, progress, rerun, .. } = self;
        Runner { scheduler: &**engine, store, rules, secrets, rerun: rerun.clone(), listener: progress }
    }
}

pub fn new_run_info(matrix: &Matrix) -> RunInfo {
    let started = jiff::Timestamp::now();
    RunInfo {
        id: format!("{}-{}", started.strftime("%Y%m%d-%H%M%S"), &unique_id()[..8]),
        matrix: matrix.name.clone(),
        started,
        harness_version: env!("CARGO_PKG_VERSION").to_owned(),
        axes: matrix.axis_infos(),
        excluded: matrix.excluded.iter().map(|rule| rule.labels(&matrix.axes)).collect(),
        matrix_cells: plan::product_size(matrix).min(f64::MAX),
        ..Default::default()
    }
}

//! The hosts and indexes, reached only when something asks for them.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use anyhow::Result;
use pep440_rs::Version;

use crate::domain::matrix::Lookup;
use crate::domain::names::Target;
use crate::domain::spec::{Index, Install};
use crate::execution::index::{Client, HostSettings};
use crate::execution::scheduler::{Gpus, Machine, Pool, Scheduler};
use crate::execution::source::mirror::Mirror;
use crate::util::secrets::Secrets;
use crate::workflow::engine_options::{EngineKind, EngineOptions};
use crate::workflow::events::{Event, Listener};
use crate::workflow::hosts::Hosts;

/// Takes the place of the indexes and the hosts in a simulation.
pub trait StandIn: Lookup {
    fn scheduler(&self) -> Box<dyn Scheduler>;
}

/// Answers a matrix's questions from the host's indexes and GPUs.
pub struct World<'a> {
    pub engine: &'a EngineOptions,
    pub listener: &'a dyn Listener,
    pub stand_in: Option<&'a dyn StandIn>,
    index: OnceCell<Arc<Client>>,
    /// Kept for the pool, if the matrix has asked for their targets.
    hosts: RefCell<Option<Hosts>>,
}

impl<'a> World<'a> {
    pub fn new(engine: &'a EngineOptions, listener: &'a dyn Listener) -> World<'a> {
        World { engine, listener, stand_in: None, index: OnceCell::new(), hosts: RefCell::default() }
    }

    pub fn pool(&self, secrets: &Arc<Secrets>) -> Result<Pool> {
        let hosts = self.hosts.take().map_or_else(|| Hosts::reach(self.engine, self.listener), Ok)?;
        hosts.into_pool(self.engine, self.index(), secrets)
    }

    /// The first host that answers.
    pub fn machine(&self, secrets: &Arc<Secrets>) -> Result<Machine> {
        Ok(self.pool(secrets)?.machines.swap_remove(0))
    }

    pub fn index(&self) -> &Arc<Client> {
        self.index.get_or_init(|| Arc::new(Client::new(HostSettings::read())))
    }

    /// The host's credentials, added to the matrix's.
    pub fn secrets(&self, mut secrets: Secrets) -> Arc<Secrets> {
        self.index().settings.add_secrets(&mut secrets);
        let secrets = Arc::new(secrets);
        self.listener.hear(Event::SecretsLearned(&secrets));
        secrets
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
        if let Some(stand_in) = self.stand_in {
            return stand_in.releases(package, index, install, pythons);
        }
        let client = self.index();
        let mut indexes =
            index.map_or_else(|| client.settings.all_indexes(install), |index| vec![index.clone()]);
        indexes.retain(|index| !index.url.contains("{{"));
        client.releases(package, &indexes, pythons)
    }

    fn commits(&self, repository: &str, old: &str, new: &str) -> Result<Vec<String>> {
        Ok(Mirror::open(repository)?.first_parents(old, new)?.into_iter().map(|commit| commit.id).collect())
    }

    fn commit(&self, repository: &str, rev: &str) -> Result<Option<String>> {
        Mirror::open(repository)?.find(rev)
    }

    fn lineage(&self, repository: &str, commits: &[String]) -> Result<Option<Vec<String>>> {
        Mirror::open(repository)?.lineage(commits)
    }

    fn host_targets(&self) -> Result<Vec<Target>> {
        if let Some(stand_in) = self.stand_in {
            return stand_in.host_targets();
        }
        if self.engine.kind == EngineKind::Slurm {
            return Ok(self.engine.slurm_site()?.gpu_targets());
        }
        if self.engine.is_all_here()? {
            let gpus = Gpus::of_this_machine(&self.engine.simulate, self.engine.cells_per_gpu);
            return Ok(gpus.found().gpus.iter().map(|gpu| gpu.target.clone()).collect());
        }
        let hosts = self.hosts.take().map_or_else(|| Hosts::reach(self.engine, self.listener), Ok)?;
        Ok(self.hosts.borrow_mut().insert(hosts).targets())
    }
}

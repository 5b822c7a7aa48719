//! A cell that the store knows, made ready to be used again: for `repro`, `shell` and `inspect`.

use std::path::Path;

use anyhow::{Context, Result, anyhow};

use crate::domain::model::{CellResult, Environment};
use crate::domain::outcome::Refusal;
use crate::domain::spec::{CellSpec, ImageSpec};
use crate::execution::install::Prepared;
use crate::execution::scheduler::Machine;
use crate::store::Store;
use crate::util::error::BadInput;
use crate::util::secrets::{MASK, Secrets};
use crate::workflow::engine_options::{EngineKind, EngineOptions};
use crate::workflow::events::Listener;
use crate::workflow::world::World;

pub struct StoredCell {
    pub result: CellResult,
    pub spec: CellSpec,
    /// Null for a cell that never reached one.
    pub environment: Option<Environment>,
}

impl StoredCell {
    pub fn find(store: &Path, prefix: &str) -> Result<StoredCell> {
        let store = Store::open_existing(store)?;
        let (result, spec) = store.find_cell(prefix)?;
        let mut spec = spec.ok_or_else(|| {
            BadInput::new(format!("the store has the result of {}, but not how it was run", result.id))
                .hint("run its matrix with this store")
        })?;
        // Without the masked login, the host's own (.netrc, pip's settings) gets its turn.
        let written = serde_json::to_string(&spec.environment)?.replace(&format!("://{MASK}@"), "://");
        spec.environment = serde_json::from_str(&written)?;
        let environment = result.environment.as_deref().map(|key| store.document(key)).transpose()?.flatten();
        Ok(StoredCell { result, spec, environment })
    }

    /// The kind of engine that the cell ran on, whatever the default is today.
    pub fn machine(&self, mut engine: EngineOptions, listener: &dyn Listener) -> Result<Machine> {
        let ran_on_host = self.environment.as_ref().is_some_and(|environment| environment.image.is_none());
        if ran_on_host || self.spec.environment.image == ImageSpec::Host {
            engine.kind = EngineKind::Local;
        }
        crate::util::interrupt::listen()?;
        let world = World::new(&engine, listener);
        world.machine(&world.secrets(Secrets::default()))
    }

    /// Installs exactly what the cell had, in the image that it had; a cell that never ran is resolved now.
    pub fn prepare(&self, machine: &Machine, listener: &dyn Listener) -> Result<Prepared> {
        let had = self.environment.as_ref().and_then(|environment| environment.image.as_ref());
        let mut wanted = self.spec.environment.clone();
        if let Some(image) = had.filter(|image| machine.provisioner(&self.spec).runtime.has_image(&image.id))
        {
            wanted.image = ImageSpec::Named(image.id.as_str().into());
        } else if let Some(image) = had.filter(|image| image.dockerfile.is_none()) {
            wanted.image = ImageSpec::Named(image.by_digest_or_name());
        }
        let say = |step: &str| listener.note(machine.secrets.redact(step));
        let prepared = machine.provisioner(&self.spec).prepare(&wanted, self.environment.as_ref(), &say)?;
        let prepared = prepared.map_err(|refusal| self.uninstallable(&refusal))?;
        if let Some((had, has)) =
            had.zip(prepared.base.image.as_ref()).filter(|(had, has)| !had.is_same_as(has))
        {
            listener.warn(format_args!("the image {} was {}, and is now {}", had.name, had.id, has.id));
        }
        Ok(prepared)
    }

    /// What the cell had, or else what it would get today.
    pub fn locked(&self, engine: EngineOptions, listener: &dyn Listener) -> Result<Environment> {
        if let Some(environment) = &self.environment {
            return Ok(environment.clone());
        }
        let resolve = || {
            let machine = self.machine(engine, listener)?;
            let say = |step: &str| listener.note(machine.secrets.redact(step));
            let resolved = machine.provisioner(&self.spec).resolve(&self.spec.environment, &say)?;
            resolved.map_err(|refusal| self.uninstallable(&refusal))
        };
        resolve().with_context(|| format!("the cell {} never ran, and cannot be resolved now", self.spec.id))
    }

    fn uninstallable(&self, refusal: &Refusal) -> anyhow::Error {
        anyhow!("the packages of {} cannot be installed:\n{}", self.spec.id, refusal.log.trim_end())
    }
}

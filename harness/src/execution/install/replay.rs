//! Holds an environment to its lock. What cannot be had as it was locked is an error, since it says
//! nothing about the software.

use anyhow::{Context, Result, bail};

use super::{Attempt, EnvironmentJob, Prepared, Provisioner};
use crate::domain::model::{Environment, Image, Origin, Package, Unresolved};
use crate::domain::outcome::Refusal;
use crate::domain::spec::{EnvironmentSpec, ImageSpec};
use crate::execution::runtime::Base;
use crate::util::error::Hinted;

/// How uv says that a wheel was made for another Python or platform.
const MISFITS: [&str; 2] = ["is not compatible with", "incompatible with the current platform"];

/// The end of a cell whose lock has no packages.
pub fn unresolved(why: &Unresolved) -> Attempt<Prepared> {
    match why {
        Unresolved::Refused { stage, kind, log } => Ok(Err(Refusal::new(stage, kind.clone(), log.clone()))),
        Unresolved::Unknown(reason) => bail!(
            Hinted::new(format!(
                "the lock has no packages for this cell, which was not resolved then: {reason}"
            ))
            .hint("`gfxmatrix lock` resolves every cell, and needs no GPU")
        ),
    }
}

impl Provisioner {
    /// The locked image with `apt` added: by id if the engine has it, else by digest, else by name.
    pub(super) fn locked_base(
        &self,
        spec: &EnvironmentSpec,
        locked: &Image,
        apt: &[String],
        say: &dyn Fn(&str),
    ) -> Result<Base> {
        let obtain = |image: &ImageSpec| self.runtime.image(image, apt, &self.index.settings, say);
        // Older locks gave a built image a digest, which no registry holds.
        let digest = locked.digest.as_ref().filter(|_| locked.dockerfile.is_none());
        let exact = if self.runtime.has_image(&locked.id) { Some(&locked.id) } else { digest };
        let is_locked = |base: &Base| base.image.as_ref().is_some_and(|image| image.is_same_as(locked));
        if let Some(exact) = exact.filter(|_| self.runtime.capabilities().runs_images) {
            // A registry may have dropped the digest of an image that the engine still has under its name.
            let base = obtain(&ImageSpec::Named(exact.as_str().into()))
                .or_else(|error| obtain(&spec.image).ok().filter(is_locked).ok_or(error))
                .with_context(|| format!("cannot get {} as it was locked", locked.name))?;
            // Engines derive an id in different ways, so one digest can have two.
            let image =
                base.image.map(|image| Image { id: image.id, content: image.content, ..locked.clone() });
            return Ok(Base { image, ..base });
        }
        let base = obtain(&spec.image)?;
        match &base.image {
            Some(_) if is_locked(&base) => Ok(base),
            Some(image) => bail!(
                Hinted::new(format!("the image {} differs from the lock: it is {}, and the lock has {}, which no registry holds",
                locked.name,
                image.id,
                locked.id)).hint("push the image to a registry before locking, or copy it with `docker save` and `docker load`")
            ),
            None => {
                bail!(Hinted::new(format!("the lock was made in the image {}", locked.name)).hint("replay it with --engine docker"))
            }
        }
    }
}

impl EnvironmentJob<'_> {
    pub(super) fn replay(&self, locked: &Environment) -> Attempt<Prepared> {
        // A list of packages alone, with no Python, fits any image.
        if !locked.python.is_empty() {
            if locked.image.is_none() && self.base.image.is_some() {
                bail!(
                    Hinted::new("the lock was made on a host's own system")
                        .hint("replay it with --engine local")
                );
            }
            let minor = |version: &str| version.split('.').take(2).collect::<Vec<_>>().join(".");
            if minor(&locked.python) != minor(&self.python.version) {
                bail!("the lock is for Python {}, and here it is {}", locked.python, self.python.version);
            }
        }
        let is_fetched = |package: &&Package| !matches!(package.origin, Origin::Image | Origin::Setup);
        let installed = self.install_noting(locked.packages.iter().filter(is_fetched).cloned().collect());
        match installed.context("cannot install what the lock names")? {
            Err(refusal)
                if refusal.stage == "install" && MISFITS.iter().any(|sign| refusal.log.contains(sign)) =>
            {
                bail!("the lock was made for another platform: {}", refusal.log.trim())
            }
            outcome => Ok(outcome),
        }
    }

    /// A refusal keeps the packages, so that the lock has them and a replay can try them again.
    pub(super) fn install_noting(&self, packages: Vec<Package>) -> Attempt<Prepared> {
        let noted =
            |refusal| Refusal { environment: Some(self.describe(packages.clone()).into()), ..refusal };
        Ok(self.install(packages.clone())?.map_err(noted))
    }
}

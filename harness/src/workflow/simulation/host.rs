//! A made-up host, which installs from the made-up index and fails where a fault is planted.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use pep440_rs::Version;

use super::faults::Setting;
use super::history::History;
use super::index::{Installed, version};
use super::project::{IMAGE, PROBE_FILE, edits_of_probe};
use crate::domain::matrix::Lookup;
use crate::domain::model::{Environment, Host, Image, Package};
use crate::domain::names::{Kind, Target};
use crate::domain::outcome::{End, Ending, Observation, Outcome, Refusal};
use crate::domain::spec::{ImageSpec, Index, Install};
use crate::execution::scheduler::{Event, Handle, Job, Scheduler};
use crate::util::digest::digest;
use crate::util::random::Random;
use crate::workflow::world::StandIn;

const NOISE: &str = "RuntimeError: a worker thread lost a race";
const NOISE_ONE_IN: usize = 8;

#[derive(Clone)]
pub struct MadeUpHost {
    history: Rc<RefCell<History>>,
    state: Rc<RefCell<State>>,
}

#[derive(Default)]
struct State {
    batch: Vec<Job>,
    luck: Random,
    /// The environments that it has built. They outlive their wheels on the index.
    built: HashSet<String>,
}

fn facts() -> Host {
    Host { name: "made-up".into(), engine: "docker".into(), ..Default::default() }
}

/// The registry keeps every image that the tag has meant.
fn image(moves: usize) -> Image {
    let id = format!("sha256:{}", digest(&moves, 64));
    Image {
        name: IMAGE.into(),
        digest: Some(format!("registry.invalid/base@{id}")),
        id,
        ..Default::default()
    }
}

impl MadeUpHost {
    pub fn new(history: &Rc<RefCell<History>>, seed: u64) -> MadeUpHost {
        let state = State { luck: Random(seed), ..Default::default() };
        MadeUpHost { history: Rc::clone(history), state: Rc::new(RefCell::new(state)) }
    }

    pub fn empty_its_cache(&self) {
        self.state.borrow_mut().built.clear();
    }

    /// The error is the end of a cell that could not be installed.
    fn install(&self, job: &Job) -> Result<(Installed, usize), End> {
        let History { index, project, .. } = &*self.history.borrow();
        let spec = &job.cell.environment;
        let wanted = match (job.locked.as_ref().and_then(|lock| lock.image.as_ref()), &spec.image) {
            (Some(locked), _) => locked.pinned(),
            (None, ImageSpec::Named(name)) => name.as_str(),
            (None, _) => "",
        };
        let is_wanted = |moves: &usize| wanted == IMAGE || wanted.ends_with(&image(*moves).id);
        let moves = (0..=project.image).rfind(is_wanted);
        let moves = moves.ok_or_else(|| End::Error(format!("cannot pull the image {wanted}")))?;
        let unavailable = || End::Error("cannot install what the lock names: a hash differs".into());
        let packages = match &job.locked {
            Some(lock) => {
                let wheel = |package: &Package| Some((package.name.clone(), index.locked(package)?));
                lock.packages.iter().map(wheel).collect::<Option<Installed>>().ok_or_else(unavailable)?
            }
            None => {
                let values = spec.packages.iter().map(|(name, value)| (name.clone(), value.source.clone()));
                index.resolve(&values.collect(), &spec.install.requirements).map_err(|name| {
                    let log = format!("error: there is no such version of {name}\n");
                    End::Uninstallable(Refusal::new("resolve", Some(Kind::NO_WHEEL), log))
                })?
            }
        };
        let (key, built) = (digest(&(&packages, moves, &spec.setup), 16), &mut self.state.borrow_mut().built);
        if !built.contains(&key) && !packages.iter().all(|(name, wheel)| index.serves(name, *wheel)) {
            return Err(unavailable());
        }
        built.insert(key);
        Ok((packages, moves))
    }

    fn attempt(&self, job: &Job) -> Result<Outcome> {
        let ended =
            |end| Outcome { host: Some(Arc::new(facts())), ..Outcome::bare(end, jiff::Timestamp::now()) };
        let (packages, moves) = match self.install(job) {
            Ok(installed) => installed,
            Err(end) => return Ok(ended(end)),
        };
        let (cell, spec, history) = (&job.cell, &job.cell.environment, self.history.borrow());
        let script = BASE64_STANDARD.decode(cell.probe.files.get(PROBE_FILE).context("no script")?)?;
        let setting = Setting {
            packages,
            variables: cell
                .env
                .iter()
                .filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
                .collect(),
            steps: spec.setup.clone(),
            probe: edits_of_probe(&String::from_utf8(script)?).context("the script is damaged")?,
            image: moves,
        };
        let inputs = digest(&setting, 24);
        if job.known_inputs.contains(&inputs) {
            return Ok(Outcome { inputs: Some(inputs), ..ended(End::Unchanged) });
        }
        let luck = &mut self.state.borrow_mut().luck;
        let noise = (history.is_noisy && luck.below(NOISE_ONE_IN) == 0).then_some(NOISE);
        let struck = history.faults_in(&setting).find(|(_, fault)| luck.below(fault.one_in) == 0);
        let error = noise.or(struck.map(|(_, fault)| fault.error.as_str()));
        let log = error.map_or("ok\n".to_owned(), |error| {
            format!(
                "Traceback (most recent call last):\n  File \"{PROBE_FILE}\", line 1, in <module>\n{error}\n"
            )
        });
        std::fs::create_dir_all(job.log.parent().context("the log has no folder")?)?;
        std::fs::write(&job.log, log)?;
        let is_direct = |name: &str| {
            spec.packages.contains_key(name) || spec.install.requirements.iter().any(|line| line == name)
        };
        let environment = Environment {
            image: Some(image(moves)),
            python: "3.12.3".into(),
            packages: history.index.describe(&setting.packages, is_direct),
            setup: setting.steps.clone(),
            ..Default::default()
        };
        let ending = Ending { exit_code: Some(error.is_some().into()), seconds: 1.0, ..Default::default() };
        let end = End::Ran(Box::new(Observation { ending, ..Default::default() }));
        Ok(Outcome { environment: Some(Arc::new(environment)), inputs: Some(inputs), ..ended(end) })
    }
}

impl Scheduler for MadeUpHost {
    fn hosts(&self) -> Vec<Host> {
        vec![facts()]
    }

    fn submit(&self, jobs: Vec<Job>) -> Result<Handle> {
        self.state.borrow_mut().batch = jobs;
        Ok(Handle("batch".into()))
    }

    fn watch(&self, _: &Handle, listen: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let batch = std::mem::take(&mut self.state.borrow_mut().batch);
        batch.iter().try_for_each(|job| listen(Event::Finished(job.number, Box::new(self.attempt(job)?))))
    }

    fn cancel(&self, _: &Handle) {}
}

impl Lookup for MadeUpHost {
    fn releases(&self, package: &str, _: Option<&Index>, _: &Install, _: &[String]) -> Result<Vec<Version>> {
        let listed = self.history.borrow().index.listed(package);
        listed.into_iter().map(|release| Ok(version(release).parse()?)).collect()
    }

    fn host_targets(&self) -> Result<Vec<Target>> {
        Ok(Vec::new())
    }
}

impl StandIn for MadeUpHost {
    fn scheduler(&self) -> Box<dyn Scheduler> {
        Box::new(self.clone())
    }
}

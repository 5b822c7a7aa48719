//! Engines run batches of jobs on hosts, and report what happened. They judge nothing.

mod access;
mod aftercare;
mod board;
mod dispatch;
mod gpus;
mod health;
mod log;
mod machine;
mod placements;
mod pool;
mod probe;
pub mod shell;
pub mod slurm;
mod spares;
mod turns;
mod worker;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use access::{check_devices, how_to_allow};
pub use gpus::{Gpus, Grant};
pub use machine::Machine;
pub use pool::Pool;

use crate::environment::Refusal;
use crate::model::{Environment, Gpu, Host, Stage};
use crate::spec::CellSpec;
use crate::supervise::Ending;

pub trait Engine {
    fn hosts(&self) -> Vec<Host>;

    fn submit(&self, jobs: Vec<Job>) -> Result<Handle>;

    /// Like `submit`, but takes over whatever of these jobs a killed harness left running or finished.
    fn resume(&self, _earlier: &Handle, jobs: Vec<Job>) -> Result<Handle> {
        self.submit(jobs)
    }

    /// Reports a batch's events until each of its jobs has finished, or `listen` fails, or an
    /// interrupt comes.
    fn watch(&self, handle: &Handle, listen: &mut dyn FnMut(Event) -> Result<()>) -> Result<()>;

    /// Stops a batch's unfinished jobs, and waits until they are gone.
    fn cancel(&self, handle: &Handle);
}

/// Names a submitted batch. It can be stored, for an engine whose jobs outlive the harness.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handle(pub String);

/// One attempt at one cell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// Unique in its batch.
    pub number: usize,
    pub cell: Arc<CellSpec>,
    /// Install exactly this, instead of resolving.
    pub locked: Option<Arc<Environment>>,
    /// Where the log goes.
    pub log: PathBuf,
    /// Inputs for which there is a result already. With one of these, the probe does not run.
    pub known_inputs: Vec<String>,
    /// Run a crash again under a debugger.
    #[serde(default)]
    pub backtrace: bool,
}

impl Job {
    fn debug_log(&self) -> Option<PathBuf> {
        self.backtrace.then(|| debug_log_beside(&self.log.to_string_lossy()).into())
    }
}

pub fn debug_log_beside(log: &str) -> String {
    format!("{}.debug.log", log.trim_end_matches(".log"))
}

pub enum Event {
    /// A slow step that is no probe, such as a pull or an install.
    Working(String),
    Started(usize),
    Finished(usize, Box<Outcome>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub host: Option<Arc<Host>>,
    pub gpus: Vec<Gpu>,
    pub environment: Option<Arc<Environment>>,
    /// A digest of all that went into the attempt.
    pub inputs: Option<String>,
    pub started: Timestamp,
    pub end: End,
}

impl Outcome {
    /// For a job that reached no host.
    pub fn bare(end: End) -> Outcome {
        Outcome {
            host: None,
            gpus: Vec::new(),
            environment: None,
            inputs: None,
            started: Timestamp::now(),
            end,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Ran(Box<Observation>),
    /// The inputs were among the known ones.
    Unchanged,
    Uninstallable(Refusal),
    Skipped(String),
    /// A fault of the harness, engine or network.
    Error(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    pub ending: Ending,
    pub said: Said,
    /// The image's own variables that choose a GPU or override its target, where the cell leaves them be.
    #[serde(default)]
    pub image_env: BTreeMap<String, String>,
    /// Whether its container had the render nodes of GPUs that it was not granted.
    #[serde(default)]
    pub saw_every_gpu: bool,
}

/// What was read from the whole of a probe's output, the part that the log drops included.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Said {
    pub stages: Vec<Stage>,
    pub facts: BTreeMap<String, String>,
    pub done: bool,
    /// The probe's own finding of a failure.
    pub failure: Option<String>,
    /// The first line that tells of a fall back to the CPU.
    pub fallback: Option<String>,
}

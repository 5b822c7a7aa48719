//! Gives the supervisor its task, and follows it to its end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::model::RuntimeFacts;
use crate::runtime::{Chunk, Lines, Process};

/// The supervisor keeps the time limit. Past it by this much, it or its host has frozen.
const GRACE: Duration = Duration::from_secs(45);
/// For output that is still on its way when the supervisor has said its last.
const DRAIN: Duration = Duration::from_secs(10);

#[derive(Default, Serialize)]
pub struct Task {
    pub argv: Vec<String>,
    /// Null removes a variable.
    pub env: BTreeMap<String, Option<String>>,
    /// Name, then content in base64.
    pub files: BTreeMap<String, String>,
    pub venv: Option<String>,
    /// Folders to put first on `PATH`.
    pub path: Vec<String>,
    pub seconds: f64,
    pub gpu: bool,
    pub scratch: String,
}

/// How a process ended, as its parent saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub exit_code: Option<i32>,
    pub signal: Option<String>,
    pub timed_out: bool,
    pub out_of_memory: bool,
    /// Why the program could not be started.
    pub not_started: Option<String>,
    /// A process outlived SIGKILL, as one does inside a hung driver.
    pub stuck: bool,
    pub free_disk_bytes: Option<u64>,
    pub seconds: f64,
    pub runtime: RuntimeFacts,
}

impl Ending {
    pub fn describe(&self) -> String {
        match (&self.signal, self.exit_code) {
            (Some(signal), _) => format!("killed by {signal}"),
            (_, Some(code)) => format!("exit status {code}"),
            _ => "ran past its time limit".to_owned(),
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Message {
    Started { pid: i32 },
    Ended(Box<Ending>),
    Broke { message: String },
}

/// `log` gets the task's output. An `Err` says nothing about the task.
pub fn run(mut process: Process, task: &Task, log: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Ending> {
    // If the supervisor has already ended, its output says why.
    let _ = process.send_line(task);
    let mut deadline = Instant::now() + Duration::from_secs_f64(task.seconds) + GRACE;
    let (mut lines, mut ending, mut group, mut last_output) = (Lines::default(), None, None, Vec::new());
    loop {
        match process.output.next(Some(deadline)) {
            Ok(Some(Chunk::Stderr(bytes))) => {
                log(&bytes)?;
                last_output = bytes;
                if ending.is_some() {
                    deadline = Instant::now() + DRAIN;
                }
            }
            Ok(Some(Chunk::Stdout(bytes))) => {
                for message in lines.push(&bytes).iter().filter_map(|line| serde_json::from_slice(line).ok())
                {
                    match message {
                        Message::Started { pid } => group = Some(pid),
                        Message::Ended(ended) => (ending, deadline) = (Some(*ended), Instant::now() + DRAIN),
                        Message::Broke { message } => bail!("the supervisor failed: {message}"),
                    }
                }
            }
            closed => {
                if let Some(ending) = ending {
                    return Ok(ending);
                }
                if let Some(group) = group {
                    (process.kill_group)(group);
                }
                closed?;
                if group.is_some() {
                    bail!(
                        "the cell's supervisor went away; its engine or host stopped, or something killed it"
                    );
                }
                let said = String::from_utf8_lossy(&last_output);
                bail!(
                    "the cell's supervisor did not start: {}",
                    said.lines().last().unwrap_or("it said nothing")
                );
            }
        }
    }
}

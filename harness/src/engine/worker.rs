//! The work on one machine of a pool: preparing an environment, and running a cell.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;

use super::aftercare::Aftercare;
use super::board::{Assignment, Board, Mishap};
use super::gpus::Grant;
use super::{End, Event, Job, Machine, Outcome, placements, probe};
use crate::interrupt;
use crate::memo::locked;
use crate::model::Gpu;
use crate::runtime::Unsuitable;
use crate::supervise::Ending;

/// A host that shuts down may signal a probe a moment before its engine stops answering.
const SHUTDOWN_LEAD: Duration = Duration::from_secs(3);

pub struct Shared {
    pub board: Mutex<Board>,
    pub changed: Condvar,
}

/// Counts the probes that are running on one machine, against its limits.
struct Turns {
    /// Those that may still start: of any kind, and on the CPU.
    free: Mutex<(usize, usize)>,
    freed: Condvar,
}

impl Turns {
    fn new(machine: &Machine) -> Turns {
        Turns { free: Mutex::new((machine.all_cells(), machine.cpu_cells())), freed: Condvar::new() }
    }

    fn during<T>(&self, on_cpu: bool, work: impl FnOnce() -> T) -> T {
        let cpu = usize::from(on_cpu);
        let free = self.freed.wait_while(locked(&self.free), |free| free.0 == 0 || free.1 < cpu);
        let mut free = free.unwrap_or_else(PoisonError::into_inner);
        *free = (free.0 - 1, free.1 - cpu);
        drop(free);
        let done = work();
        let mut free = locked(&self.free);
        *free = (free.0 + 1, free.1 + cpu);
        self.freed.notify_all();
        done
    }
}

pub struct Worker<'a> {
    pub at: usize,
    pub machine: &'a Machine,
    pub shared: &'a Shared,
    /// How many outages the machine has been reset after.
    pub recovered: &'a AtomicU64,
    changes: AtomicU64,
    /// The environments that earlier batches made here.
    remembered: HashSet<String>,
    turns: Turns,
    events: Sender<Event>,
}

impl<'a> Worker<'a> {
    pub fn new(
        at: usize,
        machine: &'a Machine,
        shared: &'a Shared,
        recovered: &'a AtomicU64,
        events: Sender<Event>,
    ) -> Worker<'a> {
        let remembered = locked(&shared.board).seats[at].environments.clone();
        Worker {
            at,
            machine,
            shared,
            recovered,
            remembered,
            changes: AtomicU64::new(0),
            turns: Turns::new(machine),
            events,
        }
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        locked(&self.shared.board)
    }

    /// Grows with each change, so that the dispatcher sleeps through none of its own machine's.
    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    pub fn announce_change(&self) {
        let _board = self.board();
        self.changes.fetch_add(1, SeqCst);
        self.shared.changed.notify_all();
    }

    pub fn emit(&self, event: Event) {
        // The listener goes away only to cancel the batch.
        let _ = self.events.send(event);
    }

    fn outcome(&self, job: &Job, end: End) -> Outcome {
        let host = self.machine.host_of(self.machine.provisioner(&job.cell));
        let gpus: Vec<Gpu> = self.machine.gpus.of_target(&job.cell.gfx).take(1).cloned().collect();
        Outcome { host: Some(Arc::new(host)), gpus, ..Outcome::bare(end) }
    }

    fn finish(&self, job: &Job, outcome: Outcome) {
        // What an interrupt cut short has no result.
        if !(interrupt::stopping() && matches!(outcome.end, End::Error(_))) {
            self.emit(Event::Finished(job.number, Box::new(outcome)));
        }
    }

    pub fn abandon(&self, jobs: Vec<(Job, End)>) {
        jobs.into_iter().for_each(|(job, end)| self.finish(&job, self.outcome(&job, end)));
    }

    fn end_of(&self, error: &anyhow::Error) -> End {
        match error.downcast_ref() {
            Some(Unsuitable(reason)) => End::Skipped(reason.clone()),
            None => End::Error(self.machine.secrets.redact(&format!("{error:#}"))),
        }
    }

    /// Whether the host is known to have had an outage since the work under way began.
    fn had_outage(&self) -> bool {
        self.machine.main.runtime.health().outages != self.recovered.load(SeqCst)
    }

    /// The same, after asking it.
    fn is_lost(&self) -> bool {
        !interrupt::stopping() && (!self.machine.main.runtime.is_alive() || self.had_outage())
    }

    /// Leaves a group to other machines, or to this one after its outage.
    pub fn give_up(&self, group: usize, error: &anyhow::Error) {
        let mishap = match self.is_lost() {
            true => Mishap::HostLost { during_probe: false },
            false => Mishap::Failed(self.end_of(error)),
        };
        let hopeless = self.board().set_unprepared(group, self.at, mishap);
        self.abandon(hopeless);
    }

    pub fn prepare(&self, group: usize, job: &Job) {
        let provisioner = self.machine.provisioner(&job.cell);
        let is_alone = self.board().seats.len() == 1;
        let place = if is_alone { String::new() } else { format!(" on {}", self.machine.name()) };
        let say = |step: &str| self.emit(Event::Working(self.machine.secrets.redact(step) + &place));
        match provisioner.prepare(&job.cell.environment, job.locked.as_deref(), &say) {
            Ok(Ok(prepared)) => {
                let host = self.machine.host_of(provisioner);
                let inputs = |job: &Job| probe::inputs(&job.cell, &prepared, &host);
                let is_known =
                    |job: &Job| !job.known_inputs.is_empty() && job.known_inputs.contains(&inputs(job));
                let unchanged = self.board().take_jobs(group, is_known);
                for job in &unchanged {
                    self.finish(
                        job,
                        Outcome { inputs: Some(inputs(job)), ..self.outcome(job, End::Unchanged) },
                    );
                }
                let environment = job.cell.environment.key();
                if provisioner.runtime.system().contained && !self.remembered.contains(&environment) {
                    placements::remember(self.machine.name(), &environment);
                }
                self.board().set_ready(group, self.at, Arc::new(prepared));
            }
            // An installer that an engine's shutdown killed says nothing of the packages.
            Ok(Err(_)) if self.is_lost() => self.give_up(group, &anyhow::anyhow!("the host was lost")),
            Ok(Err(mut refusal)) => {
                refusal.log = self.machine.secrets.redact(&refusal.log);
                let jobs = self.board().take_jobs(group, |_| true);
                self.abandon(
                    jobs.into_iter().map(|job| (job, End::Uninstallable(refusal.clone()))).collect(),
                );
            }
            Err(error) => self.give_up(group, &error),
        }
    }

    /// Whether a probe's bad end may be the work of its host's shutdown or freeze.
    fn fell_with_its_host(&self, ending: &Ending) -> bool {
        let runtime = &self.machine.main.runtime;
        if ending.exit_code == Some(0) || !runtime.system().contained || interrupt::stopping() {
            return false;
        }
        let from_outside = ["SIGTERM", "SIGKILL", "SIGHUP"].map(Some).contains(&ending.signal.as_deref());
        if from_outside && !ending.out_of_memory {
            std::thread::sleep(SHUTDOWN_LEAD);
            return self.is_lost();
        }
        !runtime.is_alive()
    }

    pub fn run_cell(&self, Assignment { group, job, prepared }: Assignment, grant: Grant) {
        let mut outcome = self.outcome(&job, End::Unchanged);
        outcome.gpus.clone_from(&grant.gpus);
        let mut during_probe = false;
        let observed = probe::start(self.machine, &job.cell, &prepared, &grant).and_then(|process| {
            self.turns.during(!job.cell.wants_gpu(), || {
                anyhow::ensure!(!interrupt::stopping(), "interrupted");
                anyhow::ensure!(!self.had_outage(), "the host was lost");
                (outcome.started, during_probe) = (Timestamp::now(), true);
                self.emit(Event::Started(job.number));
                let observed = probe::run(self.machine, &job, &prepared, &grant, process);
                // Before the turn passes on, so that the next cell does not seem to have been running.
                let is_lost = match &observed {
                    Ok(observation) => self.fell_with_its_host(&observation.ending),
                    Err(_) => self.is_lost(),
                };
                Ok((!is_lost).then_some(observed))
            })
        });
        if let Ok(Some(observed)) = &observed {
            let say = |step: &str| self.emit(Event::Working(self.machine.secrets.redact(step)));
            Aftercare { machine: self.machine, job: &job, prepared: &prepared, grant: &grant, say: &say }
                .follow(observed);
        }
        drop(grant);
        let lost = Mishap::HostLost { during_probe };
        let (end, mishap) = match observed {
            Ok(Some(Ok(observation))) => (Some(End::Ran(Box::new(observation))), None),
            Ok(None) => (None, Some(lost)),
            Err(_) if self.is_lost() => (None, Some(lost)),
            Ok(Some(Err(error))) | Err(error) => (None, Some(Mishap::Failed(self.end_of(&error)))),
        };
        let given_up = self.board().release(self.at, group, &job, mishap);
        let Some(end) = end.or(given_up) else { return };
        outcome.end = end;
        outcome.inputs = outcome.host.as_ref().map(|host| probe::inputs(&job.cell, &prepared, host));
        outcome.environment = Some(Arc::clone(&prepared.environment));
        self.finish(&job, outcome);
    }
}

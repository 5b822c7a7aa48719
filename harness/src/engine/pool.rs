//! The engine for hosts that the harness drives itself: threads prepare environments while others
//! run the cells that are ready.

use std::collections::HashMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::aftercare::Aftercare;
use super::board::{Assignment, Board};
use super::{End, Engine, Event, Handle, Job, Machine, Outcome, probe};
use crate::interrupt;
use crate::memo::locked;
use crate::model::{Gpu, Host, unique_id};
use crate::runtime::Unsuitable;

/// Nothing tells us when another harness frees a GPU.
const POLL: Duration = Duration::from_millis(100);
const MAX_PREPARERS: usize = 4;

pub struct Pool {
    pub machines: Vec<Machine>,
    batches: Mutex<HashMap<String, Vec<Job>>>,
}

impl Pool {
    pub fn new(machines: Vec<Machine>) -> Pool {
        Pool { machines, batches: Mutex::default() }
    }
}

impl Engine for Pool {
    fn hosts(&self) -> Vec<Host> {
        self.machines.iter().map(Machine::host).collect()
    }

    fn submit(&self, jobs: Vec<Job>) -> Result<Handle> {
        let id = unique_id();
        locked(&self.batches).insert(id.clone(), jobs);
        Ok(Handle(id))
    }

    /// The jobs run only while they are watched.
    fn watch(&self, handle: &Handle, listen: &mut dyn FnMut(Event) -> Result<()>) -> Result<()> {
        let jobs = locked(&self.batches)
            .remove(&handle.0)
            .context("the batch ended with the process that submitted it")?;
        let job_count = jobs.len();
        let (board, refused) = Board::new(jobs, &self.machines);
        for (job, reason) in refused {
            listen(Event::Finished(job.number, Box::new(Outcome::bare(End::Skipped(reason)))))?;
        }
        let shared = Shared { board: Mutex::new(board), changed: Condvar::new() };
        let turns: Vec<Turns> = self.machines.iter().map(Turns::new).collect();
        let (events, received) = channel();
        std::thread::scope(|scope| {
            for (at, machine) in self.machines.iter().enumerate() {
                let worker =
                    Worker { at, machine, shared: &shared, turns: &turns[at], events: events.clone() };
                for _ in 0..machine.all_cells().clamp(2, MAX_PREPARERS).min(job_count) {
                    let worker = worker.clone();
                    scope.spawn(move || worker.prepare_environments());
                }
                for _ in 0..(machine.all_cells() + worker.head_start()).min(job_count) {
                    let worker = worker.clone();
                    scope.spawn(move || worker.run_cells());
                }
            }
            drop(events);
            received.iter().try_for_each(listen).inspect_err(|_| interrupt::abort())
        })
    }

    fn cancel(&self, handle: &Handle) {
        locked(&self.batches).remove(&handle.0);
    }
}

struct Shared {
    board: Mutex<Board>,
    changed: Condvar,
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

#[derive(Clone)]
struct Worker<'a> {
    at: usize,
    machine: &'a Machine,
    shared: &'a Shared,
    turns: &'a Turns,
    events: Sender<Event>,
}

impl Worker<'_> {
    /// How many containers may be started ahead of their turn.
    fn head_start(&self) -> usize {
        if self.machine.main.runtime.system().contained { self.machine.cpu_cells().div_ceil(2) } else { 0 }
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        locked(&self.shared.board)
    }

    fn emit(&self, event: Event) {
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

    fn end_of(&self, error: &anyhow::Error) -> End {
        match error.downcast_ref() {
            Some(Unsuitable(reason)) => End::Skipped(reason.clone()),
            None => End::Error(self.machine.secrets.redact(&format!("{error:#}"))),
        }
    }

    fn prepare_environments(&self) {
        loop {
            let Some((group, job)) = self.board().claim_preparation(self.at) else { return };
            let provisioner = self.machine.provisioner(&job.cell);
            let say = |step: &str| self.emit(Event::Working(self.machine.secrets.redact(step)));
            let end = match provisioner.prepare(&job.cell.environment, job.locked.as_deref(), &say) {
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
                    self.board().set_ready(group, self.at, Arc::new(prepared));
                    None
                }
                Ok(Err(mut refusal)) => {
                    refusal.log = self.machine.secrets.redact(&refusal.log);
                    Some(End::Uninstallable(refusal))
                }
                Err(error) => Some(self.end_of(&error)),
            };
            if let Some(end) = end {
                let jobs = self.board().take_jobs(group, |_| true);
                jobs.iter().for_each(|job| self.finish(job, self.outcome(job, end.clone())));
            }
            self.shared.changed.notify_all();
        }
    }

    fn run_cells(&self) {
        let mut board = self.board();
        while board.has_waiting_jobs() {
            let Some(assignment) =
                board.claim_job(self.at, self.machine, self.machine.cpu_cells() + self.head_start())
            else {
                board =
                    self.shared.changed.wait_timeout(board, POLL).unwrap_or_else(PoisonError::into_inner).0;
                continue;
            };
            drop(board);
            let job = self.run_cell(assignment);
            board = self.board();
            board.release(self.at, &job);
            self.shared.changed.notify_all();
        }
        self.shared.changed.notify_all();
    }

    fn run_cell(&self, Assignment { job, prepared, grant }: Assignment) -> Job {
        let mut outcome = self.outcome(&job, End::Unchanged);
        let observed = grant.and_then(|grant| {
            outcome.gpus.clone_from(&grant.gpus);
            let process = probe::start(self.machine, &job.cell, &prepared, &grant)?;
            let observed = self.turns.during(!job.cell.wants_gpu(), || {
                anyhow::ensure!(!interrupt::stopping(), "interrupted");
                outcome.started = Timestamp::now();
                self.emit(Event::Started(job.number));
                probe::run(self.machine, &job, &prepared, &grant, process)
            });
            let say = |step: &str| self.emit(Event::Working(self.machine.secrets.redact(step)));
            Aftercare { machine: self.machine, job: &job, prepared: &prepared, grant: &grant, say: &say }
                .follow(&observed);
            observed
        });
        outcome.end =
            observed.map_or_else(|error| self.end_of(&error), |observation| End::Ran(Box::new(observation)));
        outcome.inputs = outcome.host.as_ref().map(|host| probe::inputs(&job.cell, &prepared, host));
        outcome.environment = Some(Arc::clone(&prepared.environment));
        self.finish(&job, outcome);
        job
    }
}

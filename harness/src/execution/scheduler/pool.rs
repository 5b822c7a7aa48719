//! The scheduler for hosts that the harness drives itself. Each has a dispatcher, which takes work from
//! one shared board.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::channel;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};

use super::board::{JobBoard, MachineState};
use super::worker::{Shared, Worker};
use super::{Event, Handle, Job, Machine, Scheduler, dispatch, placements};
use crate::domain::gpu::VirtualGpu;
use crate::domain::knowledge::targets::Targets;
use crate::domain::model::Host;
use crate::domain::names::Target;
use crate::domain::outcome::{End, Outcome};
use crate::domain::spec::CellSpec;
use crate::util::interrupt;
use crate::util::memo::locked;
use crate::util::unique::unique_id;

pub struct Pool {
    pub machines: Vec<Machine>,
    /// Why each host whose GPUs are unknown could not be asked. A cell that no machine takes is then an error.
    pub unknown_hosts: Vec<String>,
    /// How long cells wait for a host that has gone down, if no other can run them.
    pub wait_for_hosts: Duration,
    /// With `--virtual`, the table from which the GPUs that no machine has are made.
    pub virtual_gpus: Option<Targets>,
    /// For each machine, how many outages it has been reset after.
    recovered: Vec<AtomicU64>,
    batches: Mutex<HashMap<String, Vec<Job>>>,
}

impl Pool {
    pub fn new(machines: Vec<Machine>) -> Pool {
        Pool {
            recovered: machines.iter().map(|_| AtomicU64::new(0)).collect(),
            machines,
            unknown_hosts: Vec::new(),
            wait_for_hosts: Duration::from_secs(120),
            virtual_gpus: None,
            batches: Mutex::default(),
        }
    }

    fn initial_state(&self, machine: &Machine) -> MachineState {
        let mut slots = HashMap::from([(Target::Cpu, machine.cpu_cells())]);
        for gpu in &machine.gpus.found().gpus {
            *slots.entry(gpu.target.clone()).or_default() += machine.gpus.cells_per_gpu as usize;
        }
        let name = machine.name().to_owned();
        let environments = placements::recall(&name);
        let reuses_containers = machine.main.runtime.capabilities().reuses_containers;
        MachineState { name, slots, environments, reuses_containers, ..Default::default() }
    }

    /// Null where the cell has a real GPU, or may have one on a host that did not answer.
    pub fn virtual_gpu_for(&self, cell: &CellSpec) -> Option<VirtualGpu> {
        let has_none = self.machines.iter().all(|machine| machine.refuses(cell).is_some());
        self.virtual_gpus
            .as_ref()
            .filter(|_| has_none && self.unknown_hosts.is_empty())?
            .virtual_gpu(&cell.gfx)
    }

    /// Whether each machine can take the job; or how it ends, if none can.
    fn takers(&self, job: &Job) -> Result<Vec<bool>, End> {
        let refuses = if job.virtual_gpu.is_some() { Machine::refuses_virtual } else { Machine::refuses };
        let refusals: Vec<Option<String>> =
            self.machines.iter().map(|machine| refuses(machine, &job.cell)).collect();
        if refusals.contains(&None) {
            let takers = refusals.iter().map(Option::is_none).collect();
            return job.cell.impossible.clone().map_or(Ok(takers), |reason| Err(End::Skipped(reason)));
        }
        if job.cell.wants_gpu() && job.cell.impossible.is_none() && !self.unknown_hosts.is_empty() {
            let (target, unknown) = (&job.cell.gfx, self.unknown_hosts.join("; "));
            return Err(End::Error(format!("no host that answered can run this {target} cell; {unknown}")));
        }
        let named = |(machine, reason): (&Machine, String)| match self.machines.len() {
            1 => reason,
            _ => format!("{}: {reason}", machine.name()),
        };
        let reasons: Vec<String> =
            self.machines.iter().zip(refusals.into_iter().flatten()).map(named).collect();
        Err(End::Skipped(reasons.join("; ")))
    }
}

impl Scheduler for Pool {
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
            .context("these cells stopped with the gfxmatrix process that started them")?;
        let mut board =
            JobBoard::new(self.machines.iter().map(|machine| self.initial_state(machine)).collect());
        let mut refused = Vec::new();
        board.add(jobs.into_iter().filter_map(|mut job| {
            job.virtual_gpu = job.virtual_gpu.take().or_else(|| self.virtual_gpu_for(&job.cell));
            job.may_spread &= job.virtual_gpu.is_none();
            let takers = self.takers(&job).map_err(|end| refused.push((job.number, end))).ok()?;
            Some((job, takers))
        }));
        for (number, end) in refused {
            listen(Event::Finished(number, Box::new(Outcome::bare(end, jiff::Timestamp::now()))))?;
        }
        let shared = Shared { board: Mutex::new(board), changed: Condvar::new() };
        let (events, received) = channel();
        std::thread::scope(|scope| {
            for (at, machine) in self.machines.iter().enumerate() {
                let worker = Worker::new(at, machine, &shared, &self.recovered[at], events.clone());
                scope.spawn(move || dispatch::run(&worker, self.wait_for_hosts));
            }
            drop(events);
            received.iter().try_for_each(listen).inspect_err(|_| interrupt::abort())
        })
    }

    fn cancel(&self, handle: &Handle) {
        locked(&self.batches).remove(&handle.0);
    }
}

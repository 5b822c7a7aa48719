//! Keeps one machine busy: some threads prepare environments while others run the cells that are ready.

use std::sync::PoisonError;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::Scope;
use std::time::{Duration, Instant};

use super::board::Presence;
use super::worker::Worker;
use super::{Event, Grant, Job};
use crate::domain::names::Target;
use crate::util::error::catch_panic;
use crate::util::interrupt;

/// Nothing tells us when another harness frees a GPU, or a host comes back.
const POLL: Duration = Duration::from_millis(100);
/// They mostly wait for the network.
const PREPARERS: usize = 4;

/// The machine's threads that are at work.
#[derive(Default)]
struct Load {
    preparers: AtomicUsize,
    cells: AtomicUsize,
    cpu_cells: AtomicUsize,
    timed_cells: AtomicUsize,
}

impl Load {
    fn is_idle(&self) -> bool {
        self.preparers.load(SeqCst) + self.cells.load(SeqCst) == 0
    }

    /// Installs and CPU cells take every core that they can, so they never run beside a timed cell.
    fn has_room_for(&self, job: &Job) -> bool {
        let [preparers, cpu_cells, timed_cells] =
            [&self.preparers, &self.cpu_cells, &self.timed_cells].map(|count| count.load(SeqCst));
        match (job.cell.is_timed(), job.occupies().is_gpu()) {
            (true, true) => preparers + cpu_cells == 0,
            (true, false) => self.is_idle(),
            (false, true) => timed_cells == 0 || cpu_cells == 0,
            (false, false) => timed_cells == 0,
        }
    }
}

/// Returns when every job of the board has ended, on whichever machine.
pub fn run(worker: &Worker, wait_for_host: Duration) {
    let load = &Load::default();
    std::thread::scope(|scope| {
        if let Err(error) = catch_panic(|| dispatch(scope, worker, load, wait_for_host)) {
            or_stop_the_run(|| worker.retire(&error));
        }
        worker.announce_change();
    });
}

/// For the bookkeeping itself. After a panic in that, the board cannot tell when the run is over.
fn or_stop_the_run(work: impl FnOnce()) {
    if let Err(error) = catch_panic(work) {
        interrupt::abort();
        panic!("{error}");
    }
}

fn dispatch<'a>(scope: &'a Scope<'a, '_>, worker: &'a Worker, load: &'a Load, wait_for_host: Duration) {
    let mut idle_since = None;
    while !interrupt::stopping() && !worker.board().is_done() {
        let seen = worker.changes();
        idle_since = load.is_idle().then(|| idle_since.unwrap_or_else(Instant::now));
        if attend(worker, load, wait_for_host) {
            start_preparers(scope, worker, load, idle_since);
            start_cells(scope, worker, load);
        }
        let mut board = worker.board();
        if seen == worker.changes() && !board.is_done() {
            drop(worker.shared.changed.wait_timeout(board, POLL).unwrap_or_else(PoisonError::into_inner));
        }
    }
}

/// Tells the board whether the machine is there, and resets it after an outage. True if it can work.
fn attend(worker: &Worker, load: &Load, wait_for_host: Duration) -> bool {
    let (machine, health) = (worker.machine, worker.machine.main.runtime.health());
    let before = worker.board().machines[worker.at].presence;
    let presence = match health.down_since {
        Some(since) if since.elapsed() > wait_for_host => Presence::Gone,
        Some(_) => Presence::Away,
        None if health.outages == worker.recovered.load(SeqCst) => Presence::Here,
        // What was under way before the outage must end first, or its failures would be remembered.
        None if !load.is_idle() => Presence::Away,
        None => {
            machine.main.reset();
            worker.spares.discard_all();
            worker.recovered.store(health.outages, SeqCst);
            worker.board().welcome_back(worker.at);
            worker.emit(Event::Working(format!("{} answers again", machine.name())));
            return true;
        }
    };
    if presence != before {
        if before == Presence::Here {
            let wait = humantime::format_duration(wait_for_host);
            let name = machine.name();
            let news = format!("{name} has stopped answering; its cells move, or wait up to {wait} for it");
            worker.emit(Event::Working(news));
        }
        let mut board = worker.board();
        board.machines[worker.at].presence = presence;
        let hopeless = board.take_hopeless();
        drop(board);
        worker.abandon(hopeless);
        worker.announce_change();
    }
    presence == Presence::Here
}

fn start_preparers<'a>(scope: &'a Scope<'a, '_>, worker: &'a Worker, load: &'a Load, idle: Option<Instant>) {
    while load.preparers.load(SeqCst) < PREPARERS && load.timed_cells.load(SeqCst) == 0 {
        let Some((group, job)) = worker.board().claim_preparation(worker.at, idle) else { return };
        load.preparers.fetch_add(1, SeqCst);
        // Another machine may now be the freest.
        worker.announce_change();
        scope.spawn(move || {
            or_stop_the_run(|| worker.prepare(group, &job));
            load.preparers.fetch_sub(1, SeqCst);
            worker.announce_change();
        });
    }
}

fn start_cells<'a>(scope: &'a Scope<'a, '_>, worker: &'a Worker, load: &'a Load) {
    let machine = worker.machine;
    // How many containers may be started ahead of their turn.
    let head_start =
        if machine.main.runtime.capabilities().starts_slowly { machine.cpu_cells().div_ceil(2) } else { 0 };
    let mut busy_targets = Vec::new();
    while load.cells.load(SeqCst) < machine.all_cells() + head_start && !interrupt::stopping() {
        if load.cpu_cells.load(SeqCst) >= machine.cpu_cells() + head_start {
            busy_targets.push(Target::Cpu);
        }
        let Some((group, offered)) = worker.board().offer(worker.at, &busy_targets) else { return };
        if !load.has_room_for(&offered) {
            busy_targets.push(offered.occupies().clone());
            continue;
        }
        let is_ahead = load.cpu_cells.load(SeqCst) >= machine.cpu_cells();
        if is_ahead && worker.board().has_container_for_each_job(group, worker.at) {
            busy_targets.push(Target::Cpu);
            continue;
        }
        // With the board unlocked, since a remote host may be slow to answer.
        let cpu = usize::from(!offered.occupies().is_gpu());
        let granted =
            if cpu == 1 { Ok(Some(Grant::default())) } else { machine.gpus.try_grant(&offered.cell) };
        let grant = match granted {
            Ok(Some(grant)) => grant,
            Ok(None) => {
                busy_targets.push(offered.cell.gfx.clone());
                continue;
            }
            Err(error) => return worker.give_up(group, &error),
        };
        let Some(assignment) = worker.board().accept(group, worker.at, &offered) else { continue };
        let timed = usize::from(offered.cell.is_timed());
        load.timed_cells.fetch_add(timed, SeqCst);
        load.cells.fetch_add(1, SeqCst);
        load.cpu_cells.fetch_add(cpu, SeqCst);
        let job = assignment.job.clone();
        let unload = move || {
            load.cpu_cells.fetch_sub(cpu, SeqCst);
            load.timed_cells.fetch_sub(timed, SeqCst);
            load.cells.fetch_sub(1, SeqCst);
            worker.announce_change();
        };
        let thread = std::thread::Builder::new().spawn_scoped(scope, move || {
            or_stop_the_run(|| worker.run_cells(scope, assignment, grant));
            unload();
        });
        if let Err(error) = thread {
            worker.end_in_error(group, &job, &anyhow::Error::new(error).context("cannot start a thread"));
            unload();
        }
    }
}

//! Which job may go where next. Jobs that share an environment and a target form a group.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Job;
use crate::domain::names::Target;
use crate::domain::outcome::End;
use crate::execution::install::Prepared;

/// With less than this many rounds of cells in hand, a machine takes on another environment.
const ROUNDS_IN_HAND: f64 = 2.0;
/// With more than this, others install its environments too and share the work.
const ROUNDS_TO_SHARE: f64 = 4.0;
/// Cells so slow that a machine has stood idle this long are worth sharing in any number.
const IDLE_PATIENCE: Duration = Duration::from_secs(120);
/// How often a cell's probe may be running when its host is lost.
const MAX_STRIKES: usize = 2;
/// The same for the steps before the probe, which are less likely to be the cause.
const MAX_SETBACKS: usize = 3;

#[derive(Clone)]
enum Readiness {
    Refused,
    Unprepared,
    Preparing,
    Ready(Arc<Prepared>),
    /// What the jobs end as, if no other machine can run them.
    Failed(End),
}

struct Group {
    jobs: VecDeque<Job>,
    environment: String,
    target: Target,
    /// By machine.
    readiness: Vec<Readiness>,
    /// The hosts that were lost while the probe ran. Such a group has one job.
    strikes: Vec<String>,
    setbacks: usize,
    /// How many of its jobs have been handed out, and not yet released.
    running: usize,
}

/// A machine, as the board sees it.
#[derive(Default)]
pub struct MachineState {
    pub name: String,
    /// How many cells of each target it runs at once.
    pub slots: HashMap<Target, usize>,
    /// The environments that it has, from this run or an earlier one.
    pub environments: HashSet<String>,
    pub presence: Presence,
    /// Whether it is running a cell that has a strike.
    pub has_suspect: bool,
    /// Whether a CPU cell can hand its container on to the next of its group.
    pub reuses_containers: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Presence {
    #[default]
    Here,
    /// Down, but still waited for.
    Away,
    Gone,
}

pub struct JobBoard {
    groups: Vec<Group>,
    /// Groups before this one have no job left.
    first_open: usize,
    pub machines: Vec<MachineState>,
    /// The jobs that have been handed out, and may come back.
    running: usize,
}

pub struct Assignment {
    pub group: usize,
    pub job: Job,
    pub prepared: Arc<Prepared>,
}

/// Why a job comes back without a result.
pub enum NoResult {
    /// The host was lost, during the probe or before it.
    HostLost { during_probe: bool },
    /// The host still answers.
    Failed(End),
}

impl JobBoard {
    pub fn new(machines: Vec<MachineState>) -> JobBoard {
        JobBoard { groups: Vec::new(), first_open: 0, machines, running: 0 }
    }

    /// Each job comes with whether each machine can take it.
    pub fn add(&mut self, jobs: impl Iterator<Item = (Job, Vec<bool>)>) {
        let mut positions = HashMap::new();
        for (job, takers) in jobs {
            let (environment, target) = (job.cell.environment.key(), job.occupies().clone());
            let lock = job.locked.as_ref().map(|locked| Arc::as_ptr(locked) as usize);
            let key =
                (environment.clone(), target.clone(), lock, takers.clone(), job.cell.is_timed(), job.round);
            let position = *positions.entry(key).or_insert_with(|| {
                let readiness =
                    |takes: &bool| if *takes { Readiness::Unprepared } else { Readiness::Refused };
                let (readiness, jobs) = (takers.iter().map(readiness).collect(), VecDeque::new());
                self.groups.push(Group {
                    jobs,
                    environment,
                    target,
                    readiness,
                    strikes: vec![],
                    setbacks: 0,
                    running: 0,
                });
                self.groups.len() - 1
            });
            self.groups[position].jobs.push_back(job);
        }
    }

    pub fn is_done(&mut self) -> bool {
        while self.groups.get(self.first_open).is_some_and(|group| group.jobs.is_empty()) {
            self.first_open += 1;
        }
        self.first_open == self.groups.len() && self.running == 0
    }

    fn open(&self) -> impl DoubleEndedIterator<Item = (usize, &Group)> {
        self.groups.iter().enumerate().skip(self.first_open).filter(|(_, group)| !group.jobs.is_empty())
    }

    /// The machines that could run the group now.
    fn candidates(&self, group: &Group) -> impl Iterator<Item = usize> {
        (0..self.machines.len())
            .filter(|&at| group.may_run_on(at) && self.machines[at].presence == Presence::Here)
    }

    /// Those of them that have its environment, or are making it.
    fn holders(&self, group: &Group) -> impl Iterator<Item = usize> {
        self.candidates(group).filter(|&at| self.machines[at].environments.contains(&group.environment))
    }

    /// How many rounds of cells wait for each machine and target.
    fn backlogs(&self) -> HashMap<(usize, &str), f64> {
        let mut rounds = HashMap::new();
        for (_, group) in self.open() {
            let slots = |at: usize| self.machines[at].slots.get(&group.target).copied().unwrap_or(1);
            let all_slots: usize = self.holders(group).map(slots).sum();
            for at in self.holders(group) {
                *rounds.entry((at, group.target.as_str())).or_default() +=
                    group.jobs.len() as f64 / all_slots as f64;
            }
        }
        rounds
    }

    fn next_to_prepare(&self, at: usize, idle_since: Option<Instant>) -> Option<usize> {
        let unprepared =
            || self.open().filter(|(_, group)| matches!(group.readiness[at], Readiness::Unprepared));
        let is_ours = |group: &Group| {
            self.machines[at].environments.contains(&group.environment) || self.candidates(group).eq([at])
        };
        unprepared().next()?;
        if let Some((position, _)) = unprepared().find(|(_, group)| is_ours(group)) {
            return Some(position);
        }
        let backlogs = self.backlogs();
        let backlog =
            |at: usize, group: &Group| backlogs.get(&(at, group.target.as_str())).copied().unwrap_or(0.0);
        let wanted = || unprepared().filter(|(_, group)| backlog(at, group) < ROUNDS_IN_HAND);
        let is_new = |group: &Group| self.holders(group).next().is_none();
        let is_freest =
            |group: &Group| self.candidates(group).all(|other| backlog(at, group) <= backlog(other, group));
        if wanted().any(|(_, group)| is_new(group)) {
            return wanted()
                .find(|(_, group)| is_new(group) && is_freest(group))
                .map(|(position, _)| position);
        }
        let is_bored = idle_since.is_some_and(|since| since.elapsed() > IDLE_PATIENCE);
        let lags = |holder: usize, group: &Group| {
            backlog(holder, group) > ROUNDS_TO_SHARE
                || (is_bored && matches!(group.readiness[holder], Readiness::Ready(_)))
        };
        // From the end, which the holders would reach last.
        let shared = wanted().rfind(|(_, group)| self.holders(group).all(|holder| lags(holder, group)));
        shared.map(|(position, _)| position)
    }

    /// The next group whose environment the machine should make, with one of its jobs.
    pub fn claim_preparation(&mut self, at: usize, idle_since: Option<Instant>) -> Option<(usize, Job)> {
        let position = self.next_to_prepare(at, idle_since)?;
        let group = &mut self.groups[position];
        group.readiness[at] = Readiness::Preparing;
        self.machines[at].environments.insert(group.environment.clone());
        Some((position, group.jobs.front()?.clone()))
    }

    pub fn set_ready(&mut self, group: usize, at: usize, prepared: Arc<Prepared>) {
        self.groups[group].readiness[at] = Readiness::Ready(prepared);
    }

    /// Returns the jobs that this leaves with no hope, and how they end.
    pub fn set_unprepared(&mut self, group: usize, at: usize, no_result: NoResult) -> Vec<(Job, End)> {
        let is_ready = |readiness: &Readiness| matches!(readiness, Readiness::Ready(_));
        let group = &mut self.groups[group];
        let was_ready = is_ready(&group.readiness[at]);
        group.readiness[at] = match no_result {
            NoResult::Failed(end) => Readiness::Failed(end),
            NoResult::HostLost { .. } => {
                group.setbacks += 1;
                Readiness::Unprepared
            }
        };
        if !was_ready {
            self.machines[at].environments.remove(&group.environment);
        }
        let end = if group.setbacks >= MAX_SETBACKS && !group.readiness.iter().any(is_ready) {
            Some(End::Error(format!("a host was lost {MAX_SETBACKS} times while it made the environment")))
        } else {
            group.hopeless(&self.machines)
        };
        end.map_or(Vec::new(), |end| group.jobs.drain(..).map(|job| (job, end.clone())).collect())
    }

    /// Removes the group's jobs for which `settled` holds.
    pub fn take_jobs(&mut self, group: usize, settled: impl Fn(&Job) -> bool) -> Vec<Job> {
        let (taken, left): (Vec<Job>, _) = self.groups[group].jobs.drain(..).partition(settled);
        self.groups[group].jobs = left.into();
        taken
    }

    /// Removes the jobs that no machine is left to run.
    pub fn take_hopeless(&mut self) -> Vec<(Job, End)> {
        let mut taken = Vec::new();
        for group in self.groups[self.first_open..].iter_mut().filter(|group| !group.jobs.is_empty()) {
            if let Some(end) = group.hopeless(&self.machines) {
                taken.extend(group.jobs.drain(..).map(|job| (job, end.clone())));
            }
        }
        taken
    }

    /// Takes a machine out for good. Returns the jobs that this leaves with no hope, and how they end.
    pub fn retire(&mut self, at: usize, end: &End) -> Vec<(Job, End)> {
        self.machines[at].presence = Presence::Gone;
        for group in self.groups.iter_mut().filter(|group| group.may_run_on(at)) {
            group.readiness[at] = Readiness::Failed(end.clone());
        }
        self.take_hopeless()
    }

    /// After an outage, what the machine had prepared must be looked at again.
    pub fn welcome_back(&mut self, at: usize) {
        self.machines[at].presence = Presence::Here;
        for group in self.groups.iter_mut().filter(|group| !matches!(group.readiness[at], Readiness::Refused))
        {
            group.readiness[at] = Readiness::Unprepared;
        }
    }

    /// The first job that is ready on the machine and whose target is not among the `busy`.
    pub fn offer(&self, at: usize, busy: &[Target]) -> Option<(usize, Job)> {
        // Suspects are kept apart, so that a cell that was merely beside the cause is cleared.
        let may_start = |group: &Group| group.strikes.is_empty() || !self.machines[at].has_suspect;
        let mut ready = self.open().filter(|(_, group)| {
            matches!(group.readiness[at], Readiness::Ready(_))
                && !busy.contains(&group.target)
                && may_start(group)
        });
        let first = ready.next()?;
        // A group that is under way has a container for its next job, so a new one is better spent elsewhere.
        let is_served = self.containers_of(first.1, at) > 0;
        let unserved =
            is_served.then(|| ready.find(|(_, group)| group.target == Target::Cpu && group.running == 0));
        let (position, group) = unserved.flatten().unwrap_or(first);
        Some((position, group.jobs.front()?.clone()))
    }

    /// How many containers may be handed on to the group's waiting jobs.
    fn containers_of(&self, group: &Group, at: usize) -> usize {
        if self.machines[at].reuses_containers && group.target == Target::Cpu { group.running } else { 0 }
    }

    pub fn has_container_for_each_job(&self, group: usize, at: usize) -> bool {
        self.groups[group].jobs.len() <= self.containers_of(&self.groups[group], at)
    }

    /// How many jobs of the target wait or run.
    pub fn unfinished(&self, target: &Target) -> usize {
        let groups = self.groups.iter().filter(|group| group.target == *target);
        groups.map(|group| group.jobs.len() + group.running).sum()
    }

    pub fn has_waiting(&self, group: usize) -> bool {
        !self.groups[group].jobs.is_empty()
    }

    /// The job of this target that the machine would be offered after `skipped` others. It stays on the board.
    pub fn upcoming(&self, at: usize, target: &Target, skipped: usize) -> Option<(Job, Arc<Prepared>)> {
        let ready = self.open().filter_map(|(_, group)| match &group.readiness[at] {
            Readiness::Ready(prepared) if group.target == *target => Some((group, prepared)),
            _ => None,
        });
        let mut jobs = ready.flat_map(|(group, prepared)| group.jobs.iter().map(move |job| (job, prepared)));
        jobs.nth(skipped).map(|(job, prepared)| (job.clone(), Arc::clone(prepared)))
    }

    /// The offered job; if another machine has taken that, the next, provided that it needs the same GPUs.
    pub fn accept(&mut self, position: usize, at: usize, offered: &Job) -> Option<Assignment> {
        let group = &mut self.groups[position];
        let Readiness::Ready(prepared) = &group.readiness[at] else { return None };
        let job = group.jobs.pop_front_if(|next| next.cell.container == offered.cell.container)?;
        self.running += 1;
        group.running += 1;
        self.machines[at].has_suspect |= !group.strikes.is_empty();
        Some(Assignment { group: position, job, prepared: Arc::clone(prepared) })
    }

    /// Ends an assignment. With no result the job waits again, or else this says how it ends.
    pub fn release(&mut self, at: usize, from: usize, job: &Job, no_result: Option<NoResult>) -> Option<End> {
        self.running -= 1;
        self.groups[from].running -= 1;
        let from = &self.groups[from];
        self.machines[at].has_suspect &= from.strikes.is_empty();
        let no_result = no_result?;
        let afresh = |readiness: &Readiness| match readiness {
            Readiness::Preparing => Readiness::Unprepared,
            other => other.clone(),
        };
        let mut group = Group {
            jobs: VecDeque::from([job.clone()]),
            environment: from.environment.clone(),
            target: from.target.clone(),
            readiness: from.readiness.iter().map(afresh).collect(),
            strikes: from.strikes.clone(),
            setbacks: from.setbacks,
            running: 0,
        };
        match no_result {
            NoResult::HostLost { during_probe: true } => group.strikes.push(self.machines[at].name.clone()),
            NoResult::HostLost { during_probe: false } => group.setbacks += 1,
            // One more host tells a fault of the host from one that the cell would meet anywhere.
            NoResult::Failed(end) if group.readiness.iter().any(|r| matches!(r, Readiness::Failed(_))) => {
                return Some(end);
            }
            NoResult::Failed(end) => group.readiness[at] = Readiness::Failed(end),
        }
        if group.strikes.len() >= MAX_STRIKES {
            let hosts = group.strikes.join(", then ");
            return Some(End::Error(format!(
                "a host went down twice while this cell ran ({hosts}); the cell may be the cause, and is not tried again"
            )));
        }
        if group.setbacks > MAX_SETBACKS {
            return Some(End::Error(
                "its host was lost each time that the cell was about to start".to_owned(),
            ));
        }
        let end = group.hopeless(&self.machines);
        self.groups.extend(end.is_none().then_some(group));
        end
    }
}

impl Group {
    fn may_run_on(&self, at: usize) -> bool {
        !matches!(self.readiness[at], Readiness::Refused | Readiness::Failed(_))
    }

    /// How the jobs end, if no machine that is here or still waited for can run them.
    fn hopeless(&self, machines: &[MachineState]) -> Option<End> {
        let able: Vec<&MachineState> =
            (0..machines.len()).filter(|&at| self.may_run_on(at)).map(|at| &machines[at]).collect();
        if able.iter().any(|state| state.presence != Presence::Gone) {
            return None;
        }
        let failures = || {
            self.readiness.iter().filter_map(|readiness| match readiness {
                Readiness::Failed(end) => Some(end.clone()),
                _ => None,
            })
        };
        let lost = (!able.is_empty()).then(|| {
            let names: Vec<&str> = able.iter().map(|state| &*state.name).collect();
            let ran =
                if self.strikes.is_empty() { "" } else { "; the cell was running when its host went down" };
            End::Error(format!("{} stopped answering and did not come back{ran}", names.join(" and ")))
        });
        failures().find(|end| matches!(end, End::Error(_))).or(lost).or_else(|| failures().next())
    }
}

#[cfg(test)]
#[path = "board_tests.rs"]
mod tests;

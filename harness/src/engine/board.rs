//! Which job may go where next. Jobs that share an environment and a target form a group.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;

use super::gpus::Grant;
use super::{Job, Machine};
use crate::environment::Prepared;
use crate::model::digest;

#[derive(Clone)]
enum Readiness {
    Refused,
    Unprepared,
    Preparing,
    Ready(Arc<Prepared>),
}

struct Group {
    jobs: VecDeque<Job>,
    /// By machine.
    readiness: Vec<Readiness>,
}

pub struct Board {
    groups: Vec<Group>,
    /// Groups before this one have no job left.
    first_open: usize,
    /// The CPU cells that each machine has taken and not finished.
    cpu_cells: Vec<usize>,
}

pub struct Assignment {
    pub job: Job,
    pub prepared: Arc<Prepared>,
    /// An `Err` if the leases could not be read.
    pub grant: Result<Grant>,
}

impl Board {
    /// Also returns the jobs that no machine can take, each with the reason.
    pub fn new(jobs: Vec<Job>, machines: &[Machine]) -> (Board, Vec<(Job, String)>) {
        let (mut groups, mut positions, mut refused) = (Vec::<Group>::new(), HashMap::new(), Vec::new());
        for job in jobs {
            let refusals: Vec<Option<String>> =
                machines.iter().map(|machine| machine.refuses(&job.cell)).collect();
            let nowhere = refusals.iter().cloned().collect::<Option<Vec<String>>>();
            if let Some(reason) =
                nowhere.map(|reasons| reasons.join("; ")).or_else(|| job.cell.impossible.clone())
            {
                refused.push((job, reason));
                continue;
            }
            let key = digest(
                &(
                    &job.cell.environment,
                    &job.cell.gfx,
                    job.locked.as_ref().map(|locked| Arc::as_ptr(locked) as usize),
                ),
                24,
            );
            let position = *positions.entry(key).or_insert_with(|| {
                let readiness = |refusal: &Option<String>| {
                    if refusal.is_some() { Readiness::Refused } else { Readiness::Unprepared }
                };
                groups.push(Group {
                    jobs: VecDeque::new(),
                    readiness: refusals.iter().map(readiness).collect(),
                });
                groups.len() - 1
            });
            groups[position].jobs.push_back(job);
        }
        (Board { groups, first_open: 0, cpu_cells: vec![0; machines.len()] }, refused)
    }

    pub fn has_waiting_jobs(&mut self) -> bool {
        while self.groups.get(self.first_open).is_some_and(|group| group.jobs.is_empty()) {
            self.first_open += 1;
        }
        self.first_open < self.groups.len() && !crate::interrupt::stopping()
    }

    /// The next group whose environment `machine` should make, with one of its jobs.
    pub fn claim_preparation(&mut self, machine: usize) -> Option<(usize, Job)> {
        if !self.has_waiting_jobs() {
            return None;
        }
        let mut open = self.groups.iter_mut().enumerate().skip(self.first_open);
        let (position, group) = open.find(|(_, group)| {
            !group.jobs.is_empty() && matches!(group.readiness[machine], Readiness::Unprepared)
        })?;
        group.readiness[machine] = Readiness::Preparing;
        Some((position, group.jobs.front()?.clone()))
    }

    pub fn set_ready(&mut self, group: usize, machine: usize, prepared: Arc<Prepared>) {
        self.groups[group].readiness[machine] = Readiness::Ready(prepared);
    }

    /// Removes the group's jobs for which `settled` holds.
    pub fn take_jobs(&mut self, group: usize, settled: impl Fn(&Job) -> bool) -> Vec<Job> {
        let (taken, left): (Vec<Job>, _) = self.groups[group].jobs.drain(..).partition(settled);
        self.groups[group].jobs = left.into();
        taken
    }

    /// The first job that `machine` can start now. It may hold up to `cpu_limit` CPU cells.
    pub fn claim_job(&mut self, at: usize, machine: &Machine, cpu_limit: usize) -> Option<Assignment> {
        let mut busy_targets: Vec<String> = Vec::new();
        for group in &mut self.groups[self.first_open..] {
            let (Readiness::Ready(prepared), Some(job)) = (&group.readiness[at], group.jobs.front()) else {
                continue;
            };
            let on_cpu = !job.cell.wants_gpu();
            if busy_targets.contains(&job.cell.gfx) || (on_cpu && self.cpu_cells[at] >= cpu_limit) {
                continue;
            }
            match machine.gpus.try_grant(&job.cell).transpose() {
                None => busy_targets.push(job.cell.gfx.clone()),
                Some(grant) => {
                    self.cpu_cells[at] += usize::from(on_cpu);
                    return Some(Assignment {
                        prepared: Arc::clone(prepared),
                        job: group.jobs.pop_front()?,
                        grant,
                    });
                }
            }
        }
        None
    }

    pub fn release(&mut self, machine: usize, job: &Job) {
        self.cpu_cells[machine] -= usize::from(!job.cell.wants_gpu());
    }
}

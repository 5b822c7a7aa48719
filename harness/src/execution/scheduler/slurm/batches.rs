//! Which jobs go to a node together. Pure.

use std::collections::HashMap;

use crate::execution::scheduler::Job;
use crate::util::digest::digest;

/// Names each job by what it runs, so that a resumed run finds its results whatever their numbers now are.
pub fn with_keys(jobs: Vec<Job>) -> Vec<(String, Job)> {
    let mut repeats: HashMap<String, usize> = HashMap::new();
    let keyed = |job: Job| {
        let what = digest(&(&job.cell, job.backtrace), 20);
        let repeat = repeats.entry(what.clone()).or_default();
        *repeat += 1;
        (format!("{}-{what}-{repeat}", job.cell.id), job)
    };
    jobs.into_iter().map(keyed).collect()
}

/// Batches of at most `size` keys, each for one target. An environment is split only if it is too large for one.
pub fn pack<'a>(jobs: impl Iterator<Item = (&'a String, &'a Job)>, size: usize) -> Vec<Vec<String>> {
    // Jobs that take turns share their node, since that is what they are compared on.
    let company = |job: &Job| if job.round > 0 { String::new() } else { job.cell.environment.key() };
    let mut jobs: Vec<_> = jobs.map(|(key, job)| (job.occupies(), company(job), job.number, key)).collect();
    jobs.sort_unstable();
    let mut batches: Vec<Vec<String>> = Vec::new();
    for of_target in jobs.chunk_by(|a, b| a.0 == b.0) {
        let mut room = 0;
        for sharing in of_target.chunk_by(|a, b| a.1 == b.1) {
            for part in sharing.chunks(sharing.len().div_ceil(sharing.len().div_ceil(size))) {
                if part.len() > room {
                    batches.push(Vec::new());
                    room = size;
                }
                room -= part.len();
                batches
                    .last_mut()
                    .into_iter()
                    .for_each(|batch| batch.extend(part.iter().map(|job| job.3.clone())));
            }
        }
    }
    batches
}

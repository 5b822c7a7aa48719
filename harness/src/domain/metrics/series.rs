//! The samples of one metric, kept apart by the run that gave them.

use serde::{Deserialize, Serialize};

use super::stats;

/// Samples of one process share its luck, such as where its memory lies. So the runs count, and not the samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Series(Vec<Vec<f64>>);

impl Series {
    pub fn of_runs(runs: impl IntoIterator<Item = Vec<f64>>) -> Series {
        Series(runs.into_iter().collect())
    }

    pub fn extend(&mut self, more: Series) {
        self.0.extend(more.0);
    }

    pub fn samples(&self) -> impl Iterator<Item = f64> {
        self.0.iter().flatten().copied()
    }

    /// A probe that replays the same scatter, from a seed or a cache, has been seen only once.
    fn distinct(&self) -> impl Iterator<Item = &Vec<f64>> {
        let is_replay = |at: usize, run: &Vec<f64>| {
            run.iter().any(|sample| *sample != run[0]) && self.0[..at].contains(run)
        };
        self.0
            .iter()
            .enumerate()
            .filter(move |(at, run)| !run.is_empty() && !is_replay(*at, run))
            .map(|(_, run)| run)
    }

    pub fn runs(&self) -> usize {
        self.distinct().count()
    }

    pub fn is_empty(&self) -> bool {
        self.samples().next().is_none()
    }

    /// Each run's median.
    pub(super) fn medians(&self) -> Vec<f64> {
        self.distinct().map(|run| median(run)).collect()
    }

    pub(super) fn first_run(&self) -> &[f64] {
        self.distinct().next().map_or(&[], Vec::as_slice)
    }

    /// The one number that stands for it. Not a number, if it is empty.
    pub fn level(&self) -> f64 {
        stats::trimmed_mean(&self.medians())
    }
}

pub fn median(values: &[f64]) -> f64 {
    let sorted = stats::sorted(values);
    match sorted.len() {
        0 => f64::NAN,
        count => sorted[(count - 1) / 2].midpoint(sorted[count / 2]),
    }
}

//! A result's samples: what they were taken on, and which of them may be believed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::read::Readings;
use super::rule::without_case;
use super::series::Series;
use crate::domain::model::{CellResult, DeviceUse, Evidence, Verdict};

/// What a result keeps beside its `metrics`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampling {
    /// The host's CPU, as the kernel names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processor: Option<String>,
    /// For a cell that was repeated: how many of each metric's samples each run gave.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub runs: BTreeMap<String, Vec<usize>>,
    /// The metrics of which a sample was infinite or not a number.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub not_finite: BTreeSet<String>,
    /// What could not be read, in words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remeasured: Option<Remeasured>,
}

/// Further runs, made because the comparison with an earlier result was in doubt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Remeasured {
    /// When that result's probe started.
    pub against: Option<Timestamp>,
    /// Of that result's inputs, run in turns with `after`. Empty if they are the same, or can no longer be had.
    pub before: BTreeMap<String, Series>,
    pub after: BTreeMap<String, Series>,
}

pub fn record(result: &mut CellResult, readings: &Readings, processor: Option<&str>) {
    let Readings { samples, not_finite, problems } = readings.clone();
    if *readings != Readings::default() {
        let processor = processor.map(str::to_owned);
        result.metrics = samples;
        result.sampling = Some(Box::new(Sampling { processor, not_finite, problems, ..Default::default() }));
    }
}

/// Drops the numbers that did not come from where the cell claims. No kernel runs on a GPU that is not real, but
/// the compiler does.
pub fn hold_to_evidence(result: &mut CellResult) {
    let was_run = matches!(result.evidence, Some(Evidence::Measured | Evidence::Simulated));
    let (fell_back, is_simulated) = (result.verdict == Verdict::Fallback, result.is_simulated());
    let holds = |name: &String| {
        was_run && !fell_back && (!is_simulated || without_case(name).to_lowercase().contains("compile"))
    };
    result.metrics.retain(|name, _| holds(name));
    if let Some(sampling) = &mut result.sampling {
        sampling.runs.retain(|name, _| holds(name));
        sampling.not_finite.retain(holds);
        for side in sampling.remeasured.iter_mut().flat_map(|again| [&mut again.before, &mut again.after]) {
            side.retain(|name, _| holds(name));
        }
    }
}

/// Numbers are compared only where this is the same, such as "Radeon RX 7900 XTX (gfx1100), AMD Ryzen 9 7950X".
pub fn hardware(result: &CellResult) -> String {
    let unopened = result.runtime.device == Some(DeviceUse::Unopened);
    let gpu = match result.gpus.first() {
        _ if !result.wants_gpu() => None,
        _ if result.is_simulated() => Some(format!("simulated {}", result.gfx)),
        _ if unopened => None,
        None => Some(result.gfx.to_string()),
        Some(gpu) => {
            let name = gpu
                .product
                .as_ref()
                .map_or(gpu.target.to_string(), |name| format!("{name} ({})", gpu.target));
            let count =
                if result.gpus.len() > 1 { format!("{} × ", result.gpus.len()) } else { String::new() };
            Some(format!("{count}{}{name}", if gpu.partition { "a partition of " } else { "" }))
        }
    };
    let processor = result.sampling.as_ref().and_then(|sampling| sampling.processor.clone());
    let parts: Vec<String> = gpu.into_iter().chain(processor).collect();
    if parts.is_empty() { "CPU".to_owned() } else { parts.join(", ") }
}

/// Gives `whole` the samples of each attempt that ended as it did, on its hardware.
pub fn join_repeats(whole: &mut CellResult, attempts: &[CellResult]) {
    let (own, mut runs) = (hardware(whole), BTreeMap::<String, Vec<usize>>::new());
    let is_alike = |one: &&CellResult| one.is_good() == whole.is_good() && hardware(one) == own;
    let alike: Vec<&CellResult> = attempts.iter().filter(is_alike).collect();
    let Some(sampling) = whole.sampling.as_mut().filter(|_| alike.len() > 1) else { return };
    sampling
        .not_finite
        .extend(alike.iter().flat_map(|one| &one.sampling).flat_map(|one| one.not_finite.clone()));
    whole.metrics.clear();
    for (name, samples) in alike.iter().flat_map(|one| &one.metrics) {
        if !sampling.not_finite.contains(name) {
            whole.metrics.entry(name.clone()).or_default().extend(samples);
            runs.entry(name.clone()).or_default().push(samples.len());
        }
    }
    sampling.runs = runs;
}

impl CellResult {
    /// Whether its numbers are of work that was done right. On a GPU that is not real, that is the compiler's.
    pub fn has_sound_metrics(&self) -> bool {
        self.is_good() || (self.is_simulated() && !self.is_bad() && !self.metrics.is_empty())
    }

    pub fn is_not_finite(&self, metric: &str) -> bool {
        self.sampling.as_ref().is_some_and(|sampling| sampling.not_finite.contains(metric))
    }

    pub fn remeasured(&self) -> Option<&Remeasured> {
        self.sampling.as_ref()?.remeasured.as_ref()
    }

    /// Every sample of the metric, those of further runs included.
    pub fn series(&self, metric: &str) -> Series {
        let mut left = self.metrics.get(metric).map_or(&[][..], Vec::as_slice);
        let counts = self.sampling.as_ref().and_then(|sampling| sampling.runs.get(metric));
        let counts = counts.into_iter().flatten().copied().chain([usize::MAX]);
        let runs = counts.filter_map(|count| left.split_off(..count.min(left.len())));
        let mut series = Series::of_runs(runs.filter(|run| !run.is_empty()).map(<[f64]>::to_vec));
        series
            .extend(self.remeasured().and_then(|again| again.after.get(metric)).cloned().unwrap_or_default());
        series
    }
}

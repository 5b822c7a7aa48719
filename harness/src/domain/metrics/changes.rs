//! Which metrics have moved since the nights before.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::compare::{Comparison, Finding};
use super::rule::{Better, Rule};
use super::sampling::hardware;
use super::stats::{Error, common_scatter};
use crate::domain::change::ResultInRun;
use crate::domain::difference::{self, Move};
use crate::domain::model::{Axes, CellResult, Culprit, RunRecord, Search};
use crate::domain::names::CellId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetricChange {
    pub id: CellId,
    pub axes: Axes,
    pub metric: String,
    pub hardware: String,
    pub before: f64,
    /// Null if it is not finite, or was not reported.
    pub after: Option<f64>,
    pub worse: bool,
    pub better: Option<Better>,
    /// Whether the change, be it luck or not, is beyond the tolerance.
    pub beyond_tolerance: bool,
    /// The chance of so large a change by luck. Null if there are too few samples to tell.
    pub p: Option<f64>,
    /// How many runs `before` and `after` come from.
    pub runs: [usize; 2],
    /// Whether the earlier inputs were run again, in turns with the new ones.
    pub interleaved: bool,
    pub old_run: String,
    pub moved: Vec<Move>,
    /// Found by `run --bisect`.
    pub culprits: Vec<Culprit>,
    pub answer: Option<String>,
}

impl MetricChange {
    /// For one that is not sure: whether it may be worse, with nothing to tell by.
    pub fn lacks_evidence(&self) -> bool {
        self.worse && self.beyond_tolerance && self.p.is_none()
    }
}

/// One metric of one cell, with the last result that had it on the same hardware.
pub struct Pair<'a> {
    pub old: ResultInRun<'a>,
    pub new: ResultInRun<'a>,
    pub metric: &'a str,
    pub rule: &'a Rule,
}

/// Every comparison of a report.
pub struct Pairs<'a> {
    pub all: Vec<Pair<'a>>,
    scatter: Option<Error>,
}

/// Whether the cell's metrics can be compared with those of `old`.
pub fn is_baseline(old: &CellResult, new: &CellResult) -> bool {
    old.has_sound_metrics()
        && old.sampling.is_some()
        && (new.sampling.is_none() || hardware(old) == hardware(new))
}

impl<'a> Pairs<'a> {
    /// `earlier` is newest first.
    pub fn of(earlier: impl IntoIterator<Item = &'a RunRecord>, record: &'a RunRecord) -> Pairs<'a> {
        let mut olds: HashMap<&str, Vec<ResultInRun>> = HashMap::new();
        for night in earlier.into_iter().filter(|_| !record.run.metrics.is_empty()) {
            for result in &night.cells {
                olds.entry(&result.id).or_default().push(ResultInRun { result, record: night });
            }
        }
        let mut all = Vec::new();
        for result in record.cells.iter().filter(|result| result.has_sound_metrics()) {
            let fitting = olds.get(&*result.id).into_iter().flatten();
            let fitting: Vec<_> = fitting.filter(|old| is_baseline(old.result, result)).collect();
            let of_last = fitting.iter().take_while(|old| std::ptr::eq(old.record, fitting[0].record));
            let Some(&&old) = of_last.min_by_key(|old| old.result.host != result.host) else { continue };
            let is_reused = old.result.started.is_some() && old.result.started == result.started;
            if is_reused || old.result.is_simulated() != result.is_simulated() {
                continue;
            }
            let new = ResultInRun { result, record };
            let pair =
                |metric: &'a String| Some(Pair { old, new, metric, rule: record.run.metrics.of(metric)? });
            all.extend(old.result.metrics.keys().filter_map(pair));
        }
        let ratio = |pair: &Pair| {
            let [old, new] = [pair.old, pair.new].map(|side| side.result.series(pair.metric).level());
            (new / old).ln()
        };
        // A number that never moves says nothing of how timings scatter.
        let timings = all.iter().filter(|pair| pair.rule.better.is_some());
        let ratios: Vec<f64> =
            timings.map(ratio).filter(|ratio| ratio.is_finite() && *ratio != 0.0).collect();
        Pairs { all, scatter: common_scatter(&ratios) }
    }

    /// By the further runs, if any were made for it. The first samples raised the doubt, so they would bias it.
    pub fn compare(&self, pair: &Pair) -> Comparison {
        let Pair { old, new, metric, rule } = *pair;
        let (before, after) = pair.further_runs();
        if let Some((before, after)) = before.zip(after) {
            return Comparison::of(rule, before, after, self.all.len());
        }
        let after = after.cloned().unwrap_or_else(|| new.result.series(metric));
        let scatter = self.scatter.filter(|_| rule.better.is_some());
        Comparison::beside(rule, &old.result.series(metric), &after, self.all.len(), scatter)
    }

    /// Whether a run should measure it again before it reports.
    pub fn is_in_doubt(&self, pair: &Pair, has_moved: bool) -> bool {
        let Comparison { before, after, finding, runs, .. } = self.compare(pair);
        // One process cannot show how much another would differ.
        let is_near = runs.contains(&1) && (after - before).abs() > pair.rule.allowance(before) / 2.0;
        after.is_finite()
            && (pair.rule.is_exceeded(before, after) || (has_moved && (finding != Finding::Same || is_near)))
    }

    /// The metrics that changed, and those of which that is not sure.
    pub fn changes(&self) -> (Vec<MetricChange>, Vec<MetricChange>) {
        let (mut changed, mut unsure) = (Vec::new(), Vec::new());
        for pairs in self.by_cell() {
            let (moved, result) = (pairs[0].moves(), pairs[0].new.result);
            for pair in pairs {
                let found = self.compare(pair);
                let change = pair.change(&found, &moved);
                match found.finding {
                    _ if result.is_not_finite(pair.metric) => changed.push(change),
                    Finding::Changed => changed.push(change),
                    Finding::NotSure if change.beyond_tolerance || !moved.is_empty() => unsure.push(change),
                    _ => {}
                }
            }
        }
        changed.sort_by_key(|change| !change.worse);
        unsure.sort_by_key(|change| !(change.worse && change.beyond_tolerance));
        (changed, unsure)
    }

    pub fn by_cell(&self) -> impl Iterator<Item = &[Pair<'a>]> {
        self.all.chunk_by(|one, other| std::ptr::eq(one.new.result, other.new.result))
    }
}

impl Pair<'_> {
    pub fn moves(&self) -> Vec<Move> {
        difference::between(self.old.circumstances(), self.new.circumstances())
    }

    pub fn search(&self) -> Option<&Search> {
        let is_of_metric =
            |search: &Search| search.metric.as_ref().is_some_and(|about| about.name == self.metric);
        self.new
            .record
            .searches
            .iter()
            .rfind(|search| search.cell == self.new.result.id && is_of_metric(search))
    }

    fn further_runs(&self) -> (Option<&super::Series>, Option<&super::Series>) {
        let again = self.new.result.remeasured().filter(|again| again.against == self.old.result.started);
        again.map_or((None, None), |again| (again.before.get(self.metric), again.after.get(self.metric)))
    }

    fn change(&self, found: &Comparison, moved: &[Move]) -> MetricChange {
        let result = self.new.result;
        let after = Some(found.after).filter(|after| after.is_finite());
        let search = self.search();
        MetricChange {
            id: result.id.clone(),
            axes: result.axes.clone(),
            metric: self.metric.to_owned(),
            hardware: hardware(self.old.result),
            before: found.before,
            after,
            worse: after.is_none_or(|after| self.rule.is_worse(found.before, after)),
            better: self.rule.better,
            beyond_tolerance: after.is_none_or(|after| self.rule.is_exceeded(found.before, after)),
            p: found.p,
            runs: found.runs,
            interleaved: self.further_runs().0.is_some(),
            old_run: self.old.record.run.id.clone(),
            moved: moved.to_vec(),
            culprits: search.map(|search| search.culprits.clone()).unwrap_or_default(),
            answer: search.map(|search| search.answer.clone()),
        }
    }
}

/// The keys of `[metrics]` that no cell of the run reported, although some passed on real hardware.
pub fn unreported(record: &RunRecord) -> Vec<&str> {
    let passes = || record.cells.iter().filter(|cell| cell.is_good() && !cell.is_simulated());
    let not_finite = passes().flat_map(|cell| &cell.sampling).flat_map(|sampling| &sampling.not_finite);
    let reported: BTreeSet<&String> =
        passes().flat_map(|cell| cell.metrics.keys()).chain(not_finite).collect();
    let is_unreported = |key: &&String| !reported.iter().any(|metric| super::rule::covers(key, metric));
    let keys = record.run.metrics.0.keys().filter(|_| passes().next().is_some());
    keys.filter(is_unreported).map(String::as_str).collect()
}

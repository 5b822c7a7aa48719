//! Whether a metric differs between two sides: yes, no, or not sure, in which case more runs are asked for.

use super::rule::{Rule, Tolerance};
use super::series::Series;
use super::stats::{Error, error_of_difference};

/// The chance of any false alarm in a whole report.
const FALSE_ALARM: f64 = 0.05;
/// The chance of calling "the same" a change that is as large as the tolerance.
const MISSED: f64 = 0.025;
/// The chance of putting a cell that lies just halfway between the ends of a search on a given side.
const WRONG_SIDE: f64 = 0.02;
/// The runs of each side before the first look. Each further look doubles them.
const FIRST_RUNS: usize = 4;
/// With no sign of how much a metric scatters, a change of up to this share of the tolerance is none.
const NEGLIGIBLE: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// Any change is within the tolerance.
    Same,
    /// The change is beyond the tolerance, and is not luck.
    Changed,
    NotSure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    pub before: f64,
    pub after: f64,
    pub finding: Finding,
    /// The chance of so large a difference by luck. Null if each side has one sample.
    pub p: Option<f64>,
    pub runs: [usize; 2],
}

/// By the runs' medians. Where each side ran once, the samples have to stand in for runs.
fn error_between(before: &Series, after: &Series) -> Option<Error> {
    error_of_difference(&before.medians(), &after.medians())
        .or_else(|| error_of_difference(before.first_run(), after.first_run()))
}

/// How many more runs of each side the next look needs. Null once the rule allows no more.
pub fn next_batch(rule: &Rule, done: usize) -> Option<usize> {
    Some(done.max(FIRST_RUNS).min(rule.max_runs.saturating_sub(done))).filter(|more| *more > 0)
}

fn looks(rule: &Rule) -> usize {
    let totals = std::iter::successors(Some(0), |&done| Some(done + next_batch(rule, done)?));
    (totals.count() - 1).max(1)
}

impl Comparison {
    /// `family` is the number of comparisons in the report, which share its chance of a false alarm.
    pub fn of(rule: &Rule, before: &Series, after: &Series, family: usize) -> Comparison {
        Comparison::beside(rule, before, after, family, None)
    }

    /// For sides that were not run in turns. `scatter` is that of the whole report's relative changes.
    pub(super) fn beside(
        rule: &Rule,
        old: &Series,
        new: &Series,
        family: usize,
        scatter: Option<Error>,
    ) -> Comparison {
        let (before, after, error) = (old.level(), new.level(), error_between(old, new));
        let (distance, allowance) = ((after - before).abs(), rule.allowance(before));
        let by_luck = |error: Error, distance: f64| {
            if distance == 0.0 { 1.0 } else { (2.0 * error.chance_of(distance)).min(1.0) }
        };
        let among_others = scatter.filter(|_| before * after > 0.0);
        let among_others = among_others.map_or(0.0, |scatter| by_luck(scatter, (after / before).ln().abs()));
        let p = error.map(|error| by_luck(error, distance).max(among_others));
        let level = FALSE_ALARM / (family.max(1) * looks(rule)) as f64;
        let is_within = match error {
            Some(error) => error.chance_of((allowance - distance).max(0.0)) <= MISSED,
            None => distance <= NEGLIGIBLE * allowance,
        };
        let finding = match rule.is_exceeded(before, after) {
            true if p.is_some_and(|p| p <= level) => Finding::Changed,
            false if is_within || old == new => Finding::Same,
            _ => Finding::NotSure,
        };
        Comparison { before, after, finding, p, runs: [old.runs(), new.runs()] }
    }

    pub fn is_worse(&self, rule: &Rule) -> bool {
        self.finding == Finding::Changed && rule.is_worse(self.before, self.after)
    }
}

/// Runs both sides so many more times, in turns. Null if either gave no samples.
type More<'m> = &'m mut dyn FnMut(usize) -> anyhow::Result<Option<[Series; 2]>>;

/// Adds runs to `sides` until `decide` has an answer, or more would not help.
fn sample_until<T>(
    rule: &Rule,
    sides: &mut [Series; 2],
    more: More,
    decide: impl Fn(&[Series; 2]) -> Option<T>,
) -> anyhow::Result<Option<T>> {
    let mut done = sides[1].runs();
    loop {
        let answer = if done >= FIRST_RUNS.min(rule.max_runs).max(1) { decide(sides) } else { None };
        let Some(runs) = next_batch(rule, done).or((done == 0).then_some(1)).filter(|_| answer.is_none())
        else {
            return Ok(answer);
        };
        let Some(batch) = more(runs)? else { return Ok(None) };
        let had = sides.each_ref().map(Series::runs);
        sides.iter_mut().zip(batch).for_each(|(side, more)| side.extend(more));
        done += runs;
        if had == sides.each_ref().map(Series::runs) {
            return Ok(decide(sides));
        }
    }
}

/// Compares two sides, and runs them until it is sure or the rule allows no more. Null if there are no samples.
pub fn settle(rule: &Rule, family: usize, more: More) -> anyhow::Result<Option<Comparison>> {
    let compare = |[before, after]: &[Series; 2]| Comparison::of(rule, before, after, family);
    let mut sides = Default::default();
    sample_until(rule, &mut sides, more, |sides| (compare(sides).finding != Finding::NotSure).then_some(()))?;
    Ok((!sides.iter().any(Series::is_empty)).then(|| compare(&sides)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Good,
    Bad,
}

/// The levels of a search's two ends, which are known to differ.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub rule: Rule,
    pub good: f64,
    pub bad: f64,
}

impl Gap {
    /// The end that a cell is nearer to. `sides` has the runs so far of the good end and of the cell, which `more`
    /// runs in turns, so that a host that slows down meanwhile misleads nobody.
    pub fn side(&self, sides: &mut [Series; 2], more: More) -> anyhow::Result<Option<Side>> {
        let sure = sample_until(&self.rule, sides, more, |sides| {
            let (beyond, error) = (self.beyond_halfway(sides), error_between(&sides[0], &sides[1])?);
            let side = if beyond >= 0.0 { Side::Bad } else { Side::Good };
            (error.chance_of(beyond.abs()) <= WRONG_SIDE).then_some(side)
        })?;
        // About halfway, but worse than the good end for sure: there are two steps, and this is past the first.
        let is_past_a_step = || {
            let found = Comparison::of(&self.rule, &sides[0], &sides[1], 1);
            found.finding == Finding::Changed && (found.after > found.before) == (self.bad > self.good)
        };
        Ok(sure.or_else(|| is_past_a_step().then_some(Side::Bad)))
    }

    /// Compares the two sides of an answer afresh. `Changed` if a third of the gap, or the tolerance, lies between them.
    pub fn confirm(&self, more: More) -> anyhow::Result<Option<Comparison>> {
        let third = (self.bad - self.good).abs() / 3.0;
        let tolerance = match self.rule.tolerance {
            Tolerance::Relative(share) if self.good != 0.0 => {
                Tolerance::Relative(share.min(third / self.good.abs()))
            }
            _ => Tolerance::Absolute(third.min(self.rule.allowance(self.good))),
        };
        let found = settle(&Rule { tolerance, ..self.rule }, 1, more)?;
        let is_the_other_way = |found: &Comparison| (found.after > found.before) != (self.bad > self.good);
        Ok(found.map(|found| {
            if is_the_other_way(&found) { Comparison { finding: Finding::Same, ..found } } else { found }
        }))
    }

    fn beyond_halfway(&self, [good, cell]: &[Series; 2]) -> f64 {
        let (good, gap) = (good.level(), self.bad - self.good);
        let drift = match self.rule.tolerance {
            Tolerance::Relative(_) if good * self.good > 0.0 => good / self.good,
            _ => 1.0,
        };
        (cell.level() - good - drift * gap / 2.0) * gap.signum()
    }
}

//! What a cure costs in speed. One that slows the probe may only hide a race.

use anyhow::Result;

use super::turns::{Purpose, Turns};
use crate::domain::blame::{Cure, Point};
use crate::domain::metrics::{Finding, hardware, settle};
use crate::domain::model::{CellResult, Cost, Search};
use crate::report::metrics::words;
use crate::workflow::search::Searcher;
use crate::workflow::search::trials::Trials;

/// Times the failing cell with the cure and without it. If it fails before it reports anything, the nearest of the
/// stored `passes` stands in for it.
pub fn add(
    searcher: &Searcher,
    trials: &Trials,
    cure: &Cure,
    bad: &Point,
    passes: &[Point],
    search: &mut Search,
) -> Result<()> {
    let rule = |metric: &str| searcher.matrix.metrics.of(metric).filter(|rule| rule.better.is_some());
    let (Some(cured), Some(failure)) = (trials.result(&cure.point), trials.result(bad)) else {
        return Ok(());
    };
    let timed = |result: &CellResult| result.metrics.keys().filter(|metric| rule(metric).is_some()).count();
    if timed(cured) == 0 {
        return Ok(());
    }
    let with_cure = |point: &Point| {
        let mut point = point.clone();
        cure.changes.iter().for_each(|&(axis, value)| point[axis] = value);
        point
    };
    let lacks_cure = |point: &&Point| {
        cure.changes.iter().all(|&(axis, _)| point[axis] == bad[axis])
            && trials.cells.space().allows(&with_cure(point))
    };
    let stand_in = passes.iter().find(lacks_cure).filter(|_| timed(failure) < timed(cured));
    let Some(without) = stand_in.or(Some(bad).filter(|_| timed(failure) > 0)) else {
        search.notes.push(words::COST_UNKNOWN.to_owned());
        return Ok(());
    };
    let requests = [without.clone(), with_cure(without)].map(|point| trials.cells.request(&point, 0));
    let (hardware, runs_before) = (hardware(cured), searcher.measurements.runs());
    let mut findings = Vec::new();
    for (metric, rule) in cured.metrics.keys().filter_map(|metric| Some((metric, rule(metric)?))) {
        let mut turns = Turns::new(searcher, requests.each_ref(), Purpose::Ends, &hardware);
        turns.takes_failures = stand_in.is_none();
        let found = settle(rule, timed(cured), &mut |runs| turns.more(metric, runs))?;
        findings.extend(found.map(|found| found.finding));
        let cost = found.filter(|found| found.is_worse(rule));
        search.costs.extend(cost.map(|found| Cost {
            metric: metric.clone(),
            before: found.before,
            after: found.after,
        }));
    }
    search.runs += searcher.measurements.runs() - runs_before;
    match &search.costs[..] {
        [] if findings.is_empty() => search.notes.push(words::COST_UNKNOWN.to_owned()),
        [] if findings.contains(&Finding::NotSure) => search.notes.push(words::COST_NOT_SURE.to_owned()),
        [] => search.notes.push(words::NO_COST.to_owned()),
        costs => search.answer += &words::cost(costs),
    }
    if stand_in.is_some() && !findings.is_empty() {
        search.notes.push(words::timed_elsewhere(&requests[0].cell.axes));
    }
    Ok(())
}

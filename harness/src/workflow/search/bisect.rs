//! `bisect`: over the matrix's axes, and then below them, over the packages that they pulled in.

use anyhow::Result;

use super::below::look_below;
use super::cells::Cells;
use super::trials::Trials;
use super::{Searcher, elsewhere, findings};
use crate::domain::blame::{self, Edge, Finding, Point};
use crate::domain::matrix::Axis;
use crate::domain::model::{AxisKind, CellResult, Search};
use crate::domain::names::Target;

/// Finds the smallest change that turns `good` into `bad`, two cells of the matrix. With no `good`,
/// it starts from the nearest stored pass, or looks for one.
pub fn bisect(searcher: &Searcher, good: Option<&[usize]>, bad: &[usize]) -> Result<Search> {
    bisect_knowing(searcher, good, bad, &[])
}

/// `known` results are sure to hold, being of the run that has just ended.
pub(super) fn bisect_knowing(
    searcher: &Searcher,
    good: Option<&[usize]>,
    bad: &[usize],
    known: &[CellResult],
) -> Result<Search> {
    let cells = match good {
        Some(good) => Cells::new(searcher.matrix, &[bad, good], |_, _| true),
        None => comparable_cells(searcher, bad),
    };
    let (good_point, bad_point) = (good.map(|good| cells.point(good)), cells.point(bad));
    let mut trials = Trials::new(searcher, cells);
    for result in known.iter().filter(|result| result.says_something()) {
        if let Some(point) = trials.cells.point_named(&result.axes) {
            trials.give(point, result);
        }
    }
    let ends: Vec<Point> = [bad_point.clone()].into_iter().chain(good_point.clone()).collect();
    let first = trials.start(&ends)?;
    let given_pass = good_point.as_ref().and_then(|good| trials.result(good));
    trials.may_avoid_gpu = given_pass.is_some_and(|pass| pass.avoids_gpu_of(&first));

    // The same cell is nearer than any other, so its own stored results come first.
    let mut search = trials.begin_search();
    if good.is_none() || !first.verdict.is_failure() {
        elsewhere::compare(searcher, bad, &first, &mut search)?;
        if search.has_answer() {
            let later_steps = std::mem::take(&mut search.steps);
            trials.add_steps(&mut search);
            search.steps.extend(later_steps);
            super::commits::deepen(searcher, &mut search, false)?;
            findings::conclude(&mut search);
            return Ok(search);
        }
    }
    let stored = trials.survey_store(&bad_point)?;
    if good.is_none() && first.verdict.is_failure() {
        trials.check_stored(&stored)?;
    }
    let (space, options) = (trials.cells.space(), trials.options());
    let report = blame::bisect(&space, good_point.as_deref(), &bad_point, &options, &mut trials)?;
    trials.absorb(&report);
    let Search { steps, runs, notes, .. } = search;
    let mut search = Search { runs, notes, candidates: report.candidates, ..trials.begin_search() };
    trials.add_steps(&mut search);
    search.steps.extend(steps);
    findings::add_finding(&mut search, &trials, &report.finding, good_point.as_deref(), &bad_point);
    if let Finding::Found(answer) = &report.finding {
        // Axes that moved together share their two cells.
        let is_first = |edge: &&Edge| edge.together_with.iter().all(|&other| edge.axis < other);
        for edge in answer.culprits.iter().filter(is_first) {
            look_below(searcher, &trials, edge, &mut search)?;
        }
    }
    if good.is_some() && first.verdict.is_failure() && searcher.gauge().is_none() {
        elsewhere::mention(searcher, bad, &first, &mut search)?;
    }
    super::commits::deepen(searcher, &mut search, false)?;
    findings::conclude(&mut search);
    Ok(search)
}

/// The cells whose pass would say something about `bad`: the same probe, and a GPU if it has one.
fn comparable_cells<'a>(searcher: &'a Searcher, bad: &[usize]) -> Cells<'a> {
    let hosts = searcher.runner.scheduler.hosts();
    let targets: Vec<&Target> = hosts.iter().flat_map(|host| &host.gpus).map(|gpu| &gpu.target).collect();
    let admits = |axis: &Axis, value: usize| match (axis.kind, &axis.values[value].label) {
        (AxisKind::Probe, _) => false,
        // An engine that lists no GPU may still reach some, as a cluster's does.
        (AxisKind::Gfx, target) => {
            let target = Target::from(target.as_str());
            target.is_gpu() && (targets.is_empty() || targets.contains(&&target))
        }
        _ => true,
    };
    Cells::new(searcher.matrix, &[bad], admits)
}

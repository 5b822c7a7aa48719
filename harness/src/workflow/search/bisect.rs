//! `bisect`: over the matrix's axes, and then below them, over the packages that they pulled in.

use std::sync::Arc;

use anyhow::Result;

use super::cells::Cells;
use super::trials::Trials;
use super::{Searcher, elsewhere, findings, moved};
use crate::domain::blame::{self, Edge, Finding, Point};
use crate::domain::matrix::Axis;
use crate::domain::model::{AxisKind, CellResult, Search, StepOutcome};
use crate::domain::names::{AxisName, Target};
use crate::domain::plan;
use crate::util::text::listed_with_and;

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
    if good.is_some() && first.verdict.is_failure() {
        elsewhere::mention(searcher, bad, &first, &mut search)?;
    }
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

/// Where a culprit's two cells resolved different transitive packages, finds out whether those are
/// to blame, instead of it or with it.
fn look_below(searcher: &Searcher, above: &Trials, edge: &Edge, search: &mut Search) -> Result<()> {
    let (Some(pass), Some(failure)) = (above.result(&edge.passes), above.result(&edge.fails)) else {
        return Ok(());
    };
    let (Some(passing), Some(failing)) = (searcher.environment_of(pass)?, searcher.environment_of(failure)?)
    else {
        return Ok(());
    };
    let ends = [&edge.fails, &edge.passes].map(|point| above.cells.in_matrix(point));
    let specs = ends.each_ref().map(|end| plan::spec(searcher.matrix, end).environment);
    let mut pairs = moved::pairs(&passing, &failing);
    pairs.retain(|(package, _)| specs.iter().all(|spec| moved::is_transitive(spec, &package.name)));
    if pairs.is_empty() {
        return Ok(());
    }
    let names = match pairs.len() {
        ..=4 => listed_with_and(pairs.iter().map(|(package, _)| &package.name)),
        count => format!("{count} packages"),
    };
    let mut cells = Cells::of_ends(searcher.matrix, &[&ends[0], &ends[1]]);
    let (mut bad, mut good, named) = (cells.point(&ends[0]), cells.point(&ends[1]), cells.axes.len());
    let axes = pairs.into_iter().map(|pair| moved::package(searcher, &specs[0], pair, &mut search.notes));
    moved::extend(&mut cells, &mut good, &mut bad, axes);
    cells.locks = vec![(good.clone(), Arc::new(passing)), (bad.clone(), Arc::new(failing))];
    let mut trials = Trials::new(searcher, cells);
    trials.may_avoid_gpu = above.may_avoid_gpu;
    trials.seek(failure);
    trials.give(good.clone(), pass);
    trials.give(bad.clone(), failure);

    // Each mix is one more environment to install, so one or two decide whether to go on.
    let mut mix = |axes: &[usize], packages: &[usize]| {
        let point = [&axes[..named], &packages[named..]].concat();
        trials.look_at(std::slice::from_ref(&point))?;
        trials.make_known(&point);
        anyhow::Ok(trials.step_outcome_at(&point))
    };
    let axis = &above.cells.axes[edge.axis].name;
    let cleared = match mix(&bad, &good)? {
        StepOutcome::SameFailure => Some("pinning them to the passing cell's versions changes nothing"),
        StepOutcome::Pass => None,
        _ => match mix(&good, &bad)? {
            StepOutcome::SameFailure => None,
            StepOutcome::Pass => Some("the passing cell still passes with the failing cell's versions"),
            _ => Some("they could not be tried apart from it, and may be to blame"),
        },
    };
    let mut remark = cleared;
    if cleared.is_none() {
        let (space, options) = (trials.cells.space(), trials.options());
        let report = blame::bisect(&space, Some(&good), &bad, &options, &mut trials)?;
        trials.absorb(&report);
        search.candidates += report.candidates;
        match report.finding {
            Finding::Found(answer) if answer.culprits.iter().any(|edge| edge.axis >= named) => {
                let replaced = findings::culprit(&above.cells, edge);
                let stays = |name: &AxisName| {
                    answer.culprits.iter().any(|edge| trials.cells.axes[edge.axis].name == *name)
                };
                let group = |name: &AxisName| name == axis || replaced.together_with.contains(name);
                search.culprits.retain(|culprit| !group(&culprit.axis) || stays(&culprit.axis));
                let culprits = answer.culprits.iter().filter(|edge| edge.axis >= named).cloned().collect();
                findings::add_answer(search, &trials.cells, &blame::Answer { culprits, ..answer });
                let (from, to) = (replaced.good, replaced.bad);
                search
                    .notes
                    .push(format!("The installed packages changed when {axis} went from {from} to {to}."));
            }
            Finding::Found(_) => remark = Some("none of them is needed for the failure"),
            _ => remark = Some("a search among them found no answer, and they may be to blame"),
        }
    }
    search
        .notes
        .extend(remark.map(|remark| format!("With {axis}, the versions of {names} differ too; {remark}.")));
    trials.add_steps(search);
    Ok(())
}

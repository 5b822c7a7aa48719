//! One cell that passed once and failed once: which of the inputs that moved is to blame?

use anyhow::Result;

use super::trials::Trials;
use super::{Searcher, elsewhere, findings, moved, proof};
use crate::domain::blame::{self, BadEnd, Finding, Point};
use crate::domain::difference::{self, Circumstances, Input};
use crate::domain::model::{CellResult, Environment, Host, RunRecord, Search, StepOutcome, Suspect};
use crate::domain::plan;
use crate::report::search_answers;
use crate::store::Store;
use crate::util::secrets::MASK;

/// How many releases are tried in the place of a good one that can no longer be had.
const MAX_STAND_INS: usize = 3;

/// A result with what it ran in and on.
#[derive(Clone, Debug)]
pub struct Side {
    pub result: CellResult,
    pub environment: Option<Environment>,
    pub host: Option<Host>,
}

impl Side {
    pub fn of(record: &RunRecord, result: &CellResult) -> Side {
        let (environment, host) = (record.environment_of(result), record.host_of(result));
        Side { result: result.clone(), environment: environment.cloned(), host: host.cloned() }
    }

    pub fn circumstances(&self) -> Circumstances<'_> {
        Circumstances {
            result: &self.result,
            environment: self.environment.as_ref(),
            host: self.host.as_ref(),
        }
    }

    pub fn installed(&self) -> Option<&Environment> {
        self.environment.as_ref().filter(|found| found.unresolved.is_none())
    }

    pub fn stored(store: &Store, result: &CellResult) -> Result<Side> {
        let environment = result.environment.as_deref().map(|key| store.document(key)).transpose()?;
        let host = result.host.as_deref().map(|key| store.document(key)).transpose()?;
        Ok(Side { result: result.clone(), environment: environment.flatten(), host: host.flatten() })
    }
}

/// Confirms that the matrix's `cell` has gone from `good` to `bad` by running both environments here,
/// and bisects over all that differs, down to neighbouring releases. The caller stores the search.
pub fn regression(searcher: &Searcher, cell: &[usize], good: &Side, bad: &Side) -> Result<Search> {
    let mut search = Search::starting_from(&bad.result);
    between(searcher, cell, good, bad, &mut search)?;
    super::commits::deepen(searcher, &mut search, true)?;
    findings::conclude(&mut search);
    Ok(search)
}

pub(super) fn between(
    searcher: &Searcher,
    cell: &[usize],
    good: &Side,
    bad: &Side,
    search: &mut Search,
) -> Result<()> {
    let (Some(passing), Some(failing)) = (good.installed(), bad.installed()) else {
        search.answer =
            "One side has no installed packages on record, so there are none to compare.".to_owned();
        return Ok(());
    };
    let (today, sides) = (plan::spec(searcher.matrix, cell), [passing, failing]);
    let package = |change| moved::package(searcher, &today.environment, sides, change, &mut search.notes);
    let mut axes: Vec<_> = moved::changes(&today.environment, sides).into_iter().map(package).collect();
    axes.extend(moved::surroundings(searcher, &today, [good, bad])?);
    let (cells, as_it_passed, bad_point) = moved::cells(searcher, cell, Some(sides), axes);
    let mut trials = Trials::new(searcher, cells);
    trials.seek(&bad.result);
    let good_point = nearest_that_runs(&mut trials, &as_it_passed, &bad_point)?;
    let finding = if good_point == bad_point {
        run_again(&mut trials, &bad_point)?
    } else {
        trials.retry_if_stray(&bad_point)?;
        trials.retry_if_stray(&good_point)?;
        let (space, options) = (trials.cells.space(), trials.options());
        let report = blame::bisect(&space, Some(&good_point), &bad_point, &options, &mut trials)?;
        trials.absorb(&report);
        search.candidates = report.candidates;
        report.finding
    };
    trials.add_steps(search);
    if let Finding::Found(answer) = &finding {
        return proof::add_answer(searcher, &trials, answer, search);
    }
    findings::add_finding(search, &trials, &finding, Some(&good_point), &bad_point);
    match (&finding, trials.result(&good_point)) {
        (Finding::Bad(BadEnd::Passes), _) => {
            search.suspects = elsewhere::host_suspects(good, bad);
            let answer =
                if search.suspects.is_empty() { search_answers::NOT_AGAIN } else { elsewhere::OUTSIDE };
            search.answer = answer.to_owned();
        }
        (Finding::GoodFails(signature), Some(again))
            if Some(signature) == bad.result.signature.as_ref() || good_point != as_it_passed =>
        {
            suspect_the_rest(good, &Side::stored(searcher.runner.store, again)?, search);
        }
        _ => {}
    }
    Ok(())
}

/// The good point; or, where a part of it can no longer be had, as much of it as can.
fn nearest_that_runs(trials: &mut Trials, good: &Point, bad: &Point) -> Result<Point> {
    let space = trials.cells.space();
    let mut runs = |point: &Point| {
        trials.look_at(std::slice::from_ref(point))?;
        anyhow::Ok(trials.step_outcome_at(point) != StepOutcome::Untestable)
    };
    if good == bad || runs(good)? || !runs(bad)? {
        return Ok(good.clone());
    }
    let mut nearest = bad.clone();
    let mut groups = vec![Vec::from_iter((0..bad.len()).filter(|&axis| good[axis] != bad[axis]))];
    while let Some(axes) = groups.pop() {
        let mut point = nearest.clone();
        axes.iter().for_each(|&axis| point[axis] = good[axis]);
        if runs(&point)? {
            nearest = point;
        } else if let [axis] = axes[..] {
            let inner = if space.axes[axis].ordered > 0 { good[axis].abs_diff(bad[axis]) - 1 } else { 0 };
            for _ in 0..inner.min(MAX_STAND_INS) {
                point[axis] = if good[axis] < bad[axis] { point[axis] + 1 } else { point[axis] - 1 };
                if runs(&point)? {
                    nearest = point;
                    break;
                }
            }
        } else {
            groups.extend(axes.chunks(axes.len().div_ceil(2)).map(<[usize]>::to_vec));
        }
    }
    Ok(nearest)
}

/// With nothing to change there is one cell, which is as good as it is bad.
fn run_again(trials: &mut Trials, point: &[usize]) -> Result<Finding> {
    trials.run_afresh(point)?;
    let signature = trials.result(point).and_then(|result| result.signature.clone()).unwrap_or_default();
    Ok(match trials.step_outcome_at(point) {
        StepOutcome::Pass => Finding::Bad(BadEnd::Passes),
        StepOutcome::SameFailure => Finding::GoodFails(signature),
        StepOutcome::OtherFailure => Finding::Bad(BadEnd::FailsOtherwise(signature)),
        StepOutcome::Untestable => Finding::Bad(BadEnd::Untestable),
    })
}

/// It fails `again` with all put back that could be, which leaves what still differs from the pass.
fn suspect_the_rest(good: &Side, again: &Side, search: &mut Search) {
    let (hosts, mut inside) =
        (elsewhere::host_suspects(good, again), elsewhere::inside_suspects(good, again));
    let moves = difference::between(good.circumstances(), again.circumstances());
    if moves.iter().any(|moved| moved.input == Input::Other) {
        let masked = again.result.env.iter().filter(|(_, value)| value.contains(MASK));
        inside.extend(masked.map(|(name, _)| Suspect {
            fact: name.clone(),
            good: "a masked value".to_owned(),
            bad: "perhaps another".to_owned(),
        }));
    }
    let is_outside = inside.is_empty();
    search.suspect(hosts.into_iter().chain(inside));
    search.answer = match &search.suspects[..] {
        [] => search_answers::NOTHING_RECORDED.to_owned(),
        _ if is_outside => elsewhere::OUTSIDE.to_owned(),
        suspects => search_answers::suspected(suspects),
    };
}

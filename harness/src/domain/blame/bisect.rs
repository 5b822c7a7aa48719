//! The search for what turns a good point into a bad one.

use std::collections::{BTreeMap, VecDeque};

use super::confirm::{Confirmation, confirm, test_steadiness};
use super::find_pass::any_pass;
use super::ledger::{Ledger, Searching};
use super::oracle::{BadEnd, Options, Oracle, Report};
use super::pin::{Companion, Edge, Isolator};
use super::put_back::{PutBack, other_causes, try_in_bad_point};
use super::reduce::reduce;
use super::space::{Point, Space, differing, moved};
use crate::domain::model::StepOutcome::{OtherFailure, Pass, SameFailure};
use crate::domain::names::Signature;

/// How many points are tried to see whether axes that the good point shares can also cure.
const MOST_SIDE_TRIALS: usize = 8;
/// How many passes that the answer does not explain are run again.
const MOST_SURPRISES: usize = 2;
const MANY_CULPRITS: usize = 3;
/// How many culprits that do not cure the bad point are set aside, in search of one that does.
const MOST_SET_ASIDE: usize = 6;
/// How often an answer may be refuted before the search gives up.
const MOST_ROUNDS: usize = 40;

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Found(Answer),
    /// The bad point does not show the failure.
    Bad(BadEnd),
    /// The good point that was given fails, with this signature.
    GoodFails(Signature),
    /// The good point that was given is excluded, or could not be judged.
    GoodUntestable,
    /// No good point was given, and none was found within `Options::budget`.
    NoGood,
    /// The answer rested on a stored failure of this point, which no longer happens.
    Vanished(Point),
    /// `Options::max_runs` was reached, or the results kept contradicting each other.
    Undecided,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// The good point, as given or found.
    pub good: Point,
    /// The point nearest to the good one that shows the failure.
    pub failing: Point,
    /// At least one, in the order of the axes.
    pub culprits: Vec<Edge>,
    /// Show these beside the culprits: with any, the culprits may not be all.
    pub companions: Vec<Companion>,
    /// False if a confirming run was untestable or ended in another failure, or confidence fell short.
    pub confirmed: bool,
    /// Stated only for a flaky failure: one minus the chance that luck would give such passes.
    pub confidence: Option<f64>,
}

/// Finds the fewest axes that turn `good` into a point that fails as `bad` does, and on each the
/// neighbouring good and bad values. `good` may be older or newer than `bad`.
///
/// With no `good` it finds one, and then also tries whether other axes take the failure away.
pub fn bisect(
    space: &Space,
    good: Option<&[usize]>,
    bad: &[usize],
    options: &Options,
    oracle: &mut dyn Oracle,
) -> anyhow::Result<Report<Finding>> {
    let mut ledger = Ledger::new(space, options, oracle);
    let finding = search(&mut ledger, good, bad);
    let candidates = match good {
        Some(good) if space.allows(good) && space.allows(bad) => space.size_between(good, bad),
        _ => space.size(),
    };
    ledger.report(finding, Finding::Undecided, candidates)
}

fn search(ledger: &mut Ledger, given: Option<&[usize]>, bad: &[usize]) -> Searching<Finding> {
    if let Some(good) = given.filter(|_| ledger.width() > 1) {
        ledger.judge_all(&[bad.to_vec(), good.to_vec()])?;
    }
    if let Some(end) = ledger.check_bad(bad)? {
        return Ok(Finding::Bad(end));
    }
    // The bad point, less each culprit that did not cure it.
    let (mut left, mut earlier) = (bad.to_vec(), Vec::new());
    let mut nearer: Option<Point> = None;
    for _ in 0..MOST_ROUNDS {
        let good = match (nearer.take().filter(|pass| ledger.seen(pass) == Some(Pass)), given) {
            (Some(pass), _) => pass,
            (_, Some(good)) => match ledger.judge(good)? {
                Pass => good.to_vec(),
                _ => {
                    return Ok(ledger
                        .failure(good)
                        .cloned()
                        .map_or(Finding::GoodUntestable, Finding::GoodFails));
                }
            },
            (_, None) => match any_pass(ledger, &left, ledger.options.budget)? {
                Some(good) => good,
                None => return Ok(Finding::NoGood),
            },
        };
        match round(ledger, good, &left, given.is_none())? {
            Round::Refuted => {}
            Round::Overtaken(pass) => nearer = Some(pass),
            Round::Vanished(point) if point == bad => return Ok(Finding::Bad(BadEnd::Passes)),
            Round::Vanished(point) => return Ok(Finding::Vanished(point)),
            Round::Answered { answer, still_fails: Some(point) } if earlier.len() < MOST_SET_ASIDE => {
                earlier.extend(answer.culprits);
                left = point;
            }
            Round::Answered { mut answer, still_fails } => {
                answer.confirmed &= still_fails.is_none();
                answer.good = given.map_or(answer.good, <[usize]>::to_vec);
                answer.companions.extend(other_causes(ledger, bad, &earlier, &answer.culprits)?);
                return Ok(Finding::Found(answer));
            }
        }
    }
    Ok(Finding::Undecided)
}

enum Round {
    /// `still_fails` is the bad point with a culprit put back, where that is no cure.
    Answered {
        answer: Answer,
        still_fails: Option<Point>,
    },
    /// A pass that the answer rested on has since failed.
    Refuted,
    /// This point passes with every culprit in place, so what breaks the bad point lies beyond it.
    Overtaken(Point),
    Vanished(Point),
}

/// One attempt at an answer.
fn round(ledger: &mut Ledger, good: Point, bad: &[usize], look_aside: bool) -> Searching<Round> {
    let failing = reduce(ledger, &good, bad)?;
    let mut isolator = Isolator { ledger, bad, toward: good.clone(), failing, earlier: BTreeMap::new() };
    let (mut culprits, mut companions) = isolator.pin_all()?;
    if culprits.is_empty() {
        return Ok(Round::Refuted);
    }
    let before = (isolator.failing.clone(), isolator.toward.clone());
    if look_aside && find_other_cures(&mut isolator)? {
        match isolator.pin_all()? {
            // Following the other cures led to a failure that none of them cures.
            (none, _) if none.is_empty() => (isolator.failing, isolator.toward) = before,
            wider => (culprits, companions) = wider,
        }
    }
    // A pass with every culprit in place may have been luck, and then so may the others.
    let surprises: Vec<Point> = isolator.surprises().take(MOST_SURPRISES).cloned().collect();
    if !isolator.ledger.is_flaky() {
        isolator.ledger.run(&surprises)?;
    }
    let failing = isolator.failing.clone();
    let mut fails: Vec<Point> =
        culprits.iter().map(|edge| edge.fails.clone()).chain([failing.clone()]).collect();
    let mut passes: Vec<Point> = culprits.iter().map(|edge| edge.passes.clone()).collect();
    for points in [&mut fails, &mut passes] {
        points.sort();
        points.dedup();
    }
    // A pass that was run to check what another had implied has been confirmed already.
    let is_confirmed = |edge: &Edge| {
        edge.passes != good
            && edge.together_with.is_empty()
            && isolator.ledger.count_fresh(&edge.passes, Pass) > 0
            && isolator
                .passes_owed_to(edge.axis)
                .any(|pass| *pass != edge.passes && pass[edge.axis] == edge.good)
    };
    let mut unconfirmed: Vec<Point> =
        culprits.iter().filter(|edge| !is_confirmed(edge)).map(|edge| edge.passes.clone()).collect();
    let is_lone = culprits.len() + companions.len() == 1;
    let still_fails =
        match (try_in_bad_point(ledger, bad, &culprits, is_lone, &mut unconfirmed)?, surprises.first()) {
            (PutBack::StillFails(point), _) => Some(point),
            (PutBack::Unknown, Some(pass)) if !ledger.is_flaky() && *pass != good => {
                return Ok(Round::Overtaken(pass.clone()));
            }
            _ => None,
        };
    let mut rerun: Vec<Point> = fails.iter().cloned().chain(unconfirmed).collect();
    // A stored failure was picked because it showed, so it is no sign of steadiness, and one more is
    // needed. The run comes from a pass that this search has seen itself, whose repeat tells less.
    let was_picked = ledger.trials(bad).first().is_some_and(|trial| trial.reused);
    let seen_pass = rerun.iter().position(|point| was_picked && ledger.count_fresh(point, Pass) > 0);
    let spared = seen_pass.filter(|_| ledger.repeat() == 1 && !ledger.is_flaky()).map(|at| rerun.remove(at));
    // Many culprits are what a flaky failure looks like, so then the run is made with none to spare.
    let needs_one_more = spared.is_some() || (was_picked && culprits.len() >= MANY_CULPRITS);
    test_steadiness(ledger, &failing, &rerun, usize::from(needs_one_more))?;
    Ok(match confirm(ledger, &fails, &passes, &rerun)? {
        Confirmation::Stands { confirmed, confidence } => {
            let answer = Answer { good, failing, culprits, companions, confirmed, confidence };
            Round::Answered { answer, still_fails }
        }
        Confirmation::Refuted => Round::Refuted,
        Confirmation::Vanished(point) => Round::Vanished(point),
    })
}

/// Changes the axes not yet blamed, many at a time, and points `toward` at each value that cures.
fn find_other_cures(isolator: &mut Isolator) -> Searching<bool> {
    let space = isolator.ledger.space;
    let (failing, mut trials, mut found) = (isolator.failing.clone(), 0, false);
    for rank in 0..3 {
        let untried = |axis: usize| {
            let known = |value| space.axes[axis].is_on_path(failing[axis], isolator.bad[axis], value);
            // The ends of an ordered axis stand for the values between them.
            let inner = |value| 0 < value && value + 1 < space.axes[axis].ordered;
            let values = space.axes[axis].alternatives(failing[axis]);
            let value = values.filter(|&value| !known(value) && !inner(value)).nth(rank);
            value.filter(|_| isolator.toward[axis] == failing[axis]).unwrap_or(failing[axis])
        };
        let far: Point = (0..failing.len()).map(untried).collect();
        let mut groups = VecDeque::from([differing(&far, &failing)]);
        while let Some(axes) = groups.pop_front().filter(|axes| !axes.is_empty() && trials < MOST_SIDE_TRIALS)
        {
            let point = moved(&failing, &axes, &far);
            trials += usize::from(space.allows(&point));
            let outcome = isolator.ledger.judge(&point)?;
            let (left, right) = axes.split_at(axes.len() / 2);
            match (outcome, &axes[..]) {
                (Pass, &[axis]) => {
                    isolator.toward[axis] = far[axis];
                    found = true;
                }
                (SameFailure, _) | (_, [_]) => {}
                (Pass | OtherFailure, _) => {
                    [right, left].iter().for_each(|half| groups.push_front(half.to_vec()))
                }
                _ => groups.extend([left.to_vec(), right.to_vec()]),
            }
        }
    }
    Ok(found)
}

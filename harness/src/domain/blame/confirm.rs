//! Runs both sides of an answer again and, for a flaky failure, says how sure the answer is.
//!
//! A failure is a fact, so an answer can be wrong only by a pass that was luck. Those passes are
//! repeated until so long a streak of luck is unlikely, at the failure rate that was seen.

use super::ledger::{Ledger, Searching};
use super::oracle::RUNS_TO_SHOW;
use super::space::Point;
use crate::domain::model::StepOutcome::{Pass, SameFailure};

/// How often the failure must show again, without once hiding, to count as steady.
const STEADY_REPEATS: usize = 3;
/// How many sightings the rate of a flaky failure is estimated from, at least.
const RATE_SAMPLE: usize = 8;
/// The most runs of one point in pursuit of confidence.
const MOST_REPEATS: usize = 80;

pub enum Confirmation {
    /// `confirmed` is false if a rerun was untestable or ended in another failure, or if a flaky failure
    /// was too rare for the confidence to be reached.
    Stands { confirmed: bool, confidence: Option<f64> },
    /// A point that had passed has now failed. The ledger knows, so search again.
    Refuted,
    /// This stored failure no longer happens.
    Vanished(Point),
}

/// A flaky failure can show at its first runs by luck, and then every pass is trusted wrongly. Only
/// more runs of a failing point can tell. `rerun` is what `confirm` is about to run, and `spare` is
/// how many runs were saved on it.
pub fn test_steadiness(ledger: &mut Ledger, failing: &Point, rerun: &[Point], spare: usize) -> Searching<()> {
    let planned =
        ledger.repeat() * rerun.iter().filter(|point| ledger.seen(point) == Some(SameFailure)).count();
    for _ in planned.max(1)..STEADY_REPEATS + spare {
        if !ledger.is_flaky() {
            ledger.run(std::slice::from_ref(failing))?;
        }
    }
    Ok(())
}

/// `rerun` lists the points to run again in any case; the rest run only if the failure is flaky.
pub fn confirm(
    ledger: &mut Ledger,
    fails: &[Point],
    passes: &[Point],
    rerun: &[Point],
) -> Searching<Confirmation> {
    let as_expected = |ledger: &Ledger, point: &Point| {
        ledger.count_fresh(point, if fails.contains(point) { SameFailure } else { Pass })
    };
    let is_refuted = |ledger: &Ledger| passes.iter().any(|point| ledger.failure(point).is_some());
    let before: Vec<usize> = rerun.iter().map(|point| as_expected(ledger, point)).collect();
    for _ in 0..ledger.repeat() {
        ledger.run(rerun)?;
        if is_refuted(ledger) {
            return Ok(Confirmation::Refuted);
        }
    }
    let mut confidence = None;
    if ledger.is_flaky() {
        for point in fails {
            for run in 0..MOST_REPEATS {
                let has_shown = ledger.count_fresh(point, SameFailure) > 0;
                let is_enough =
                    if has_shown { rate_sample(ledger).0 >= RATE_SAMPLE } else { run >= RUNS_TO_SHOW };
                if is_enough {
                    break;
                }
                ledger.run(std::slice::from_ref(point))?;
            }
            if ledger.count_fresh(point, SameFailure) == 0 {
                return Ok(Confirmation::Vanished(point.clone()));
            }
        }
        let allowed = (1.0 - ledger.options.confidence) / passes.len() as f64;
        for _ in 0..MOST_REPEATS {
            let doubtful: Vec<Point> =
                passes.iter().filter(|at| doubt(ledger, at) > allowed).cloned().collect();
            if doubtful.is_empty() {
                break;
            }
            ledger.run(&doubtful)?;
            if is_refuted(ledger) {
                ledger.distrust_passes();
                return Ok(Confirmation::Refuted);
            }
        }
        confidence = Some((1.0 - passes.iter().map(|point| doubt(ledger, point)).sum::<f64>()).max(0.0));
    }
    let is_sure = confidence.is_none_or(|reached| reached >= ledger.options.confidence);
    let confirmed = is_sure
        && rerun.iter().zip(before).all(|(point, before)| {
            let now = as_expected(ledger, point);
            now > before || (now > 0 && ledger.is_flaky() && fails.contains(point))
        });
    Ok(Confirmation::Stands { confirmed, confidence })
}

/// How often the failure showed and hid at points already known to have it. The runs up to the
/// first sighting are left out: points that hid it throughout are missing, which would bias them.
fn rate_sample(ledger: &Ledger) -> (usize, usize) {
    let (mut shown, mut hidden) = (0, 0);
    for point in ledger.points_seen(SameFailure) {
        let outcomes = ledger.trials(point).iter().map(|trial| ledger.classify(trial));
        for outcome in outcomes.skip_while(|&outcome| outcome != SameFailure).skip(1) {
            shown += usize::from(outcome == SameFailure);
            hidden += usize::from(outcome == Pass);
        }
    }
    (shown, hidden)
}

/// The chance that a point with the failure would pass as often as this one has, averaged over
/// the failure rates that fit the sample (Laplace's rule of succession).
fn doubt(ledger: &Ledger, point: &[usize]) -> f64 {
    let (shown, hidden) = rate_sample(ledger);
    let streak = 0..ledger.count(point, Pass);
    streak.map(|run| (hidden + run + 1) as f64 / (shown + hidden + run + 2) as f64).product()
}

//! Tries an answer in the bad point itself.
//!
//! An answer is found near the good point, where a fault that the bad point does not have may give the
//! same signature. Only the bad point with the culprit put back can tell the two apart.

use super::ledger::{Ledger, Searching};
use super::pin::{Companion, Edge};
use super::space::{Point, differing, moved};
use crate::domain::model::StepOutcome::{Pass, SameFailure};

fn put_back(bad: &[usize], edge: &Edge) -> Point {
    moved(bad, &differing(&edge.fails, &edge.passes), &edge.passes)
}

pub enum PutBack {
    /// Nothing that was seen speaks against the culprits.
    Cures,
    /// The bad point with a culprit put back, which still shows the failure.
    StillFails(Point),
    /// That point could not be judged.
    Unknown,
}

/// A run made here takes the place of the repeat of that culprit's pass, which then leaves `repeats`.
/// Only an answer of one axis, which `is_lone`, may cost a run beyond those.
pub fn try_in_bad_point(
    ledger: &mut Ledger,
    bad: &[usize],
    culprits: &[Edge],
    is_lone: bool,
    repeats: &mut Vec<Point>,
) -> Searching<PutBack> {
    let mut found = PutBack::Cures;
    for edge in culprits {
        let point = put_back(bad, edge);
        let is_known = ledger.seen(&point).is_some();
        if point == edge.passes || !(is_known || is_lone || repeats.contains(&edge.passes)) {
            continue;
        }
        match ledger.judge(&point)? {
            SameFailure => return Ok(PutBack::StillFails(point)),
            Pass => {}
            _ => found = PutBack::Unknown,
        }
        let has_passed_here = [&point, &edge.passes].iter().any(|pass| ledger.count_fresh(pass, Pass) > 0);
        if !is_known && has_passed_here && !ledger.trials(&point).iter().all(|trial| trial.reused) {
            repeats.retain(|pass| *pass != edge.passes);
        }
    }
    Ok(found)
}

/// The `earlier` culprits did not cure `bad`. They cause the failure too, unless the `last` ones alone cure it.
pub fn other_causes(
    ledger: &mut Ledger,
    bad: &[usize],
    earlier: &[Edge],
    last: &[Edge],
) -> Searching<Vec<Companion>> {
    let Some(cure) = last.first().filter(|_| !earlier.is_empty()) else { return Ok(Vec::new()) };
    if ledger.judge(&put_back(bad, cure))? != SameFailure {
        return Ok(Vec::new());
    }
    let others = earlier.iter().filter(|edge| last.iter().all(|last| last.axis != edge.axis));
    let companion =
        |edge: &Edge| Companion { axis: edge.axis, good: edge.good, bad: edge.bad, otherwise: SameFailure };
    Ok(others.map(companion).collect())
}

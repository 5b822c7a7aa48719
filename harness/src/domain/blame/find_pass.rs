//! Looks for a point that passes.

use std::collections::BTreeSet;

use super::ledger::{Ledger, Searching};
use super::space::{Point, Space, with};
use crate::domain::model::StepOutcome::Pass;
use crate::util::random::Random;

/// How many values of each axis are tried alone, and how many points are drawn at random.
const VALUES_ALONE: usize = 24;
const DRAWS: usize = 2_000;

/// A pass, stored or new. No new point is run once `Ledger::tried` has reached `limit`.
pub fn any_pass(ledger: &mut Ledger, bad: &[usize], limit: usize) -> Searching<Option<Point>> {
    let stored = stored_passes(ledger, bad);
    if let Some(pass) = first_pass(ledger, stored, limit)? {
        return Ok(Some(pass));
    }
    let space = ledger.space;
    // A fault needs all its conditions, so the point that differs most is likeliest to escape it.
    let far = (0..2).map(|rank| {
        let values = space.axes.iter().zip(bad);
        values.map(|(axis, &value)| axis.alternatives(value).take(rank + 1).last().unwrap_or(value)).collect()
    });
    let mut random = Random(0);
    let mut drawn = (0..DRAWS).map(|_| space.axes.iter().map(|axis| random.below(axis.values)).collect());
    // Far points may all meet some other fault, so near ones take turns with them.
    let mut near = single_changes(space, bad, VALUES_ALONE).into_iter();
    let mixed = std::iter::from_fn(|| {
        let turn: Vec<Point> = near.by_ref().take(2).chain(drawn.next()).collect();
        (!turn.is_empty()).then_some(turn)
    });
    let points = far.chain(mixed.flatten()).map(|point: Point| space.shift(&point, &[], bad, &[]));
    first_pass(ledger, points, limit)
}

/// The points that have passed and never failed, nearest first.
pub fn stored_passes(ledger: &Ledger, bad: &[usize]) -> Vec<Point> {
    let passed = |point: &&Point| ledger.count(point, Pass) > 0 && ledger.failure(point).is_none();
    let mut passes: Vec<Point> = ledger.points().filter(passed).cloned().collect();
    passes.sort_by_cached_key(|point| ledger.space.distance(bad, point));
    passes
}

/// The points that differ from `base` on one axis: each axis's likeliest value, then its next.
pub fn single_changes(space: &Space, base: &[usize], ranks: usize) -> Vec<Point> {
    let change =
        |rank, axis: usize| Some(with(base, axis, space.axes[axis].alternatives(base[axis]).nth(rank)?));
    (0..ranks).flat_map(|rank| (0..base.len()).filter_map(move |axis| change(rank, axis))).collect()
}

/// The first of `points` that passes. Past `limit`, only those with a result are considered.
pub fn first_pass(
    ledger: &mut Ledger,
    points: impl IntoIterator<Item = Point>,
    limit: usize,
) -> Searching<Option<Point>> {
    let mut offered = BTreeSet::new();
    let mut points = points.into_iter().filter(|point| offered.insert(point.clone()));
    loop {
        let (mut batch, mut new) = (Vec::new(), 0);
        for point in points.by_ref() {
            let is_new = ledger.trials(&point).is_empty();
            if !ledger.space.allows(&point) || (is_new && ledger.tried() + new >= limit) {
                continue;
            }
            new += usize::from(is_new);
            let has_passed = ledger.count(&point, Pass) > 0;
            batch.push(point);
            if has_passed || new == ledger.width() {
                break;
            }
        }
        if batch.is_empty() {
            return Ok(None);
        }
        ledger.judge_all(&batch)?;
        if let Some(pass) = batch.into_iter().find(|point| ledger.seen(point) == Some(Pass)) {
            return Ok(Some(pass));
        }
    }
}

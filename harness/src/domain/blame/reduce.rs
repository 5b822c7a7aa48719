//! Finds few axes that turn the good point into one with the sought failure.
//!
//! A pass shows that a culprit is among the axes on which it differs from the failing point. The
//! smallest such set is halved until one axis is left. That is a guide, not proof: `pin` tests
//! each axis that remains.

use super::ledger::{Ledger, Searching};
use super::space::{Point, differing};
use crate::domain::model::StepOutcome::{Pass, SameFailure};

/// A failing point between `good` and `bad` that differs from `good` on few axes.
pub fn reduce(ledger: &mut Ledger, good: &[usize], bad: &[usize]) -> Searching<Point> {
    let mut reducer = Reducer { ledger, good, bad, failing: bad.to_vec(), kept: Vec::new(), blocked: false };
    let mut kept_before = 0;
    loop {
        reducer.move_closer();
        let mut open = differing(&reducer.failing, good);
        open.retain(|axis| !reducer.kept.contains(axis));
        if open.is_empty() {
            return Ok(reducer.failing);
        }
        match reducer.suspects() {
            Some(suspects) => reducer.halve(suspects)?,
            // Where culprits have been dense, a part will likely show that there are more.
            None if reducer.kept.len() > kept_before && open.len() > 2 * reducer.stride() => {
                kept_before = reducer.kept.len();
                reducer.learns_from(&[&open[..reducer.stride()]])?;
            }
            // The axes kept so far explain every pass, so they may be all that it takes.
            None if reducer.learns_from(&[&open])? => {}
            None if !reducer.blocked => reducer.blocked = true,
            None => reducer.halve(open)?,
        }
    }
}

struct Reducer<'r, 'a> {
    ledger: &'r mut Ledger<'a>,
    good: &'r [usize],
    bad: &'r [usize],
    failing: Point,
    /// Axes that seem to be needed.
    kept: Vec<usize>,
    /// The axes kept are not enough, yet gave no pass: some other is needed to get past an obstacle.
    blocked: bool,
}

impl Reducer<'_, '_> {
    /// Moves to the known failure that is nearest to the good point; false if it is there already.
    fn move_closer(&mut self) -> bool {
        let space = self.ledger.space;
        let closer = self
            .ledger
            .points_seen(SameFailure)
            .filter(|point| **point != self.failing && space.is_between(self.good, &self.failing, point))
            .min_by_key(|point| space.distance(self.good, point));
        let Some(closer) = closer else { return false };
        self.failing = closer.clone();
        self.kept.retain(|&axis| closer[axis] != self.good[axis]);
        true
    }

    /// The smallest set of axes that must hold a needed one and holds none of those kept.
    fn suspects(&self) -> Option<Vec<usize>> {
        let space = self.ledger.space;
        let changed = differing(&self.failing, self.good);
        let escapes = |pass: &Point| -> Vec<usize> {
            let escapes =
                |&axis: &usize| !space.axes[axis].is_on_path(self.failing[axis], self.bad[axis], pass[axis]);
            changed.iter().copied().filter(escapes).collect()
        };
        self.ledger
            .points()
            .filter(|point| match self.ledger.seen(point) {
                Some(Pass) => true,
                Some(SameFailure) | None => false,
                Some(_) => self.blocked,
            })
            .filter(|pass| space.is_between(self.good, self.bad, pass))
            .map(escapes)
            .filter(|axes| !axes.is_empty() && !axes.iter().any(|axis| self.kept.contains(axis)))
            .min_by_key(Vec::len)
    }

    fn reverted(&self, axes: &[usize]) -> Point {
        self.ledger.space.shift(&self.failing, axes, self.good, &self.kept)
    }

    /// Tries each set of axes at its good values; true if that narrowed anything.
    fn learns_from(&mut self, sets: &[&[usize]]) -> Searching<bool> {
        let size = |suspects: Option<Vec<usize>>| suspects.map_or(usize::MAX, |axes| axes.len());
        let before = size(self.suspects());
        let points: Vec<Point> = sets.iter().map(|axes| self.reverted(axes)).collect();
        self.ledger.judge_all(&points)?;
        Ok(self.move_closer() || size(self.suspects()) < before)
    }

    /// How many axes have about even odds of holding a culprit, going by those settled so far.
    /// With several culprits a half nearly always holds one, so a smaller part tells more.
    fn stride(&self) -> usize {
        let cleared = differing(self.good, self.bad).len() - differing(self.good, &self.failing).len();
        let prior = differing(self.good, self.bad).len() / 3;
        ((cleared + self.kept.len() + prior) * 7 / (10 * (self.kept.len() + 1))).max(1)
    }

    /// Learns something about `axes`, or else keeps one of them.
    fn halve(&mut self, mut axes: Vec<usize>) -> Searching<()> {
        while axes.len() > 1 {
            let cut = (axes.len() / 2).min(self.stride());
            let is_cheap = |part: &[usize]| self.ledger.is_cheap(&self.reverted(part));
            if !is_cheap(&axes[..cut]) && is_cheap(&axes[axes.len() - cut..]) {
                axes.reverse();
            }
            let parts = (self.ledger.width() + 1).min(axes.len());
            let first: Vec<&[usize]> = match parts {
                2 => vec![&axes[..cut]],
                _ => (1..parts).map(|part| &axes[..axes.len() * part / parts]).collect(),
            };
            // Where another failure or a hole is in the way, the other side may be clear.
            if self.learns_from(&first)? || self.learns_from(&[&axes[cut..]])? {
                return Ok(());
            }
            axes.truncate(cut);
        }
        self.kept.extend(axes);
        self.blocked = false;
        Ok(())
    }
}

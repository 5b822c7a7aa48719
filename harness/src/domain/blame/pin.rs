//! Proves each remaining axis to matter, by a failing and a passing point that differ only on it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::binary_search::boundary;
use super::ledger::{Ledger, Searching};
use super::space::{Point, Space, differing, moved, with};
use crate::domain::model::StepOutcome::{self, OtherFailure, Pass, SameFailure};

/// How many other settings of the innocent axes are tried, to see round a hidden boundary.
const MOST_DETOURS: usize = 3;
/// How many runs that tell nothing are spent on axes that will not move alone.
const MOST_BLIND_RUNS: usize = 6;
/// The most points between two that are listed, to search axes that move together.
const MOST_LISTED: f64 = 20_000.0;

/// A culprit: an axis, and the values between which the failure comes or goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub axis: usize,
    pub good: usize,
    pub bad: usize,
    /// The values between the two, none of which could be judged. With any, the edge is a range.
    pub untested: Vec<usize>,
    /// The axes that it could only be moved with. At least one of them all is to blame.
    pub together_with: Vec<usize>,
    /// The evidence: two points that differ only on this axis and those that it moves with.
    pub fails: Point,
    pub passes: Point,
}

impl Edge {
    fn between(space: &Space, fails: &[usize], passes: &[usize]) -> Vec<Edge> {
        let axes = differing(fails, passes);
        let edge = |&axis: &usize| {
            let path = space.axes[axis].path(fails[axis], passes[axis]);
            let mut untested = path[1..path.len() - 1].to_vec();
            untested.sort_unstable();
            Edge {
                axis,
                good: passes[axis],
                bad: fails[axis],
                untested,
                together_with: axes.iter().copied().filter(|&other| other != axis).collect(),
                fails: fails.to_vec(),
                passes: passes.to_vec(),
            }
        };
        axes.iter().map(edge).collect()
    }
}

/// An axis that had to change for the failure to be seen, but is neither blamed nor cleared; or one that
/// causes the same failure by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Companion {
    pub axis: usize,
    pub good: usize,
    pub bad: usize,
    /// What its good value gives: another failure, a point that is excluded or untestable, or for a second
    /// cause the same failure.
    pub otherwise: StepOutcome,
}

pub struct Isolator<'r, 'a> {
    pub ledger: &'r mut Ledger<'a>,
    pub bad: &'r [usize],
    /// On each axis, the value that may take the failure away.
    pub toward: Point,
    /// Shows the sought failure, and only ever moves nearer to `toward`.
    pub failing: Point,
    /// The edges found before `failing` last moved.
    pub earlier: BTreeMap<usize, Edge>,
}

impl Isolator<'_, '_> {
    pub fn pin_all(&mut self) -> Searching<(Vec<Edge>, Vec<Companion>)> {
        'moved: loop {
            let start = self.failing.clone();
            let mut axes = differing(&start, &self.toward);
            // Doubtful axes may drop out, and long ones move the point: both would waste later runs.
            axes.sort_by_cached_key(|&axis| (self.is_implied(axis), Reverse(self.path(axis).len())));
            let mut found = Vec::new();
            for axis in axes {
                found.push((axis, self.pin(axis)?));
                if self.failing != start {
                    continue 'moved;
                }
            }
            let (mut edges, mut stuck) = (Vec::new(), Vec::new());
            for (axis, edge) in found {
                match self.step_round(axis, edge)? {
                    Some(edge) => edges.push(edge),
                    None => stuck.push(axis),
                }
            }
            while let Some(passes) = self.move_together(&stuck)? {
                stuck.retain(|&axis| passes[axis] == self.failing[axis]);
                edges.extend(Edge::between(self.ledger.space, &self.failing, &passes));
                if self.failing != start {
                    break;
                }
            }
            if self.failing == start {
                edges.sort_by_key(|edge| edge.axis);
                stuck.sort_unstable();
                return Ok((edges, stuck.into_iter().map(|axis| self.companion(axis)).collect()));
            }
        }
    }

    fn companion(&self, axis: usize) -> Companion {
        let otherwise = self.ledger.seen(&self.reverted(&[axis])).unwrap_or(StepOutcome::Untestable);
        Companion { axis, good: self.toward[axis], bad: self.failing[axis], otherwise }
    }

    fn path(&self, axis: usize) -> Vec<usize> {
        self.ledger.space.axes[axis].path(self.failing[axis], self.toward[axis])
    }

    fn reverted(&self, axes: &[usize]) -> Point {
        moved(&self.failing, axes, &self.toward)
    }

    /// The passes that have every changed axis but this one as bad as in the failing point.
    pub fn passes_owed_to(&self, axis: usize) -> impl Iterator<Item = &Point> {
        self.owed_to(axis, Pass)
    }

    fn owed_to(&self, axis: usize, outcome: StepOutcome) -> impl Iterator<Item = &Point> {
        let mut others = differing(&self.failing, &self.toward);
        others.retain(|&other| other != axis);
        let axes = &self.ledger.space.axes;
        self.ledger.points_seen(outcome).filter(move |point| {
            others.iter().all(|&at| axes[at].is_on_path(self.failing[at], self.bad[at], point[at]))
        })
    }

    /// The passes that lie between the failing point and the bad one.
    pub fn surprises(&self) -> impl Iterator<Item = &Point> {
        self.ledger
            .points_seen(Pass)
            .filter(|pass| self.ledger.space.is_between(&self.failing, self.bad, pass))
    }

    fn is_implied(&self, axis: usize) -> bool {
        let path = self.path(axis);
        self.passes_owed_to(axis).any(|pass| path[1..].contains(&pass[axis]))
    }

    fn edge(&self, base: &[usize], axis: usize, bad: usize, good: usize) -> Option<Edge> {
        Edge::between(self.ledger.space, &with(base, axis, bad), &with(base, axis, good)).pop()
    }

    /// Moves the failing point along one axis as far as it still fails, and returns the edge there.
    fn pin(&mut self, axis: usize) -> Searching<Option<Edge>> {
        let earlier = self.earlier.remove(&axis).filter(|edge| edge.bad == self.failing[axis]);
        if let Some(earlier) = earlier {
            let edge = match self.ledger.judge(&with(&self.failing, axis, earlier.good))? {
                SameFailure => None,
                Pass => self.edge(&self.failing, axis, earlier.bad, earlier.good),
                _ => Some(earlier),
            };
            if let Some(edge) = edge {
                self.earlier.insert(axis, edge.clone());
                return Ok(Some(edge));
            }
        }
        if !self.is_implied(axis) {
            self.ledger.judge(&self.reverted(&[axis]))?;
        }
        let path = self.path(axis);
        let found = boundary(self.ledger, &self.failing, axis, &path)?;
        self.failing[axis] = found.bad.unwrap_or(path[0]);
        let edge = found.good.and_then(|good| self.edge(&self.failing, axis, self.failing[axis], good));
        self.earlier.extend(edge.clone().map(|edge| (axis, edge)));
        Ok(edge)
    }

    /// Looks at a hidden boundary again, with axes that do not matter set as in the bad point.
    fn step_round(&mut self, axis: usize, edge: Option<Edge>) -> Searching<Option<Edge>> {
        let mut innocent = differing(&self.failing, self.bad);
        innocent.retain(|&other| self.failing[other] == self.toward[other]);
        let (left, right) = innocent.split_at(innocent.len() / 2);
        // The likeliest detour is one on which this axis has been seen to pass.
        let mut proven = Vec::new();
        if let Some(pass) =
            self.passes_owed_to(axis).find(|pass| edge.is_none() && pass[axis] == self.toward[axis])
        {
            proven.extend(innocent.iter().filter(|&&other| pass[other] == self.bad[other]));
        } else if edge.is_none() && self.owed_to(axis, OtherFailure).count() > MOST_DETOURS {
            return Ok(None);
        }
        let mut detours = vec![&proven[..], &innocent, left, right];
        detours.retain(|axes| !axes.is_empty());
        // A range is already an answer, so it is worth less effort than none.
        for detour in detours.into_iter().take(if edge.is_some() { 1 } else { MOST_DETOURS }) {
            let (path, hidden) = match &edge {
                Some(edge) if edge.untested.is_empty() => break,
                Some(edge) => {
                    let path = self.ledger.space.axes[axis].path(edge.bad, edge.good);
                    (path, edge.untested[edge.untested.len() / 2])
                }
                None => (self.path(axis), self.toward[axis]),
            };
            let base = moved(&self.failing, detour, self.bad);
            if !matches!(self.ledger.judge(&with(&base, axis, hidden))?, Pass | SameFailure) {
                continue;
            }
            let found = boundary(self.ledger, &base, axis, &path)?;
            match (found.bad, found.good) {
                (Some(bad), Some(good)) => return Ok(self.edge(&base, axis, bad, good)),
                (Some(bad), None) if bad == self.toward[axis] => break,
                _ => {}
            }
        }
        Ok(edge)
    }

    /// Moves axes that will not move alone. Returns a pass that differs from the failing point only
    /// on some of them, unless there is none or the failing point got rid of them.
    fn move_together(&mut self, stuck: &[usize]) -> Searching<Option<Point>> {
        if stuck.len() < 2 {
            return Ok(None);
        }
        let space = self.ledger.space;
        let mut free = differing(&self.failing, &self.toward);
        free.retain(|axis| !stuck.contains(axis));
        let demanded = stuck.iter().map(|&axis| space.shift(&self.failing, &[axis], &self.toward, &free));
        let pairs = (0..stuck.len()).flat_map(|a| (0..a).map(move |b| [stuck[a], stuck[b]]));
        let mut points: Vec<Point> = demanded.chain(pairs.map(|pair| self.reverted(&pair))).collect();
        points.retain(|point| {
            let axes = differing(point, &self.failing);
            axes.len() > 1 && axes.iter().all(|axis| stuck.contains(axis)) && space.allows(point)
        });
        points.truncate(stuck.len() + MOST_BLIND_RUNS);
        points.push(self.reverted(stuck));
        for point in points {
            match self.ledger.judge(&point)? {
                Pass => return self.close_in(point).map(Some),
                SameFailure => {
                    self.failing = point;
                    break;
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Brings the failing point and a pass together on several ordered axes at once.
    fn close_in(&mut self, mut passes: Point) -> Searching<Point> {
        let space = self.ledger.space;
        let mut blind = 0;
        while blind < MOST_BLIND_RUNS && space.size_between(&self.failing, &passes) <= MOST_LISTED {
            let mut points = vec![self.failing.clone()];
            for axis in differing(&self.failing, &passes) {
                let path = space.axes[axis].path(self.failing[axis], passes[axis]);
                points =
                    points.iter().flat_map(|at| path.iter().map(|&value| with(at, axis, value))).collect();
            }
            points.retain(|point| *point != self.failing && *point != passes);
            let off_centre = |point: &Point| -> usize {
                let steps = |end: &[usize], axis: usize| space.axes[axis].steps(end[axis], point[axis]);
                (0..point.len()).map(|axis| steps(&self.failing, axis).abs_diff(steps(&passes, axis))).sum()
            };
            let next = points
                .into_iter()
                .filter(|point| matches!(self.ledger.seen(point), None | Some(Pass | SameFailure)))
                .min_by_key(|point| (self.ledger.seen(point).is_none(), off_centre(point)));
            let Some(next) = next else { break };
            match self.ledger.judge(&next)? {
                Pass => passes = next,
                SameFailure => self.failing = next,
                _ => blind += 1,
            }
        }
        Ok(passes)
    }
}

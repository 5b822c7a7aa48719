//! Binary search along one axis, which tries a neighbour of a value that cannot be judged.

use std::cmp::Reverse;

use super::ledger::{Ledger, Searching};
use super::space::{Point, with};
use crate::domain::model::StepOutcome::{Pass, SameFailure};

/// After this many values in a stretch have told nothing, the rest of it is taken to be alike.
const MOST_BLIND_RUNS: usize = 8;

pub struct Boundary {
    /// The value with the sought failure that is farthest along the path, if any has it.
    pub bad: Option<usize>,
    /// The first value beyond it that passes, if any does.
    pub good: Option<usize>,
}

/// Searches the values in `path`, with the other axes as in `base`. The first is presumed to fail
/// and the last to pass; they are run only if the boundary turns out to lie next to them.
pub fn boundary(ledger: &mut Ledger, base: &[usize], axis: usize, path: &[usize]) -> Searching<Boundary> {
    let points: Vec<Point> = path.iter().map(|&value| with(base, axis, value)).collect();
    loop {
        let seen: Vec<_> = points.iter().map(|point| ledger.seen(point)).collect();
        let bad = seen.iter().rposition(|&seen| seen == Some(SameFailure));
        let low = bad.unwrap_or(0);
        let good = (low..path.len()).find(|&at| seen[at] == Some(Pass));
        let high = good.unwrap_or(path.len() - 1);

        let marks: Vec<usize> =
            (low..=high).filter(|&at| at == low || at == high || seen[at].is_some()).collect();
        let blind = marks.iter().filter(|&&at| low < at && at < high && ledger.space.allows(&points[at]));
        let go_inside = blind.count() < MOST_BLIND_RUNS;
        // The outer gaps come first, since a result in one is likelier to narrow the range.
        let is_outer = |gap: &[usize]| gap[0] == low || gap[1] == high;
        let gap = marks
            .windows(2)
            .filter(|gap| gap[1] - gap[0] > 1 && (go_inside || is_outer(gap)))
            .min_by_key(|gap| (!is_outer(gap), Reverse(gap[1] - gap[0])));
        let next: Vec<Point> = match gap {
            Some(gap) => split(ledger, &points[gap[0]..=gap[1]]),
            None => vec![points[low].clone(), points[high].clone()],
        };
        ledger.judge_all(&next)?;
        if gap.is_none() && seen[low].is_some() && seen[high].is_some() {
            return Ok(Boundary { bad: bad.map(|at| path[at]), good: good.map(|at| path[at]) });
        }
    }
}

/// Inner points that cut the stretch into even parts, each moved a little if that saves a build.
fn split(ledger: &Ledger, stretch: &[Point]) -> Vec<Point> {
    let length = stretch.len() - 1;
    let parts = (ledger.width() + 1).min(length);
    let cut = |part: usize| {
        // Distances are scaled by `parts`, to stay whole.
        let off = |at: usize| (at * parts).abs_diff(part * length);
        let near = (1..length).filter(|&at| off(at) <= (length / 4).max(parts / 2));
        near.min_by_key(|&at| (!ledger.is_cheap(&stretch[at]), off(at))).map(|at| stretch[at].clone())
    };
    (1..parts).filter_map(cut).collect()
}

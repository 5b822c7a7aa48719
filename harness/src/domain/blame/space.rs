//! The cells that a search may run. They are never listed, so there may be any number of them.

/// A cell: the index of its value on each axis.
pub type Point = Vec<usize>;

/// Drops the points that have one of the listed values on every listed axis.
pub type Exclusion = Vec<(usize, Vec<usize>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// How many values it has.
    pub values: usize,
    /// How many of the first values are in order, oldest first.
    pub ordered: usize,
}

impl Axis {
    /// The values from one to another, both included.
    pub(super) fn path(self, from: usize, to: usize) -> Vec<usize> {
        if from != to && from.max(to) >= self.ordered {
            vec![from, to]
        } else if from <= to {
            (from..=to).collect()
        } else {
            (to..=from).rev().collect()
        }
    }

    pub(super) fn steps(self, from: usize, to: usize) -> usize {
        if from.max(to) < self.ordered { from.abs_diff(to) } else { usize::from(from != to) }
    }

    pub(super) fn is_on_path(self, from: usize, to: usize, value: usize) -> bool {
        value == from
            || value == to
            || (from.max(to) < self.ordered && from.min(to) < value && value < from.max(to))
    }

    /// The other values, starting with those most likely to behave differently.
    pub(super) fn alternatives(self, current: usize) -> impl Iterator<Item = usize> {
        let ends = [self.ordered.checked_sub(1), (self.ordered > 1).then_some(0)];
        let inner = (1..self.ordered.saturating_sub(1)).rev();
        let all = ends.into_iter().flatten().chain(self.ordered..self.values).chain(inner);
        all.filter(move |&value| value != current)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Space {
    pub axes: Vec<Axis>,
    pub exclusions: Vec<Exclusion>,
}

impl Space {
    /// The size of the product, exclusions aside.
    pub fn size(&self) -> f64 {
        self.axes.iter().fold(1.0, |size, axis| (size * axis.values as f64).min(f64::MAX))
    }

    /// Whether the point is in the space and not excluded.
    pub fn allows(&self, point: &[usize]) -> bool {
        point.len() == self.axes.len()
            && point.iter().zip(&self.axes).all(|(&value, axis)| value < axis.values)
            && self.excluded_by(point).is_none()
    }

    fn excluded_by(&self, point: &[usize]) -> Option<&Exclusion> {
        self.exclusions
            .iter()
            .find(|rule| !rule.is_empty() && rule.iter().all(|(axis, values)| values.contains(&point[*axis])))
    }

    /// Moves `axes` to their values in `anchor`, and with them any that the exclusions demand.
    /// Axes in `spared` are moved along last. The result is allowed if `anchor` is.
    pub(super) fn shift(&self, point: &[usize], axes: &[usize], anchor: &[usize], spared: &[usize]) -> Point {
        let mut point = moved(point, axes, anchor);
        while let Some(rule) = self.excluded_by(&point) {
            let ways_out = rule.iter().filter(|(axis, values)| !values.contains(&anchor[*axis]));
            let Some(&(axis, _)) = ways_out.min_by_key(|(axis, _)| spared.contains(axis)) else { break };
            point[axis] = anchor[axis];
        }
        point
    }

    /// How many axes differ, then by how many steps in all.
    pub fn distance(&self, a: &[usize], b: &[usize]) -> (usize, usize) {
        let axes = differing(a, b);
        (axes.len(), axes.iter().map(|&axis| self.axes[axis].steps(a[axis], b[axis])).sum())
    }

    pub(super) fn is_between(&self, a: &[usize], b: &[usize], point: &[usize]) -> bool {
        self.axes.iter().enumerate().all(|(index, axis)| axis.is_on_path(a[index], b[index], point[index]))
    }

    /// How many points lie between two, both included.
    pub(super) fn size_between(&self, a: &[usize], b: &[usize]) -> f64 {
        let lengths = self.axes.iter().zip(a.iter().zip(b)).map(|(axis, (&a, &b))| axis.steps(a, b) + 1);
        lengths.fold(1.0, |size, length| (size * length as f64).min(f64::MAX))
    }
}

pub(super) fn differing(a: &[usize], b: &[usize]) -> Vec<usize> {
    (0..a.len()).filter(|&axis| a[axis] != b[axis]).collect()
}

pub(super) fn with(point: &[usize], axis: usize, value: usize) -> Point {
    let mut point = point.to_vec();
    point[axis] = value;
    point
}

/// The point with `axes` at their values in `source`.
pub(super) fn moved(point: &[usize], axes: &[usize], source: &[usize]) -> Point {
    let mut point = point.to_vec();
    axes.iter().for_each(|&axis| point[axis] = source[axis]);
    point
}

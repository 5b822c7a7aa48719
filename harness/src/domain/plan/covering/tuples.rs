//! Gives every tuple of values a number.

use std::cmp::Reverse;
use std::ops::Range;

use super::{MAX_TUPLES, TooLarge};

/// `strength` axes. Their tuples have consecutive numbers.
pub struct Group {
    /// Each axis and its size.
    pub axes: Vec<(usize, usize)>,
    pub numbers: Range<usize>,
}

impl Group {
    /// The number of the tuple that `row` holds.
    pub fn number_in(&self, row: &[usize]) -> usize {
        let mut number = 0;
        for &(axis, size) in self.axes.as_slice() {
            number = number * size + row[axis];
        }
        self.numbers.start + number
    }
}

pub struct Tuples {
    /// The axes with more than one value, the largest first. The others are covered by any row.
    pub axes: Vec<usize>,
    pub groups: Vec<Group>,
    pub count: usize,
    groups_by_axis: Vec<Vec<usize>>,
}

impl Tuples {
    pub fn new(sizes: &[usize], strength: usize) -> Result<Tuples, TooLarge> {
        let mut axes: Vec<usize> = (0..sizes.len()).filter(|axis| sizes[*axis] > 1).collect();
        axes.sort_by_key(|axis| Reverse(sizes[*axis]));
        let width = strength.min(axes.len());
        if count_tuples(axes.iter().map(|axis| sizes[*axis]), width) > MAX_TUPLES {
            return Err(TooLarge::Tuples { strength });
        }
        let mut groups: Vec<Group> = Vec::new();
        let mut groups_by_axis = vec![Vec::new(); sizes.len()];
        let mut count = 0;
        for chosen in combinations(axes.len(), width) {
            let axes: Vec<_> = chosen.iter().map(|at| (axes[*at], sizes[axes[*at]])).collect();
            for (axis, _) in &axes {
                groups_by_axis[*axis].push(groups.len());
            }
            let first = count;
            count += axes.iter().map(|(_, size)| size).product::<usize>();
            groups.push(Group { axes, numbers: first..count });
        }
        Ok(Tuples { axes, groups, count, groups_by_axis })
    }

    pub fn groups_with(&self, axis: usize) -> impl Iterator<Item = &Group> {
        self.groups_by_axis[axis].iter().map(|group| &self.groups[*group])
    }

    /// Each axis of a tuple, and its value.
    pub fn values(&self, number: usize) -> Vec<(usize, usize)> {
        let group = &self.groups[self.groups.partition_point(|group| group.numbers.end <= number)];
        let mut rest = number - group.numbers.start;
        let mut values = Vec::new();
        for &(axis, size) in group.axes.iter().rev() {
            values.push((axis, rest % size));
            rest /= size;
        }
        values
    }

    /// Visits the tuple lost and the tuple gained, for each group in which two rows differ.
    pub fn for_each_change(&self, old: &[usize], new: &[usize], mut visit: impl FnMut(usize, usize)) {
        let mut is_first = true;
        for axis in (0..old.len()).filter(|axis| old[*axis] != new[*axis]) {
            for &group in self.groups_by_axis[axis].as_slice() {
                let group = &self.groups[group];
                if is_first || !group.axes.iter().any(|&(other, _)| other < axis && old[other] != new[other])
                {
                    visit(group.number_in(old), group.number_in(new));
                }
            }
            is_first = false;
        }
    }
}

fn count_tuples(sizes: impl Iterator<Item = usize>, width: usize) -> usize {
    let mut by_width = vec![0usize; width + 1];
    by_width[0] = 1;
    for size in sizes {
        for width in (1..=width).rev() {
            by_width[width] = by_width[width].saturating_add(by_width[width - 1].saturating_mul(size));
        }
    }
    by_width[width]
}

fn combinations(count: usize, width: usize) -> impl Iterator<Item = Vec<usize>> {
    std::iter::successors(Some((0..width).collect()), move |last: &Vec<usize>| {
        let raised = (0..width).rfind(|at| last[*at] < count - width + at)?;
        Some(last[..raised].iter().copied().chain(last[raised] + 1..).take(width).collect())
    })
}

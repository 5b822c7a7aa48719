//! A first array: each row starts from an uncovered tuple, and takes the values that cover most.

use std::cmp::Reverse;

use super::exclusions::Exclusions;
use super::tuples::{Group, Tuples};
use super::{Random, Row, TooLarge};

/// On a longer axis, each row weighs only a window of the values.
const MAX_VALUES_WEIGHED: usize = 64;

pub fn cover(sizes: &[usize], tuples: &Tuples, exclusions: &Exclusions) -> Result<Vec<Row>, TooLarge> {
    let mut allowed = vec![0; sizes.len()];
    if !exclusions.repair(&mut allowed, &vec![false; sizes.len()])? {
        return Ok(Vec::new());
    }
    let mut greedy =
        Greedy { sizes, tuples, exclusions, covered: vec![false; tuples.count], random: Random::default() };
    let mut rows = Vec::new();
    for number in 0..tuples.count {
        if !greedy.covered[number] {
            rows.extend(greedy.row_holding(number, allowed.clone())?);
        }
    }
    Ok(rows)
}

struct Greedy<'a> {
    sizes: &'a [usize],
    tuples: &'a Tuples,
    exclusions: &'a Exclusions,
    covered: Vec<bool>,
    random: Random,
}

impl Greedy<'_> {
    /// None if no allowed cell holds the tuple. The row stays allowed while its axes are fixed one by one.
    fn row_holding(&mut self, number: usize, mut row: Row) -> Result<Option<Row>, TooLarge> {
        let mut fixed = vec![false; row.len()];
        for (axis, value) in self.tuples.values(number) {
            (row[axis], fixed[axis]) = (value, true);
        }
        if !self.exclusions.repair(&mut row, &fixed)? {
            return Ok(None);
        }
        for &axis in &self.tuples.axes {
            if std::mem::replace(&mut fixed[axis], true) {
                continue;
            }
            let allowed_value = row[axis];
            for value in self.best_values(axis, row.clone(), &fixed).into_iter().chain([allowed_value]) {
                row[axis] = value;
                if self.exclusions.repair(&mut row, &fixed)? {
                    break;
                }
            }
        }
        for group in &self.tuples.groups {
            self.covered[group.number_in(&row)] = true;
        }
        Ok(Some(row))
    }

    fn best_values(&mut self, axis: usize, mut row: Row, fixed: &[bool]) -> Vec<usize> {
        let is_decided = |group: &&Group| group.axes.iter().all(|(axis, _)| fixed[*axis]);
        let groups: Vec<&Group> = self.tuples.groups_with(axis).filter(is_decided).collect();
        let size = self.sizes[axis];
        let first = self.random.below(size);
        let mut values: Vec<usize> =
            (0..size.min(MAX_VALUES_WEIGHED)).map(|step| (first + step) % size).collect();
        values.sort_by_cached_key(|value| {
            row[axis] = *value;
            Reverse(groups.iter().filter(|group| !self.covered[group.number_in(&row)]).count())
        });
        values
    }
}

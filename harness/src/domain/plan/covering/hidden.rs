//! The combinations that only failing rows hold, and other rows in which to try them.
//!
//! A row that fails says nothing of its other values: a second fault among them would not be seen.

use std::collections::HashSet;

use super::tuples::Tuples;
use super::{Row, TooLarge};

/// Axes in ascending order, each with its value.
pub type Combination = Vec<(usize, usize)>;

/// How many passing rows are tried as the rest of a new row.
const MOST_BASES: usize = 32;

pub struct Coverage {
    tuples: Tuples,
    has_passed: Vec<bool>,
    has_failed: Vec<bool>,
    passes: Vec<Row>,
    failures: Vec<Row>,
    tried: HashSet<Row>,
    /// The tuples that have been the only change to a passing row.
    tried_alone: HashSet<usize>,
    /// How many axes of a new row may come from hidden tuples. It halves with each round.
    room: usize,
}

impl Coverage {
    pub fn new(sizes: &[usize], strength: usize) -> Result<Coverage, TooLarge> {
        let tuples = Tuples::new(sizes, strength)?;
        let (passes, failures, tried, tried_alone) = Default::default();
        let (has_passed, has_failed) = (vec![false; tuples.count], vec![false; tuples.count]);
        let room = tuples.axes.len();
        Ok(Coverage { tuples, has_passed, has_failed, passes, failures, tried, tried_alone, room })
    }

    /// `passed` is null for a row that said nothing.
    pub fn add(&mut self, row: Row, passed: Option<bool>) {
        self.tried.insert(row.clone());
        let (marks, rows) = match passed {
            Some(true) => (&mut self.has_passed, &mut self.passes),
            Some(false) => (&mut self.has_failed, &mut self.failures),
            None => return,
        };
        self.tuples.groups.iter().for_each(|group| marks[group.number_in(&row)] = true);
        rows.push(row);
    }

    fn hidden_numbers(&self) -> impl Iterator<Item = usize> {
        // With one group of axes a tuple is a whole row, which hides nothing but itself.
        let count = if self.tuples.groups.len() > 1 { self.tuples.count } else { 0 };
        (0..count).filter(|&number| self.has_failed[number] && !self.has_passed[number])
    }

    pub fn hidden(&self) -> Vec<Combination> {
        let sorted = |mut values: Combination| {
            values.sort_unstable();
            values
        };
        self.hidden_numbers().map(|number| sorted(self.tuples.values(number))).collect()
    }

    /// The next round of at most `most` untried rows. Each is a passing row with hidden tuples laid
    /// over it. There are none once each tuple has been tried alone, or cannot be.
    pub fn next_rows(&mut self, most: usize, is_allowed: impl Fn(&[usize]) -> bool) -> Vec<Row> {
        let strength = self.tuples.groups.first().map_or(0, |group| group.axes.len());
        loop {
            self.room = (self.room / 2).max(strength);
            let rows = self.round(most, self.room == strength, &is_allowed);
            if !rows.is_empty() || self.room == strength {
                return rows;
            }
        }
    }

    fn round(&mut self, most: usize, alone: bool, is_allowed: &impl Fn(&[usize]) -> bool) -> Vec<Row> {
        // A value that never passed is likely the fault itself, and would hide whatever joined it.
        let values = |rows: &[Row]| -> HashSet<(usize, usize)> {
            rows.iter().flat_map(|row| row.iter().copied().enumerate()).collect()
        };
        let (passed, failed) = (values(&self.passes), values(&self.failures));
        let is_suspect = |tuple: &Combination| tuple.iter().any(|value| !passed.contains(value));
        let is_beyond_doubt = |&(axis, value): &(usize, usize)| {
            self.failures.iter().filter(|row| row[axis] == value).nth(1).is_some()
        };
        let hopeless: HashSet<_> = failed.difference(&passed).copied().filter(is_beyond_doubt).collect();
        let open = self.hidden_numbers().filter(|number| !self.tried_alone.contains(number));
        let mut open: Vec<_> = open.map(|number| (number, self.tuples.values(number))).collect();
        open.retain(|(_, tuple)| alone || !is_suspect(tuple));
        open.retain(|(_, tuple)| !tuple.iter().any(|value| hopeless.contains(value)));
        open.sort_by_cached_key(|(_, tuple)| is_suspect(tuple));

        // Each new row, with the axes that its tuples have fixed.
        let mut rows: Vec<(Row, HashSet<usize>)> = Vec::new();
        for (number, tuple) in open {
            let laid_over = |base: &Row| {
                let mut row = base.clone();
                tuple.iter().for_each(|&(axis, value)| row[axis] = value);
                Some(row).filter(|row| !self.tried.contains(row) && is_allowed(row))
            };
            if rows.iter().any(|(row, _)| tuple.iter().all(|&(axis, value)| row[axis] == value)) {
                continue;
            }
            let axes = || tuple.iter().map(|(axis, _)| *axis);
            let joined = rows.iter().enumerate().find_map(|(at, (row, fixed))| {
                let fits = fixed.len() + axes().filter(|axis| !fixed.contains(axis)).count() <= self.room
                    && tuple.iter().all(|&(axis, value)| row[axis] == value || !fixed.contains(&axis));
                fits.then(|| laid_over(row)).flatten().map(|row| (at, row))
            });
            if let Some((at, row)) = joined {
                rows[at].0 = row;
                rows[at].1.extend(axes());
            } else if rows.len() < most
                && let Some(row) = self.passes.iter().take(MOST_BASES).find_map(laid_over)
            {
                rows.push((row, axes().collect()));
                self.tried_alone.extend(alone.then_some(number));
            }
        }
        rows.into_iter().map(|(row, _)| row).filter(|row| self.tried.insert(row.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::random::Random;

    #[test]
    fn a_pair_behind_a_failing_value_or_pair_is_tried_in_a_row_without_it() {
        for seed in 0..60 {
            let mut random = Random(seed);
            let sizes: Vec<usize> = (0..4 + random.below(4)).map(|_| 3).collect();
            let fault = &[(0, random.below(3)), (1, random.below(3))][..1 + seed as usize % 2];
            let mut coverage = Coverage::new(&sizes, 2).unwrap();
            let (mut rows, mut count) = (super::super::array(&sizes, 2, &[], &[]).unwrap(), 0);
            while !rows.is_empty() {
                count += rows.len();
                for row in rows {
                    let fails = fault.iter().all(|&(axis, value)| row[axis] == value);
                    coverage.add(row, Some(!fails));
                }
                rows = coverage.next_rows(100, |_| true);
            }
            let left = coverage.hidden();
            assert!(
                left.iter().all(|pair| pair.iter().any(|value| fault.contains(value))),
                "{seed}: {left:?}"
            );
            assert!(!left.is_empty() && count < 60, "{seed}: {count} rows");
        }
    }
}

//! Improves a complete array: takes something away, then edits rows until every tuple is covered again.

use std::collections::BTreeMap;
use std::ops::Range;

use super::exclusions::Exclusions;
use super::tuples::Tuples;
use super::{Random, Row};

/// Roughly, the tuples and rows that one search may look at.
const MAX_WORK: usize = 6_000_000;
const STEPS_PER_ROW_REMOVED: usize = 1_000;
const STEPS_PER_ENVIRONMENT_LIMIT: usize = 400;
const ENVIRONMENT_LIMITS: usize = 8;
const MAX_ROWS_WEIGHED: usize = 48;

pub struct Search<'a> {
    tuples: &'a Tuples,
    exclusions: &'a Exclusions,
    rows: Vec<Row>,
    /// For each tuple, how many rows hold it.
    holders: Vec<u32>,
    /// A tuple grows heavier while it is uncovered, which pushes the search out of dead ends.
    weights: Vec<i64>,
    uncovered: Vec<usize>,
    environments: Environments,
    last_edited: Option<usize>,
    random: Random,
    work: usize,
}

impl<'a> Search<'a> {
    pub fn new(tuples: &'a Tuples, exclusions: &'a Exclusions, rows: Vec<Row>) -> Search<'a> {
        let mut holders = vec![0; tuples.count];
        for row in &rows {
            tuples.groups.iter().for_each(|group| holders[group.number_in(row)] += 1);
        }
        Search {
            tuples,
            exclusions,
            rows,
            holders,
            weights: vec![1; tuples.count],
            uncovered: Vec::new(),
            environments: Environments::default(),
            last_edited: None,
            random: Random::default(),
            work: 0,
        }
    }

    pub fn with_fewer_rows(mut self) -> Vec<Row> {
        let held =
            |numbers: Range<usize>| self.holders[numbers].iter().filter(|holders| **holders > 0).count();
        let held_by_group = self.tuples.groups.iter().map(|group| held(group.numbers.clone()));
        let fewest_possible = held_by_group.max().unwrap_or(1);
        let mut best = self.rows.clone();
        while best.len() > fewest_possible && self.work < MAX_WORK {
            self.remove_least_useful_row();
            if !self.cover_again(STEPS_PER_ROW_REMOVED, MAX_WORK) {
                break;
            }
            best.clone_from(&self.rows);
        }
        best
    }

    /// Moves the rows into the `wanted` environments, then allows more and more until the array is complete.
    pub fn with_fewer_environments(mut self, costly: Vec<usize>, wanted: &[Row]) -> Vec<Row> {
        let original = self.rows.clone();
        self.environments = Environments::of(&self.rows, costly);
        let original_count = self.environments.rows.len();
        if wanted.is_empty() || wanted.len() >= original_count {
            return original;
        }
        self.move_into(wanted);
        let fewest = self.environments.rows.len();
        for round in 0..ENVIRONMENT_LIMITS {
            let spare = original_count.saturating_sub(fewest) * round / ENVIRONMENT_LIMITS;
            self.environments.limit = fewest + spare;
            let work_limit = self.work + MAX_WORK / ENVIRONMENT_LIMITS;
            if self.cover_again(STEPS_PER_ENVIRONMENT_LIMIT + 4 * self.rows.len(), work_limit) {
                return if self.environments.rows.len() < original_count { self.rows } else { original };
            }
        }
        original
    }

    /// Deals the environments out evenly, each to the rows that are nearest to it.
    fn move_into(&mut self, wanted: &[Row]) {
        let costly = self.environments.axes.clone();
        let mut waiting: Vec<usize> = (0..self.rows.len()).collect();
        for environment in wanted.iter().cycle().take(self.rows.len()) {
            let distance =
                |row: &Row| costly.iter().filter(|axis| row[**axis] != environment[**axis]).count();
            let weighed = waiting.len().min(MAX_ROWS_WEIGHED);
            let nearest = (0..weighed).min_by_key(|at| distance(&self.rows[waiting[*at]])).unwrap_or(0);
            let at = waiting.swap_remove(nearest);
            let values: Vec<_> = costly.iter().map(|axis| (*axis, environment[*axis])).collect();
            if let Some(row) = self.with_values(at, &values) {
                self.replace(at, row);
            }
        }
    }

    fn remove_least_useful_row(&mut self) {
        let groups = &self.tuples.groups;
        let sole_holdings =
            |row: &Row| groups.iter().filter(|group| self.holders[group.number_in(row)] == 1).count();
        // The greedy pass makes its least useful rows last.
        let weighed = self.rows.len().saturating_sub(MAX_ROWS_WEIGHED)..self.rows.len();
        self.work += weighed.len() * groups.len() + self.rows.len();
        let row = self.rows.remove(weighed.min_by_key(|at| sole_holdings(&self.rows[*at])).unwrap_or(0));
        for number in groups.iter().map(|group| group.number_in(&row)) {
            self.holders[number] -= 1;
            if self.holders[number] == 0 {
                self.uncovered.push(number);
            }
        }
    }

    fn cover_again(&mut self, steps: usize, work_limit: usize) -> bool {
        for _ in 0..steps {
            if self.uncovered.is_empty() || self.work > work_limit {
                break;
            }
            let number = self.uncovered[self.random.below(self.uncovered.len())];
            let edit = self.best_edit(&self.tuples.values(number));
            self.last_edited = edit.as_ref().map(|(at, _)| *at);
            if let Some((at, row)) = edit {
                self.replace(at, row);
            }
            self.weights[number] += 1;
            self.work += self.rows.len() + self.uncovered.len();
        }
        self.uncovered.is_empty()
    }

    /// The row to replace, and its replacement, that covers a tuple and loses least.
    fn best_edit(&mut self, tuple: &[(usize, usize)]) -> Option<(usize, Row)> {
        let first = self.random.below(self.rows.len());
        let (mut near, mut far) = (Vec::new(), Vec::new());
        for at in (first..self.rows.len()).chain(0..first).filter(|at| Some(*at) != self.last_edited) {
            let row = self.rows[at].as_slice();
            let distance = tuple.iter().filter(|(axis, value)| row[*axis] != *value).count();
            if distance == 1 { near.push(at) } else { far.push(at) }
        }
        self.best_edit_among(&near, tuple).or_else(|| self.best_edit_among(&far, tuple))
    }

    fn best_edit_among(&mut self, candidates: &[usize], tuple: &[(usize, usize)]) -> Option<(usize, Row)> {
        let mut best: Option<(i64, usize, Row)> = None;
        for &at in candidates.iter().take(MAX_ROWS_WEIGHED) {
            let Some(row) = self.edited(at, tuple) else { continue };
            let mut gain = 0;
            let (holders, weights) = (self.holders.as_slice(), self.weights.as_slice());
            self.tuples.for_each_change(&self.rows[at], &row, |lost, gained| {
                gain -= if holders[lost] == 1 { weights[lost] } else { 0 };
                gain += if holders[gained] == 0 { weights[gained] } else { 0 };
                self.work += 1;
            });
            if best.as_ref().is_none_or(|(best_gain, ..)| gain > *best_gain) {
                best = Some((gain, at, row));
            }
        }
        best.map(|(_, at, row)| (at, row))
    }

    /// A row changed to hold a tuple. Where that would make one environment too many, it joins another.
    fn edited(&mut self, at: usize, tuple: &[(usize, usize)]) -> Option<Row> {
        let row = self.with_values(at, tuple)?;
        if self.environments.admit(&self.rows[at], &row) {
            return Some(row);
        }
        self.work += self.environments.rows.len();
        let mut values = self.environments.holding(tuple, &mut self.random)?;
        values.extend(tuple);
        self.with_values(at, &values)
    }

    fn with_values(&mut self, at: usize, values: &[(usize, usize)]) -> Option<Row> {
        let mut row = self.rows[at].clone();
        let mut fixed = vec![false; row.len()];
        for &(axis, value) in values {
            (row[axis], fixed[axis]) = (value, true);
        }
        self.work += 8;
        // A complete array is in hand, so exclusions too hard to solve only cost this edit.
        (self.exclusions.repair(&mut row, &fixed) == Ok(true)).then_some(row)
    }

    fn replace(&mut self, at: usize, row: Row) {
        self.tuples.for_each_change(&self.rows[at], &row, |lost, gained| {
            self.holders[gained] += 1;
            self.holders[lost] -= 1;
            if self.holders[lost] == 0 {
                self.uncovered.push(lost);
            }
        });
        self.uncovered.retain(|number| self.holders[*number] == 0);
        self.environments.replace(&self.rows[at], &row);
        self.rows[at] = row;
    }
}

/// The combinations of costly values in use. With no costly axes, it admits anything.
#[derive(Default)]
struct Environments {
    axes: Vec<usize>,
    /// How many rows each has.
    rows: BTreeMap<Vec<usize>, usize>,
    limit: usize,
}

impl Environments {
    fn of(rows: &[Row], axes: Vec<usize>) -> Environments {
        let mut environments = Environments { axes, ..Environments::default() };
        for row in rows {
            *environments.rows.entry(environments.key(row)).or_default() += 1;
        }
        environments
    }

    fn key(&self, row: &[usize]) -> Vec<usize> {
        self.axes.iter().map(|axis| row[*axis]).collect()
    }

    fn admit(&self, old: &[usize], new: &[usize]) -> bool {
        self.axes.is_empty()
            || self.rows.len() < self.limit
            || self.rows.contains_key(&self.key(new))
            || self.rows[&self.key(old)] == 1
    }

    /// The axes and values of some environment that agrees with the tuple.
    fn holding(&self, tuple: &[(usize, usize)], random: &mut Random) -> Option<Vec<(usize, usize)>> {
        let costly_part: Vec<(usize, usize)> = tuple
            .iter()
            .filter_map(|(axis, value)| Some((self.axes.binary_search(axis).ok()?, *value)))
            .collect();
        let agreeing: Vec<_> =
            self.rows.keys().filter(|key| costly_part.iter().all(|(at, value)| key[*at] == *value)).collect();
        let key = agreeing.get(random.below(agreeing.len().max(1)))?;
        Some(self.axes.iter().copied().zip(key.iter().copied()).collect())
    }

    fn replace(&mut self, old: &[usize], new: &[usize]) {
        if self.axes.is_empty() {
            return;
        }
        *self.rows.entry(self.key(new)).or_default() += 1;
        let old = self.key(old);
        if let Some(rows @ 2..) = self.rows.remove(&old) {
            self.rows.insert(old, rows - 1);
        }
    }
}

//! What a sample does about the combinations that its failures hid.

use super::choices;
use super::covering::hidden::{Combination, Coverage};
use crate::domain::matrix::{Condition, Matrix, Point};
use crate::domain::model::CellResult;
use crate::util::text::counted_as;

/// A sample may grow by its own size, and a small one by this many cells.
const LEAST_BUDGET: usize = 20;
const MAX_LISTED: usize = 8;

pub struct FollowUp<'a> {
    matrix: &'a Matrix,
    choices: Vec<Vec<usize>>,
    coverage: Coverage,
    /// The conditions of the `[[expect]]` rules whose failures were seen. No cell is added there.
    known_to_fail: Vec<&'a Condition>,
    hidden_at_first: usize,
    budget: usize,
    added: usize,
}

impl<'a> FollowUp<'a> {
    /// Null if the sample's `results` hid nothing.
    pub fn of(
        matrix: &'a Matrix,
        only: &Condition,
        strength: usize,
        results: &[CellResult],
    ) -> Option<FollowUp<'a>> {
        let choices = choices(matrix, only);
        let sizes: Vec<usize> = choices.iter().map(Vec::len).collect();
        if sizes.contains(&0) || !results.iter().any(CellResult::is_bad) {
            return None;
        }
        let coverage = Coverage::new(&sizes, strength).ok()?;
        let (known_to_fail, budget) = (Vec::new(), results.len().max(LEAST_BUDGET));
        let mut this =
            FollowUp { matrix, choices, coverage, known_to_fail, hidden_at_first: 0, budget, added: 0 };
        results.iter().for_each(|result| this.learn(result));
        this.hidden_at_first = this.coverage.hidden().len();
        (this.hidden_at_first > 0).then_some(this)
    }

    fn learn(&mut self, result: &CellResult) {
        let Some(point) = self.matrix.point_named(&result.axes) else { return };
        let foreseeing = self.matrix.expected.iter().filter(|rule| rule.when.matches(&point));
        let foreseeing = foreseeing.filter(|rule| result.is_bad() && rule.foresees(result));
        self.known_to_fail.extend(foreseeing.map(|rule| &rule.when));
        let choice = |(value, values): (&usize, &Vec<usize>)| values.binary_search(value).ok();
        // A single added cell may lie outside the product that is sampled.
        if let Some(row) = point.iter().zip(&self.choices).map(choice).collect() {
            self.coverage.add(row, result.says_something().then(|| result.is_good()));
        }
    }

    /// Takes the result of one of the cells that it asked for.
    pub fn add(&mut self, result: &CellResult) {
        self.added += 1;
        self.learn(result);
    }

    /// The cells to run next, each of which `can_run`; none when it is done.
    pub fn next_cells(&mut self, can_run: impl Fn(&Point) -> bool) -> Vec<Point> {
        let point = |row: &[usize]| -> Point {
            row.iter().zip(&self.choices).map(|(at, values)| values[*at]).collect()
        };
        let is_allowed = |row: &[usize]| {
            let point = point(row);
            !self.matrix.is_excluded(&point)
                && !self.known_to_fail.iter().any(|known| known.matches(&point))
                && can_run(&point)
        };
        let rows = self.coverage.next_rows(self.budget, is_allowed);
        self.budget -= rows.len();
        rows.iter().map(|row| point(row)).collect()
    }

    /// What was hidden, what was done about it, and what is hidden still.
    pub fn account(&self) -> String {
        let hid = counted_as(self.hidden_at_first, "combination", "combinations");
        let mut text = format!("failing cells hid {hid} of the sample");
        if self.added > 0 {
            text += &format!(", so it was extended by {}", counted_as(self.added, "cell", "cells"));
        }
        let words = |combination: &Combination| {
            let pair = |&(axis, choice): &(usize, usize)| {
                let (axis, value) = (&self.matrix.axes[axis], self.choices[axis][choice]);
                format!("{}={}", axis.name, axis.values[value].label)
            };
            combination.iter().map(pair).collect::<Vec<_>>().join(" with ")
        };
        let left = self.coverage.hidden();
        let listed: Vec<String> = left.iter().take(MAX_LISTED).map(words).collect();
        text + &match left.len() - listed.len() {
            _ if left.is_empty() => "; each has now passed".to_owned(),
            0 => format!("; no passing cell holds {}", listed.join(", ")),
            more => format!("; no passing cell holds {}, or {more} more", listed.join(", ")),
        }
    }
}

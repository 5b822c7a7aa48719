//! `[[expect]]` rules, test by test; and the rules that would foresee a run's failures.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use super::lead_with_worst;
use super::table::TestTable;
use crate::domain::matrix::Expectation;
use crate::domain::model::{CellResult, Test, TestId, TestNote, TestVerdict, Tests};
use crate::domain::names::AxisName;

/// The tests that a rule names. `*` stands for any text, and `\*` for a star.
#[derive(Debug, Default)]
pub struct Patterns {
    /// A baseline may list thousands.
    plain: HashSet<String>,
    /// Each as it was written, with the texts between its stars.
    starred: Vec<(String, Vec<String>)>,
}

impl Patterns {
    pub fn new(written: Vec<String>) -> Arc<Patterns> {
        let mut patterns = Patterns::default();
        for text in written {
            let hidden = text.replace("\\*", "\0");
            let mut parts: Vec<String> = hidden.split('*').map(|part| part.replace('\0', "*")).collect();
            match parts.len() {
                1 => patterns.plain.extend(parts.pop()),
                _ => patterns.starred.push((text, parts)),
            }
        }
        Arc::new(patterns)
    }

    /// Those that match the test itself, or its function, class, file or folder.
    pub fn matching<'a>(&'a self, test: &'a str) -> impl Iterator<Item = &'a str> {
        let names = move || test.match_indices([':', '[', '/']).map(move |(at, _)| &test[..at]).chain([test]);
        let starred = self.starred.iter().filter(move |(_, parts)| names().any(|name| fits(name, parts)));
        names()
            .filter_map(|name| self.plain.get(name))
            .chain(starred.map(|(text, _)| text))
            .map(String::as_str)
    }
}

fn fits(name: &str, parts: &[String]) -> bool {
    let [first, middle @ .., last] = parts else { return false };
    let between = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between
        .and_then(|text| middle.iter().try_fold(text, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

impl Expectation {
    fn foresees_test(&self, test: Test) -> bool {
        let Some(note) = test.note.filter(|_| test.verdict.is_bad()) else { return false };
        let is_named = match &self.tests {
            // A test that never ran is no known failure, unless the whole cell is one.
            Some(patterns) => test.verdict.is_failure() && patterns.matching(test.id).next().is_some(),
            None => true,
        };
        is_named
            && self.kind.as_ref().is_none_or(|kind| note.kind.as_ref() == Some(kind))
            && self.error.as_ref().is_none_or(|part| note.error.contains(part))
    }

    /// The first of its patterns that matches a test that passed, and none that failed.
    fn needless_pattern<'a>(&'a self, tests: &'a Tests) -> Option<&'a str> {
        let patterns = self.tests.as_ref()?;
        let matched = |wanted: fn(TestVerdict) -> bool| -> BTreeSet<&str> {
            let chosen = tests.sheet.iter().filter(|test| wanted(test.verdict));
            chosen.flat_map(|test| patterns.matching(test.id)).collect()
        };
        matched(|verdict| verdict == TestVerdict::Pass)
            .difference(&matched(TestVerdict::is_bad))
            .next()
            .copied()
    }
}

/// Marks what the rules that cover a cell foresaw, and what they no longer need to.
pub fn apply(rules: &[Expectation], result: &mut CellResult) {
    let reason = |rule: &Expectation| rule.reason.clone();
    let of_cell = || rules.iter().filter(|rule| rule.tests.is_none());
    result.expected = of_cell().find(|rule| rule.foresees(result)).map(reason);
    result.unexpected_pass = of_cell().next().filter(|_| result.is_good()).map(reason);
    let Some(tests) = &result.tests else { return };
    if rules.is_empty() && tests.sheet.notes().iter().all(|note| note.expected.is_none()) {
        return;
    }
    let marked = tests.sheet.map(|test| {
        let expected = rules.iter().find(|rule| rule.foresees_test(test)).map(reason);
        (test.verdict, test.note.map(|note| TestNote { expected, ..note.clone() }))
    });
    let tests = Tests::new(marked, tests.decide);
    let needless = |rule: &Expectation| Some(format!("{} ({})", rule.reason, rule.needless_pattern(&tests)?));
    result.unexpected_pass = result.unexpected_pass.take().or_else(|| rules.iter().find_map(needless));
    if tests.decide {
        let bad = tests.sheet.iter().filter(|test| test.verdict.is_bad());
        let reasons: Option<Vec<&String>> = bad.map(|test| test.note?.expected.as_ref()).collect();
        result.expected = reasons.and_then(|reasons| reasons.first().copied().cloned());
    }
    result.tests = Some(tests);
    if result.is_decided_by_tests() {
        lead_with_worst(result);
    }
}

/// One `[[expect]]` rule of a baseline.
#[derive(Debug, PartialEq)]
pub struct Rule {
    /// Empty for every cell.
    pub when: BTreeMap<AxisName, Vec<String>>,
    pub patterns: Vec<String>,
}

/// Rules for just those failures of the run's tests that no rule foresaw, in just the cells that have them.
pub fn baseline(cells: &[CellResult]) -> Vec<Rule> {
    let table = TestTable::new(cells);
    let mut by_cells: BTreeMap<Vec<usize>, Vec<&TestId>> = BTreeMap::new();
    for (row, id) in table.ids.iter().enumerate() {
        let is_news =
            |test: Test| test.verdict.is_failure() && test.note.is_none_or(|note| note.expected.is_none());
        let failing = table.columns.iter().filter(|column| table.test(row, column).is_some_and(is_news));
        by_cells.entry(failing.map(|column| column.result).collect()).or_default().push(id);
    }
    let mut rules = Vec::new();
    for (failing, ids) in by_cells.into_iter().filter(|(failing, _)| !failing.is_empty()) {
        let patterns: Vec<String> = ids.iter().map(|id| id.replace('*', "\\*")).collect();
        let conditions = conditions(cells, &failing).into_iter();
        rules.extend(conditions.map(|when| Rule { when, patterns: patterns.clone() }));
    }
    rules
}

type When = BTreeMap<AxisName, Vec<String>>;

/// One condition, with no axis that it can do without, if one holds for no other cell. Otherwise one for each.
fn conditions(cells: &[CellResult], failing: &[usize]) -> Vec<When> {
    let ids: HashSet<_> = failing.iter().map(|&at| &cells[at].id).collect();
    let holds = |when: &When, cell: &CellResult| {
        when.iter().all(|(axis, values)| cell.axes.get(axis).is_some_and(|value| values.contains(value)))
    };
    let is_exact = |when: &When| cells.iter().all(|cell| ids.contains(&cell.id) || !holds(when, cell));
    let around = |members: &[usize]| {
        let mut when = When::new();
        for (axis, value) in members.iter().flat_map(|&at| &cells[at].axes) {
            let values = when.entry(axis.clone()).or_default();
            values.extend(Some(value.clone()).filter(|value| !values.contains(value)));
        }
        for axis in Vec::from_iter(when.keys().cloned()) {
            let values = when.remove(&axis);
            when.extend(values.filter(|_| !is_exact(&when)).map(|values| (axis, values)));
        }
        when
    };
    let whole = around(failing);
    if is_exact(&whole) {
        return vec![whole];
    }
    Vec::from_iter(failing.iter().map(|&at| around(&[at])).collect::<BTreeSet<_>>())
}

//! Explains a run's failed tests: one cause for the tests that fail in the same way in the same cells.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::table::TestTable;
use crate::domain::blame::{self, Cause};
use crate::domain::model::{CellResult, RunRecord, Test, TestId, TestVerdict};
use crate::domain::names::Signature;

/// The table of tests has the rest.
const MAX_CAUSES: usize = 200;

pub struct TestCause {
    pub cause: Cause,
    pub tests: Vec<TestId>,
    /// The positions in the run of the results that have it.
    pub results: Vec<usize>,
    /// The reasons of the rules that foresaw it.
    pub expected: Vec<String>,
    /// The test after which these fail, though they pass alone.
    pub after: Option<TestId>,
}

struct Group<'a> {
    signature: &'a Signature,
    columns: Vec<usize>,
    rows: Vec<usize>,
}

/// Those with the most tests first.
pub fn of_run(record: &RunRecord) -> Vec<TestCause> {
    let table = TestTable::new(&record.cells);
    groups(&table).iter().filter_map(|group| explain(record, &table, group)).collect()
}

fn signature_of(test: Test<'_>) -> Option<&Signature> {
    test.note?.signature.as_ref().filter(|_| test.verdict.is_failure())
}

/// Two tests may share as plain a signature as `assert N == N` and no cause, so the cells must agree too.
fn groups<'a>(table: &TestTable<'a>) -> Vec<Group<'a>> {
    let mut exact: BTreeMap<(&Signature, Vec<usize>), Vec<usize>> = BTreeMap::new();
    for row in 0..table.ids.len() {
        let mut own: BTreeMap<&Signature, Vec<usize>> = BTreeMap::new();
        for (at, column) in table.columns.iter().enumerate() {
            let failed = table.verdict(row, column).filter(|verdict| verdict.is_failure());
            if let Some(signature) = failed.and_then(|_| signature_of(table.test(row, column)?)) {
                own.entry(signature).or_default().push(at);
            }
        }
        own.into_iter().for_each(|key| exact.entry(key).or_default().push(row));
    }
    let mut exact = Vec::from_iter(exact);
    exact.sort_by_key(|((_, columns), rows)| Reverse((rows.len(), columns.len())));
    exact.truncate(5 * MAX_CAUSES);
    exact.sort_by_key(|((_, columns), _)| Reverse(columns.len()));
    let mut groups: Vec<Group> = Vec::new();
    for ((signature, columns), rows) in exact {
        // Tests that are skipped in each other's cells, or absent from them, can still share a cause.
        let passes = |rows: &[usize], columns: &[usize]| {
            let is_pass =
                |row: usize, at: usize| table.verdict(row, &table.columns[at]) == Some(TestVerdict::Pass);
            columns.iter().any(|&at| rows.iter().any(|&row| is_pass(row, at)))
        };
        let fits = |group: &&mut Group| {
            group.signature == signature && !passes(&rows, &group.columns) && !passes(&group.rows, &columns)
        };
        match groups.iter_mut().find(fits) {
            Some(group) => {
                group.rows.extend(rows);
                group.columns =
                    Vec::from_iter(BTreeSet::from_iter(group.columns.iter().copied().chain(columns)));
            }
            None => groups.push(Group { signature, columns, rows }),
        }
    }
    groups.iter_mut().for_each(|group| group.rows.sort_unstable());
    groups.sort_by_key(|group| Reverse((group.rows.len(), group.columns.len())));
    groups.truncate(MAX_CAUSES);
    groups
}

fn explain(record: &RunRecord, table: &TestTable, group: &Group) -> Option<TestCause> {
    let tests_of = |at: usize| group.rows.iter().filter_map(move |&row| table.test(row, &table.columns[at]));
    let is_ours = |test: &Test| signature_of(*test) == Some(group.signature);
    // The cell as if it had run only the group's tests.
    let narrowed = |at: usize| {
        let rank = |test: &Test| {
            let is_expected = test.note.is_some_and(|note| note.expected.is_some());
            (!is_ours(test), test.verdict != TestVerdict::Pass, !test.verdict.is_failure(), is_expected)
        };
        let cell = table.columns[at].cell;
        let test = tests_of(at).min_by_key(rank).filter(|test| test.verdict != TestVerdict::Missing);
        let note = test.and_then(|test| test.note).cloned().unwrap_or_default();
        CellResult {
            error: Some(note.error),
            signature: note.signature,
            kind: note.kind,
            signal: note.signal,
            stage: note.phase.filter(|phase| phase != "call"),
            expected: note.expected,
            ..cell.with_only(test.map_or(TestVerdict::Skipped, |test| test.verdict))
        }
    };
    let has_them =
        |at: &usize| group.rows.iter().any(|&row| table.verdict(row, &table.columns[*at]).is_some());
    let mut cells: Vec<CellResult> = (0..table.columns.len()).filter(has_them).map(narrowed).collect();
    // Only this cause is wanted, and each other signature would cost a search.
    let others = cells.iter_mut().filter(|cell| cell.signature.as_ref() != Some(group.signature));
    others.for_each(|cell| cell.signature = Some("another".into()));
    let causes = blame::causes_beside(&record.run.axes, &cells, &record.searches);
    let notes =
        || group.columns.iter().copied().flat_map(tests_of).filter(is_ours).filter_map(|test| test.note);
    let afters: BTreeSet<_> =
        notes().filter(|note| note.alone.is_some()).map(|note| note.after.as_ref()).collect();
    let reasons: BTreeSet<_> = notes().filter_map(|note| note.expected.as_ref()).collect();
    Some(TestCause {
        cause: causes.into_iter().find(|cause| cause.signature == *group.signature)?,
        tests: group.rows.iter().map(|&row| table.ids[row].clone()).collect(),
        results: group.columns.iter().map(|&at| table.columns[at].result).collect(),
        expected: reasons.into_iter().cloned().collect(),
        after: afters.first().filter(|_| afters.len() == 1).and_then(|after| after.cloned()),
    })
}

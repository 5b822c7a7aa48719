//! The data of `tests.html`, and what the first page says of the tests.

use std::collections::HashMap;

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use super::{link, recheck_words, tally};
use crate::domain::model::{History, TestChange, TestHistory, TestNote, TestVerdict};
use crate::domain::suite::table::{Column, TestTable};
use crate::report::data::write_script;
use crate::report::folder::Folder;
use crate::report::status::Status;
use crate::report::{Report, hosts, text};

const TESTS_PER_FILE: usize = 200;
const NAMED_ON_FIRST_PAGE: usize = 25;
const MAX_NOTES_OF_A_TEST: usize = 20;
const MAX_CHANGES_OF_A_TEST: usize = 50;

#[derive(Serialize)]
pub struct Overview {
    summary: String,
    /// The first tests that differ: id, link, and how many cells have each result.
    differing: Vec<(String, String, String)>,
    differing_count: usize,
}

#[derive(Serialize)]
struct Note {
    error: String,
    remarks: Vec<String>,
    columns: Vec<usize>,
}

/// Null for a run with no tests.
pub fn write(
    report: &Report,
    history: &History,
    past: &TestHistory,
    folder: &Folder,
) -> Result<Option<Overview>> {
    let Some(tally) = tally(&report.record.cells) else { return Ok(None) };
    let table = TestTable::new(&report.record.cells);
    let (mut patterns, differing) = (HashMap::new(), table.differing());
    let letters: Vec<String> = (0..table.ids.len()).into_par_iter().map(|row| letters(&table, row)).collect();
    let mut distinct = Vec::new();
    let number = |letters| {
        *patterns.entry(letters).or_insert_with(|| {
            distinct.push(letters);
            distinct.len() - 1
        })
    };
    let rows: Vec<usize> = letters.iter().map(number).collect();
    let (axes, columns) = headings(report, &table);
    let data = json!({
        "ids": table.ids, "rows": rows, "patterns": distinct, "differing": differing, "axes": axes, "columns": columns,
        "statuses": statuses(), "worstFirst": String::from_iter(TestVerdict::ALL.map(TestVerdict::letter)),
        "runs": Vec::from_iter(history.runs.iter().copied().map(text::minute)), "testsPerFile": TESTS_PER_FILE,
    });
    write_script(folder, "tests", &data)?;
    write_details(&table, past, folder)?;

    let named = |&row: &usize| {
        let ran = || table.columns.iter().filter(|column| column.has_run());
        let count = |verdict: TestVerdict| {
            let cells = ran().filter(|column| table.verdict(row, column) == Some(verdict)).count();
            (cells > 0).then(|| format!("{} in {}", verdict.name(), text::counted(cells, "cell")))
        };
        let counts = Vec::from_iter(TestVerdict::ALL.into_iter().filter_map(count)).join(", ");
        (text::sentence(table.ids[row]), link(table.ids[row]), counts)
    };
    let (tests, cells) = (text::counted(table.ids.len(), "test"), text::counted(table.columns.len(), "cell"));
    Ok(Some(Overview {
        summary: format!("{tests} in {cells}: {tally}."),
        differing: differing.iter().take(NAMED_ON_FIRST_PAGE).map(named).collect(),
        differing_count: differing.len(),
    }))
}

/// A letter for each cell; a capital for a failure that was expected.
fn letters(table: &TestTable, row: usize) -> String {
    let letter = |column| {
        let is_expected =
            || table.test(row, column).and_then(|test| test.note).is_some_and(|note| note.expected.is_some());
        match table.verdict(row, column) {
            Some(verdict) if verdict.is_bad() && is_expected() => verdict.letter().to_ascii_uppercase(),
            verdict => verdict.map_or('-', TestVerdict::letter),
        }
    };
    table.columns.iter().map(letter).collect()
}

/// A pass is left out: it takes its words from its cell.
fn statuses() -> HashMap<char, Value> {
    use TestVerdict::*;
    let mut statuses = HashMap::new();
    for (verdict, style, mark, meaning) in [
        (Crash, "fail", "✕", "its process died"),
        (Timeout, "fail", "⧗", "ran past its limit"),
        (Fail, "fail", "✕", "failed, or could not be collected"),
        (Missing, "not-run", "·", "did not run here, or was not collected here"),
        (Flaky, "warn", "±", "both failed and passed"),
        (Unjudged, "unproven", "?", "ran, but that says nothing of the software on this cell's GPU"),
        (Skipped, "skipped", "–", "the suite skipped it"),
        (Xfail, "skipped", "x", "failed, as the suite itself expects"),
    ] {
        let (letter, name) = (verdict.letter(), verdict.name());
        statuses.insert(letter, json!({"style": style, "mark": mark, "label": name, "meaning": meaning}));
        let (style, label) = (format!("{style} expected"), format!("{name} (expected)"));
        let expected = json!({"style": style, "mark": mark, "label": label, "meaning": format!("{meaning}; the matrix expects this")});
        statuses.insert(letter.to_ascii_uppercase(), expected);
    }
    statuses
}

/// The axes on which the table's cells differ, and each cell.
fn headings(report: &Report, table: &TestTable) -> (Vec<String>, Vec<Value>) {
    let Report { record, grid, .. } = report;
    let value = |column: &Column, axis| grid.value(column.result, axis);
    let differs = |axis: &usize| {
        table.columns.iter().any(|column| value(column, *axis) != value(&table.columns[0], *axis))
    };
    let axes: Vec<usize> = grid.varying().filter(differs).collect();
    let has_hosts = record.hosts.len() > 1;
    let mut names: Vec<String> = axes.iter().map(|&axis| text::name(&grid.axes[axis].name)).collect();
    names.extend(has_hosts.then(|| "host".to_owned()));
    let is_lone = names.is_empty();
    names.extend(is_lone.then(|| "cell".to_owned()));
    let column = |column: &Column| {
        let (cell, host) = (column.cell, has_hosts.then(|| hosts::host_name(record, column.cell)));
        let mut values: Vec<String> = axes.iter().map(|&axis| text::name(value(column, axis))).collect();
        values.extend(host.clone().into_iter().chain(is_lone.then(|| text::name(&cell.id))));
        let name = grid.describe(column.result) + &host.map_or(String::new(), |host| format!(" on {host}"));
        let pass = Status::of(&cell.with_only(TestVerdict::Pass));
        json!({"id": cell.id, "name": name, "values": values, "pass": pass, "log": cell.log})
    };
    (names, table.columns.iter().map(column).collect())
}

fn write_details(table: &TestTable, past: &TestHistory, folder: &Folder) -> Result<()> {
    let columns: HashMap<_, usize> = table.columns.iter().map(|column| &column.cell.id).zip(0..).collect();
    let mut changes: HashMap<&str, Vec<(u32, usize, String)>> = HashMap::new();
    for TestChange { test, cell, run, before, after, .. } in &past.changes {
        let [before, after] = [before, after].map(|side| side.map_or("not collected", TestVerdict::name));
        let known = changes.entry(test).or_default();
        let column = columns.get(cell).filter(|_| known.len() < MAX_CHANGES_OF_A_TEST);
        known.extend(column.map(|&column| (*run, column, format!("{before} → {after}"))));
    }
    let detail = |row: usize| {
        let mut notes: Vec<(&TestNote, Vec<usize>)> = Vec::new();
        for (at, column) in table.columns.iter().enumerate() {
            let failed = table.verdict(row, column).filter(|verdict| *verdict != TestVerdict::Pass);
            let Some(note) = failed.and_then(|_| table.test(row, column)?.note) else { continue };
            match notes.iter().position(|(known, _)| *known == note) {
                Some(known) => notes[known].1.push(at),
                None if notes.len() < MAX_NOTES_OF_A_TEST => notes.push((note, vec![at])),
                None => {}
            }
        }
        let changes = changes.get(&**table.ids[row]).map_or(&[][..], Vec::as_slice);
        json!({"notes": Vec::from_iter(notes.into_iter().map(shown)), "changes": changes})
    };
    let rows = Vec::from_iter(0..table.ids.len());
    rows.par_chunks(TESTS_PER_FILE).enumerate().try_for_each(|(number, rows)| {
        write_script(folder, &format!("tests-{number}"), &Vec::from_iter(rows.iter().copied().map(detail)))
    })
}

fn shown((note, columns): (&TestNote, Vec<usize>)) -> Note {
    let remarks = [
        note.phase
            .as_ref()
            .filter(|phase| *phase != "call")
            .map(|phase| format!("It ended in the phase {}.", text::name(phase))),
        note.signal.as_ref().map(|signal| format!("It was killed by {}.", text::name(signal))),
        recheck_words(note).map(|words| format!("It {words}.")),
        note.expected.as_ref().map(|reason| format!("Expected: {}", text::sentence(reason))),
    ];
    Note { error: text::sentence(&note.error), remarks: remarks.into_iter().flatten().collect(), columns }
}

//! What `gfxmatrix tests` prints: a table, JSON, or a baseline.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::{recheck_words, tally};
use crate::domain::model::{RunRecord, TestNote, TestVerdict};
use crate::domain::suite::expect;
use crate::domain::suite::table::{Column, TestTable};
use crate::report::grid::Grid;
use crate::report::status::Status;
use crate::report::{hosts, text};
use crate::util::text::{counted, is_unsafe_to_show};

/// With more cells, each result is a letter.
const MAX_SPELT_OUT: usize = 10;
const MAX_ID_CHARS: usize = 1100;
const NOTES_SHOWN: usize = 3;

pub struct Listing<'a> {
    record: &'a RunRecord,
    table: TestTable<'a>,
    rows: Vec<usize>,
}

impl<'a> Listing<'a> {
    pub fn new(record: &'a RunRecord, only_differing: bool) -> Listing<'a> {
        let table = TestTable::new(&record.cells);
        let rows = if only_differing { table.differing() } else { (0..table.ids.len()).collect() };
        Listing { record, table, rows }
    }

    /// Each line starts with words of ours, so a test's name cannot pose as a command to a CI runner.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let (table, grid) = (&self.table, Grid::new(self.record));
        for (number, Column { result, cell, .. }) in (1..).zip(&table.columns) {
            let host =
                (self.record.hosts.len() > 1).then(|| format!(" on {}", hosts::host_name(self.record, cell)));
            let tests = tally([*cell]).unwrap_or_else(|| "its suite did not start".to_owned());
            let (id, values, status) =
                (text::name(&cell.id), grid.describe(*result), Status::of(cell).label());
            writeln!(out, "cell {number}: {id} {values}{}: {status}; {tests}", host.unwrap_or_default())?;
        }
        let is_wide = table.columns.len() > MAX_SPELT_OUT;
        if is_wide {
            let letters = TestVerdict::ALL.map(|verdict| format!("{} {}", verdict.letter(), verdict.name()));
            writeln!(out, "\nA letter for each cell: {}", letters.join(", "))?;
        } else {
            let numbers: String = (1..=table.columns.len()).map(|number| format!("{number:<9}")).collect();
            writeln!(out, "\n{numbers}test")?;
        }
        for &row in &self.rows {
            for column in &table.columns {
                match (table.verdict(row, column), is_wide) {
                    (verdict, true) => write!(out, "{}", verdict.map_or('-', TestVerdict::letter))?,
                    (verdict, false) => write!(out, "{:<9}", verdict.map_or("-", TestVerdict::name))?,
                }
            }
            writeln!(out, "{}{}", if is_wide { " " } else { "" }, text::line(table.ids[row], MAX_ID_CHARS))?;
            let tests = table.columns.iter().filter_map(|column| table.test(row, column));
            let notes: BTreeSet<_> = tests
                .filter(|test| test.verdict.is_failure())
                .filter_map(|test| test.note)
                .map(words)
                .collect();
            notes.iter().take(NOTES_SHOWN).try_for_each(|note| writeln!(out, "    | {note}"))?;
        }
        let differing = (0..table.ids.len()).filter(|&row| table.differs(row)).count();
        writeln!(
            out,
            "\n{}, of which {differing} with results that differ between cells",
            counted(table.ids.len(), "test")
        )
    }
}

fn words(note: &TestNote) -> String {
    let expected = note.expected.as_ref().map(|reason| format!("expected: {}", text::name(reason)));
    let remarks: String =
        recheck_words(note).into_iter().chain(expected).map(|remark| format!(" ({remark})")).collect();
    text::line(&note.error, 200) + &remarks
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a str,
    results: BTreeMap<&'a str, TestVerdict>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    details: BTreeMap<&'a str, &'a TestNote>,
}

/// Made one at a time, since all of them may not fit in memory.
struct Rows<'a>(&'a Listing<'a>);

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let table = &self.0.table;
        serializer.collect_seq(self.0.rows.iter().map(|&at| {
            let mut row = Row { id: table.ids[at], results: BTreeMap::new(), details: BTreeMap::new() };
            for column in &table.columns {
                let (id, verdict) = (column.cell.id.as_str(), table.verdict(at, column));
                // Of a cell that several hosts ran, the worst result counts.
                let Some(verdict) = verdict.filter(|new| row.results.get(id).is_none_or(|old| new < old))
                else {
                    continue;
                };
                row.results.insert(id, verdict);
                row.details.remove(id);
                row.details.extend(table.test(at, column).and_then(|test| test.note).map(|note| (id, note)));
            }
            row
        }))
    }
}

impl Serialize for Listing<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let cell = |Column { cell, .. }: &Column| {
            let on_gpu = cell.with_only(TestVerdict::Pass).works_on_gpu();
            json!({"id": cell.id, "axes": cell.axes, "verdict": cell.verdict, "evidence": cell.evidence, "passes_are_on_gpu": on_gpu})
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("run", &self.record.run.id)?;
        map.serialize_entry("cells", &Vec::from_iter(self.table.columns.iter().map(cell)))?;
        map.serialize_entry("tests", &Rows(self))?;
        map.end()
    }
}

/// TOML to append to the matrix. It is empty when every failure was expected.
pub fn baseline(record: &RunRecord) -> String {
    let reason = quoted(&format!("failed on {}", text::date(record.run.started)));
    let rule = |expect::Rule { when, patterns }| {
        let values =
            |labels: &Vec<String>| Vec::from_iter(labels.iter().map(|label| quoted(label))).join(", ");
        let terms =
            Vec::from_iter(when.iter().map(|(axis, labels)| format!("{} = [{}]", key(axis), values(labels))));
        let when =
            if terms.is_empty() { String::new() } else { format!("when = {{ {} }}\n", terms.join(", ")) };
        let tests: String = patterns.iter().map(|pattern| format!("  {},\n", quoted(pattern))).collect();
        format!("\n[[expect]]\n{when}reason = {reason}\ntests = [\n{tests}]\n")
    };
    expect::baseline(&record.cells).into_iter().map(rule).collect()
}

fn key(name: &str) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_bare { name.to_owned() } else { quoted(name) }
}

/// On one line, and with nothing that a terminal would act on.
fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() || is_unsafe_to_show(c) => format!("\\U{:08X}", c as u32),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

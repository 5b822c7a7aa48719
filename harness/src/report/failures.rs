//! A cause as the pages show it: with advice, its cells, and since when.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::causes::Cause;
use super::status::Status;
use super::{Report, text};
use crate::domain::diagnosis::Rules;
use crate::domain::model::{CellResult, History, RunRecord, Verdict};
use crate::domain::names::Signature;

#[derive(Debug, Serialize)]
pub struct Failure {
    /// Made from the signature, so that a link to it outlives the night.
    pub page: String,
    pub summary: String,
    pub affected: String,
    /// All the counts, for a reader who asks for details.
    pub support: String,
    pub error: String,
    pub caveat: Option<String>,
    pub alternatives: Vec<String>,
    pub statuses: Vec<Status>,
    /// The reasons of the `[[expect]]` rules, each with its link if it is one.
    pub expected: Vec<(String, Option<String>)>,
    pub advice: Option<Advice>,
    /// The day on which its longest unbroken spell began.
    pub since: String,
    pub since_words: String,
    pub is_new: bool,
    /// Positions in the record.
    #[serde(skip)]
    pub results: Vec<usize>,
    /// The targets on which it was really seen.
    #[serde(skip)]
    pub real_targets: BTreeSet<String>,
}

#[derive(Debug, Serialize)]
pub struct Advice {
    pub title: String,
    pub causes: Vec<String>,
    pub advice: String,
    pub source: Option<String>,
}

impl Advice {
    pub fn for_kind(rules: &Rules, kind: Option<&str>) -> Option<Advice> {
        let kind = rules.kind(kind?)?;
        Some(Advice {
            title: kind.title.clone(),
            causes: kind.causes.clone(),
            advice: kind.advice.clone(),
            source: text::web_link(&kind.source),
        })
    }
}

/// Such as "affects 6 cells". `blame` counts every pass alike, so this warns wherever some prove nothing.
pub fn affected_in(record: &RunRecord) -> impl Fn(&Cause) -> String + use<> {
    let doubtful = |cell: &CellResult| cell.verdict == Verdict::Pass && !Status::of(cell).is_real_pass();
    let rider =
        if record.cells.iter().any(doubtful) { " (not every pass was measured on a real GPU)" } else { "" };
    move |cause| format!("affects {}{rider}", text::counted(cause.cells.len(), "cell"))
}

/// The key by which `blame::causes` groups failures.
fn signature_of(cell: &CellResult) -> &str {
    cell.signature.as_deref().or(cell.error.as_deref()).unwrap_or(cell.verdict.name())
}

/// One for each cause, in the same order. `signatures` are the history's, scrubbed as the record is.
pub fn failures(report: &Report, history: &History, signatures: &[Signature]) -> Vec<Failure> {
    let cells = &report.record.cells;
    let mut by_signature: HashMap<&str, Vec<usize>> = HashMap::new();
    for (result, cell) in cells.iter().enumerate().filter(|(_, cell)| cell.verdict.is_failure()) {
        by_signature.entry(signature_of(cell)).or_default().push(result);
    }
    let affected = affected_in(report.record);
    let failure = |cause: &Cause| {
        let results = by_signature.remove(cause.signature.as_str()).unwrap_or_default();
        let members = || results.iter().map(|&result| &cells[result]);
        let spell =
            members().filter_map(|cell| Spell::of(cell, history, signatures)).min_by_key(|spell| spell.first);
        let (since, since_words, is_new) = since(spell, history, report.record.run.started);
        let reasons: BTreeSet<_> = members().filter_map(|cell| cell.expected.as_deref()).collect();
        let real = members().filter(|cell| Status::of(cell).is_real_failure());
        Failure {
            page: format!("failures/{}.html", crate::util::digest::digest(&cause.signature, 12)),
            summary: text::capitalised(&text::sentence(&cause.summary)),
            affected: text::capitalised(&affected(cause)),
            support: text::sentence(&cause.support),
            error: text::sentence(&cause.error),
            caveat: cause.caveat.as_deref().map(text::sentence),
            alternatives: cause
                .alternatives
                .iter()
                .take(5)
                .map(|other| text::sentence(&other.summary))
                .collect(),
            statuses: super::status::tally(members()).into_keys().collect(),
            expected: reasons
                .iter()
                .take(3)
                .map(|reason| (text::sentence(reason), text::web_link(reason)))
                .collect(),
            advice: Advice::for_kind(report.rules, cause.kind.as_deref()),
            since,
            since_words,
            is_new,
            real_targets: real.map(|cell| cell.gfx.to_string()).collect(),
            results,
        }
    };
    report.causes.iter().map(failure).collect()
}

/// The latest runs in which a cell failed as it does now. Runs that could not judge it do not end one.
struct Spell {
    first: usize,
    /// The run before the spell, and whether the cell really passed in it.
    before: Option<(usize, bool)>,
}

impl Spell {
    /// With no such run in the history, the spell begins after its end.
    fn of(cell: &CellResult, history: &History, signatures: &[Signature]) -> Option<Spell> {
        let mut status = Status::of_past(cell);
        let mut spell = Spell { first: history.runs.len(), before: None };
        for run in history.cells.get(&cell.id)?.chunk_by(|a, b| a.run == b.run).rev() {
            let mut seen = run.iter().filter_map(|past| signatures.get(past.signature? as usize));
            if seen.any(|signature| signature.as_str() == signature_of(cell)) {
                spell.first = run[0].run as usize;
            } else if run.iter().any(|past| past.verdict.is_conclusive()) {
                spell.before =
                    Some((run[0].run as usize, run.iter().any(|past| status(past).is_real_pass())));
                break;
            }
        }
        Some(spell)
    }
}

fn since(spell: Option<Spell>, history: &History, now: jiff::Timestamp) -> (String, String, bool) {
    let time = |run: usize| history.runs.get(run).copied().unwrap_or(now);
    let first = spell.as_ref().map_or(now, |spell| time(spell.first));
    let (day, before) = (text::date(first), spell.and_then(|spell| spell.before));
    let words = match (first >= now, before) {
        (true, None) => "First seen in this run; its cells have no earlier result".to_owned(),
        (true, Some((run, true))) => format!("New in this run; last passed on {}", text::date(time(run))),
        (true, Some(_)) => "New in this run".to_owned(),
        (false, None) => format!("Since {day} at least, the oldest result kept"),
        (false, Some((run, true))) => format!("Since {day}; last passed on {}", text::date(time(run))),
        (false, Some(_)) => format!("Since {day}"),
    };
    (day, words, first >= now && before.is_some())
}

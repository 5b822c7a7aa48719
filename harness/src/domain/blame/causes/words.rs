//! Puts a cause into plain words.

use super::ABSENT;
use super::separate::{Condition, Term};
use super::table::Table;
use crate::domain::model::{AxisInfo, AxisKind, Verdict};
use crate::util::text::counted_as;

/// How many conditions, and how many values of one axis, a sentence spells out.
const CONDITIONS_SPELT: usize = 3;
const VALUES_SPELT: usize = 8;

/// Such as "aborts in init".
pub fn symptom(verdict: Verdict, signal: Option<&str>, stage: Option<&str>) -> String {
    let verb = match (verdict, signal) {
        (Verdict::Crash, Some("SIGABRT")) => "aborts",
        (Verdict::Crash, Some("SIGSEGV")) => "segfaults",
        (Verdict::Crash, _) => "crashes",
        (Verdict::Timeout, _) => "times out",
        (Verdict::Flaky, _) => "sometimes fails",
        (Verdict::Fallback, _) => return "does not run on the GPU asked for".into(),
        (Verdict::Uninstallable, _) => return "cannot be installed".into(),
        _ => "fails",
    };
    stage.map_or(verb.into(), |stage| format!("{verb} in {stage}"))
}

/// Such as "when QD_ARCH=cpu and quadrants is 1.3.0 or older".
pub fn when(table: &Table, conditions: &[Condition]) -> String {
    let mut clauses: Vec<String> =
        conditions.iter().take(CONDITIONS_SPELT).map(|condition| clause(table, condition)).collect();
    if conditions.len() > CONDITIONS_SPELT {
        let more = conditions.len() - CONDITIONS_SPELT;
        clauses.push(format!("under {}", counted_as(more, "further condition", "further conditions")));
    }
    clauses.join(", or ")
}

fn clause(table: &Table, condition: &[Term]) -> String {
    let mut terms: Vec<(&AxisInfo, Vec<usize>)> = condition
        .iter()
        .map(|term| (&table.columns[term.column].axis, term.values.iter().copied().collect()))
        .collect();
    // A list or a range reads best at the end.
    terms.sort_by_key(|(_, values)| values.len() > 1);
    let terms: Vec<String> = terms.iter().map(|(axis, values)| term(axis, values)).collect();
    format!("when {}", terms.join(" and "))
}

fn term(axis: &AxisInfo, values: &[usize]) -> String {
    let label = |value: usize| match axis.values[value].as_str() {
        ABSENT => "absent",
        "" => "empty",
        label => label,
    };
    if let [value] = *values
        && axis.kind == AxisKind::Env
        && !["", ABSENT, crate::domain::model::UNSET].contains(&axis.values[value].as_str())
    {
        return format!("{}={}", axis.name, label(value));
    }
    // Images are in the order that they were listed, which need not be by age.
    let has_age = axis.kind != AxisKind::Image;
    let mut parts: Vec<String> = Vec::new();
    for run in values.chunk_by(|&a, &b| a + 1 == b && b < axis.ordered) {
        let (first, last) = (run[0], run[run.len() - 1]);
        match (first == 0, last + 1 == axis.ordered) {
            (true, false) if has_age && run.len() > 1 => parts.push(format!("{} or older", label(last))),
            (false, true) if has_age && run.len() > 1 => parts.push(format!("{} or newer", label(first))),
            _ if run.len() > 2 => parts.push(format!("from {} to {}", label(first), label(last))),
            _ => parts.extend(run.iter().map(|&value| label(value).to_owned())),
        }
    }
    if parts.len() > VALUES_SPELT {
        return format!("{} is one of {} values", axis.name, values.len());
    }
    let last = parts.pop().unwrap_or_default();
    let comma = if parts.iter().chain([&last]).any(|part| part.contains(' ')) { "," } else { "" };
    if parts.is_empty() {
        format!("{} is {last}", axis.name)
    } else {
        format!("{} is {}{comma} or {last}", axis.name, parts.join(", "))
    }
}

/// The results on one side of a condition, apart from the failures that it explains.
pub struct Tally {
    pub passes: usize,
    pub other_failures: usize,
    pub unjudged: usize,
}

/// Such as "6 of 6 such cells fail, all 10 others pass".
pub fn support(failures: usize, inside: &Tally, outside: &Tally, has_condition: bool) -> String {
    let another_way = |count| counted_as(count, "fails another way", "fail another way");
    let judged = failures + inside.passes + inside.other_failures;
    let such = if has_condition { "such " } else { "" };
    let mut text =
        format!("{failures} of {judged} {such}cells {}", if failures == 1 { "fails" } else { "fail" });
    let mut rest = Vec::new();
    if inside.other_failures > 0 {
        text += " this way";
        rest.push(another_way(inside.other_failures));
    }
    if inside.passes > 0 {
        rest.push(counted_as(inside.passes, "passes", "pass"));
    }
    if !rest.is_empty() {
        text += &format!(" ({})", rest.join(", "));
    }
    text += &match (outside.passes, outside.other_failures) {
        (0, 0) => String::new(),
        (1, 0) => ", the other one passes".into(),
        (0, 1) => ", the other one fails another way".into(),
        (passes, 0) => format!(", all {passes} others pass"),
        (0, failing) => format!(", all {failing} others fail another way"),
        (passes, failing) => format!(
            "; of the {} others, {} and {}",
            passes + failing,
            counted_as(passes, "passes", "pass"),
            another_way(failing)
        ),
    };
    let unjudged = inside.unjudged + outside.unjudged;
    if unjudged > 0 {
        text += &format!("; {} not judged", counted_as(unjudged, "more cell was", "more cells were"));
        if has_condition && inside.unjudged > 0 {
            text += &format!(" ({})", counted_as(inside.unjudged, "such cell", "such cells"));
        }
    }
    text
}

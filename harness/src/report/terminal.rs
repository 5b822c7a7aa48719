//! The run in a few lines.

use std::collections::BTreeMap;

use serde::Serialize;

use super::causes::Cause;
use super::grid::Grid;
use super::status::{self, Status};
use super::{hosts, text};
use crate::domain::model::{CellResult, RunRecord, Verdict};
use crate::domain::spec::title;
use crate::util::secrets;
use crate::util::text::{head, one_line};

const MAX_CAUSES: usize = 8;
const MAX_REASONS: usize = 6;
const MAX_WARNINGS: usize = 20;

/// The cells that say nothing about the software for one reason.
#[derive(Debug, Serialize)]
pub struct Unjudged {
    pub status: Status,
    pub count: usize,
    pub reason: String,
    /// To the first of them.
    pub link: String,
}

/// Harness errors first, then the commonest reasons.
pub fn unjudged(record: &RunRecord) -> Vec<Unjudged> {
    let mut groups: BTreeMap<_, Unjudged> = BTreeMap::new();
    for cell in record.cells.iter().filter(|cell| !cell.says_something()) {
        let (status, reason) = (Status::of(cell), cell.error.as_deref().unwrap_or("no reason was recorded"));
        let new =
            || Unjudged { status, count: 0, reason: text::sentence(reason), link: text::cell_link(&cell.id) };
        groups.entry((status, reason)).or_insert_with(new).count += 1;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (group.status.state != status::State::Error, std::cmp::Reverse(group.count)));
    groups
}

/// What a reader must know about the run as a whole.
pub fn warnings(record: &RunRecord) -> Vec<String> {
    let run = &record.run;
    let mut warnings: Vec<_> =
        run.warnings.iter().take(MAX_WARNINGS).map(|warning| text::sentence(warning)).collect();
    if run.warnings.len() > MAX_WARNINGS {
        warnings.push(format!("{} more warnings are in results.json.", run.warnings.len() - MAX_WARNINGS));
    }
    warnings.extend(super::metrics::warnings(record));
    if run.finished.is_none() {
        warnings.push("This run did not finish, so some cells may have no result.".to_owned());
    }
    warnings
}

/// Such as "16 results: 6 crash, 10 pass on CPU; 8 cells not run".
pub fn headline(record: &RunRecord, grid: &Grid) -> String {
    let mut line =
        format!("{}: {}", text::counted(record.cells.len(), "result"), status::tally_text(&record.cells));
    let not_run = grid.not_run();
    if not_run > 0.0 {
        line += &format!("; {} of the matrix's cells not run", text::amount(not_run));
    }
    line
}

/// The cells that were expected to fail and did not.
pub fn unexpected_passes(record: &RunRecord) -> Option<String> {
    let reasons: Vec<_> = record.cells.iter().filter_map(|cell| cell.unexpected_pass.as_ref()).collect();
    let cells = text::counted(reasons.len(), "cell");
    (!reasons.is_empty()).then(|| format!("{cells} did not fail as expected: {}", text::listed(reasons, 3)))
}

/// Counts, causes in words, and the reasons for errors and skips. Each line starts with words of
/// ours, so a log's text cannot pose as a command to a CI runner.
pub fn terminal_summary(record: &RunRecord, causes: &[Cause]) -> String {
    let (grid, affected) = (Grid::new(record), super::failures::affected_in(record));
    let mut lines = vec![headline(record, &grid)];
    lines.extend(super::suite::tally(&record.cells).map(|tally| format!("tests, over all cells: {tally}")));
    for cause in causes.iter().take(MAX_CAUSES) {
        let flags = [(cause.expected, " (expected)"), (cause.simulated, " (simulated)")];
        let flags: String = flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag).collect();
        lines.push(format!("cause{flags}: {}; {}", text::sentence(&cause.summary), affected(cause)));
        lines.push(format!("  | {}", text::line(&secrets::redact(&cause.error), 200)));
        lines.extend(
            (!cause.tests.is_empty()).then(|| format!("  tests: {}", super::suite::named(&cause.tests))),
        );
        lines.extend(cause.caveat.iter().map(|caveat| format!("  note: {}", text::sentence(caveat))));
    }
    if causes.len() > MAX_CAUSES {
        lines.push(format!("and {} in the report", text::counted(causes.len() - MAX_CAUSES, "more cause")));
    }
    let slow = super::metrics::causes(record);
    lines.extend(
        slow.iter().take(MAX_CAUSES).map(|cause| format!("cause: {}; {}", cause.summary, cause.support)),
    );
    for found in hosts::disagreements(record, &grid).iter().take(MAX_REASONS) {
        let [here, there] =
            found.sides.each_ref().map(|(host, status)| format!("{} on {host}", status.label()));
        lines.push(format!("hosts disagree on {}: {here}, {there}", found.cell));
    }
    let groups = unjudged(record);
    let reasons = groups.iter().take(MAX_REASONS);
    lines
        .extend(reasons.map(|group| format!("{} ({}): {}", group.status.label(), group.count, group.reason)));
    if groups.len() > MAX_REASONS {
        lines.push(format!("and {} in the report", text::counted(groups.len() - MAX_REASONS, "more reason")));
    }
    lines.extend(super::virtual_gpus::note(&record.cells).map(|note| format!("note: {note}")));
    lines.extend(unexpected_passes(record).map(|passes| format!("note: {passes}")));
    lines.extend(warnings(record).iter().map(|warning| format!("warning: {warning}")));
    secrets::redact(&lines.join("\n")).into_owned()
}

/// A cell that has just ended, such as "crash (expected) 5f3a9c1e torch=2.9: Aborted".
pub fn result_line(result: &CellResult) -> String {
    let notes = [
        (result.expected.is_some(), " (expected)"),
        (result.reused, " (unchanged)"),
        (result.is_simulated() && !result.is_virtual(), " (simulated)"),
        (result.is_virtual() && result.verdict.is_failure(), " (virtual)"),
        (
            result.verdict == Verdict::Pass
                && result.wants_gpu()
                && !result.works_on_gpu()
                && !result.is_virtual(),
            " (not shown to work on the GPU)",
        ),
    ];
    let notes: String = notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| *note).collect();
    let error = result.error.as_deref().and_then(|error| error.lines().next());
    let error = error.map_or(String::new(), |error| format!(": {}", head(error, 160)));
    let title = one_line(&title(&result.axes));
    let tests = super::suite::tally([result]).map_or(String::new(), |tally| format!(" (tests: {tally})"));
    let is_virtual_pass = result.is_virtual() && result.verdict == Verdict::Pass;
    let verdict = if is_virtual_pass { Status::of(result).label() } else { result.verdict.name().to_owned() };
    format!("{verdict}{notes} {} {title}{tests}{error}", result.id)
}

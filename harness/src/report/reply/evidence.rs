//! The runs behind a reply, as a list, where a table of the matrix would be mostly holes.

use std::collections::{BTreeSet, HashSet};

use crate::domain::model::{Axes, RunRecord, StepOutcome, UNSET};
use crate::report::grid::Grid;
use crate::report::markdown::escape;
use crate::report::status::Status;
use crate::report::text;

const MAX_ROWS: usize = 60;

/// Whether every cell has a result, and the reported one is among them.
pub fn fills_a_table(record: &RunRecord) -> bool {
    let ran: HashSet<_> =
        record.cells.iter().filter(|cell| !cell.is_reported()).map(|cell| &cell.id).collect();
    ran.len() > 1
        && record.cells.iter().all(|cell| ran.contains(&cell.id))
        && Grid::new(record).not_run() == 0.0
}

pub fn runs(record: &RunRecord) -> Vec<String> {
    let mut rows: Vec<(Axes, String)> = Vec::new();
    for cell in record.cells.iter().filter(|cell| !cell.is_reported()) {
        let mut axes = cell.axes.clone();
        for (axis, label) in &mut axes {
            label.clone_from(cell.versions.get(axis.as_str()).unwrap_or(&label.clone()));
        }
        let status = Status::of(cell);
        rows.push((axes, format!("{} {}", status.mark(), status.label())));
    }
    for search in &record.searches {
        for step in &search.steps {
            let outcome = match step.outcome {
                StepOutcome::Pass if search.simulated => "≈ no failure on a virtual GPU",
                StepOutcome::Pass => "○ no failure",
                StepOutcome::SameFailure => "✕ the same failure",
                StepOutcome::OtherFailure => "≠ another failure",
                StepOutcome::Untestable => "– could not be tested",
            };
            rows.push((step.axes.clone(), outcome.to_owned()));
        }
    }
    let mut listed = HashSet::new();
    rows.retain(|(axes, outcome)| listed.insert((axes.clone(), outcome.starts_with('✕'))));
    let Some((first, _)) = rows.first() else { return Vec::new() };
    let names: BTreeSet<_> = rows.iter().flat_map(|(axes, _)| axes.keys()).collect();
    let (varied, fixed): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| rows.iter().any(|(axes, _)| axes.get(*name) != first.get(*name)));
    let mut blocks = vec!["| Run with | Result |\n| --- | --- |\n".to_owned()];
    for (axes, outcome) in rows.iter().take(MAX_ROWS) {
        let set = varied.iter().filter_map(|name| Some((name, axes.get(*name)?)));
        let set = set.filter(|(name, value)| *value != UNSET || first.contains_key(**name));
        let set: Vec<String> = set.map(|(name, value)| format!("{name}={}", text::name(value))).collect();
        let set =
            if set.is_empty() { "the set-up below".to_owned() } else { text::line(&set.join(", "), 300) };
        blocks.push(format!("| {} | {outcome} |\n", escape(&set)));
    }
    blocks.extend(
        (rows.len() > MAX_ROWS).then(|| format!("\n_{} more runs are left out._\n", rows.len() - MAX_ROWS)),
    );
    let fixed = text::listed(fixed.iter().map(|name| format!("{name}={}", first[*name])), 20);
    blocks.extend((!fixed.is_empty()).then(|| format!("\nIn every run: {}.\n", escape(&fixed))));
    blocks
}

//! What `run` and `diff` do with a diff: show it, and fail on it.

use std::io::Write;

use anyhow::Result;

use super::output;
use crate::domain::change::{self, Change, Diff};
use crate::domain::exit::Exit;
use crate::domain::model::RunRecord;
use crate::report;

const MAX_LINE_CHARS: usize = 400;
/// GitHub takes a step summary of 1 MiB, and the report's part has up to 600 kB.
const MAX_MARKDOWN_BYTES: usize = 300_000;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum FailOn {
    /// Any failure that is not expected
    Failure,
    /// Such a failure in a cell that passed when it was last judged
    Regression,
    /// Such a failure in a new cell, or one that differs from the cell's last failure
    NewFailure,
    /// A pass in a cell that an [[expect]] rule covers
    UnexpectedPass,
}

impl FailOn {
    pub fn judge(findings: &[FailOn], record: &RunRecord, diff: &Diff) -> Exit {
        let is_found = |finding: &FailOn| match finding {
            FailOn::Failure => record.cells.iter().any(|cell| cell.is_unexpected_failure()),
            FailOn::Regression => diff.regressions.iter().any(Change::is_unexpected_failure),
            FailOn::NewFailure => diff.new.iter().chain(&diff.changed).any(Change::is_unexpected_failure),
            FailOn::UnexpectedPass => !diff.unexpected_passes.is_empty(),
        };
        if findings.iter().any(is_found) { Exit::Unexpected } else { Exit::Success }
    }
}

/// The diff with what the report of `record` leaves out left out.
pub fn shown(diff: &Diff, record: &RunRecord, publish: bool) -> Result<Diff> {
    let mut diff = diff.clone();
    if publish {
        diff.drop_host_names();
    }
    report::scrubbed(record, publish, &diff)
}

/// Each line starts with a mark of ours, so a log's text cannot pose as a command to a CI runner.
pub fn text(diff: &Diff) -> String {
    let mut text = one_line(&change::headline(diff));
    for section in change::sections(diff) {
        text += &format!("\n{}:", section.title);
        for (depth, line) in section.items.iter().flat_map(|item| item.iter().enumerate()) {
            text += &format!("\n{} {}", if depth == 0 { "  -" } else { "    |" }, one_line(line));
        }
    }
    text
}

pub fn markdown(diff: &Diff) -> String {
    let mut text = format!("## What is new\n\n**{}**\n", report::escape_markdown(&change::headline(diff)));
    for section in change::sections(diff) {
        text += &format!("\n### {}\n\n", section.title);
        for (depth, line) in section.items.iter().flat_map(|item| item.iter().enumerate()) {
            if text.len() > MAX_MARKDOWN_BYTES {
                return text + "\n_`diff --json` has the rest._\n";
            }
            text += &format!(
                "{}- {}\n",
                if depth == 0 { "" } else { "  " },
                report::escape_markdown(&one_line(line))
            );
        }
    }
    text
}

fn one_line(text: &str) -> String {
    crate::util::text::line(text, MAX_LINE_CHARS)
}

/// In a GitHub Actions job, adds the news and then the report's summary to the job's page.
pub fn append_step_summary(diff: &Diff, out: &std::path::Path) {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return };
    let append = || {
        let summary = std::fs::read_to_string(out.join("summary.md"))?;
        let mut file = std::fs::File::options().append(true).create(true).open(&path)?;
        file.write_all(format!("{}\n{summary}\n", markdown(diff)).as_bytes())
    };
    // The results stand without it.
    if let Err(error) = append() {
        output::message(format_args!("warning: cannot add to the step summary {}: {error}", path.display()));
    }
}

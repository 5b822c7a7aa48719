//! `--fail-on`: which findings make a run or a diff exit with status 1.

use crate::domain::change::{Change, Diff};
use crate::domain::exit::Exit;
use crate::domain::model::RunRecord;

#[derive(Clone, Copy, PartialEq)]
pub enum FailOn {
    Failure,
    Regression,
    NewFailure,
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

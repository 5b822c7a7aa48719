//! `--fail-on`: which findings make a run or a diff exit with status 1.

use crate::domain::change::{Change, Diff};
use crate::domain::exit::Exit;
use crate::domain::metrics::changes::unreported;
use crate::domain::model::RunRecord;

#[derive(Clone, Copy, PartialEq)]
pub enum FailOn {
    Failure,
    Regression,
    NewFailure,
    UnexpectedPass,
    Metric,
}

impl FailOn {
    /// Why finding no worse metric would prove nothing, if that is asked and none was found.
    pub fn metric_gaps(findings: &[FailOn], record: &RunRecord, diff: &Diff) -> Vec<String> {
        if !findings.contains(&FailOn::Metric) || FailOn::judge(findings, record, diff) != Exit::Success {
            return Vec::new();
        }
        let mut gaps = Vec::new();
        if record.run.metrics.is_empty() {
            gaps.push(
                "--fail-on metric has nothing to compare, since the matrix has no [metrics]".to_owned(),
            );
        } else if unreported(record).len() == record.run.metrics.0.len()
            || !record.cells.iter().any(|cell| cell.has_sound_metrics())
        {
            gaps.push("no cell passed and reported a metric of [metrics]".to_owned());
        }
        gaps.extend(diff.unsure_metrics.iter().find(|change| change.lacks_evidence()).map(|change| {
            let reason = match change.after {
                Some(_) => "each run has only one sample of it; use --repeat",
                None => "it is no longer reported",
            };
            format!("cannot tell whether {} got worse in the cell {}: {reason}", change.metric, change.id)
        }));
        gaps
    }

    pub fn judge(findings: &[FailOn], record: &RunRecord, diff: &Diff) -> Exit {
        let is_found = |finding: &FailOn| match finding {
            FailOn::Failure => record.cells.iter().any(|cell| cell.is_unexpected_failure()),
            FailOn::Regression => diff.regressions.iter().any(Change::is_unexpected_failure),
            FailOn::NewFailure => diff.new.iter().chain(&diff.changed).any(Change::is_unexpected_failure),
            FailOn::Metric => diff.metrics.iter().any(|change| change.worse),
            FailOn::UnexpectedPass => !diff.unexpected_passes.is_empty(),
        };
        if findings.iter().any(is_found) { Exit::Unexpected } else { Exit::Success }
    }
}

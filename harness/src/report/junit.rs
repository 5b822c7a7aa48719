//! JUnit XML: a suite for each target. A pass that proves nothing about its GPU is skipped, not green.

use std::collections::BTreeMap;
use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::status::{State, Status};
use super::{Report, hosts, terminal, text};
use crate::domain::model::CellResult;

/// Sums of longer times could overflow.
const MAX_SECONDS: f64 = 1e7;

pub fn junit(report: &Report) -> quick_junit::Report {
    let record = report.record;
    let mut suites: BTreeMap<String, Vec<TestCase>> = BTreeMap::new();
    for (result, cell) in record.cells.iter().enumerate() {
        let target = if cell.wants_gpu() { text::name(cell.gfx.as_str()) } else { "CPU".to_owned() };
        let mut name = report.grid.describe(result);
        if record.hosts.len() > 1 && cell.host.is_some() {
            name += &format!(" on {}", hosts::host_name(record, cell));
        }
        let mut case = TestCase::new(name, outcome(cell));
        case.set_classname(format!("{}.{target}", report.title()));
        case.set_time(Duration::try_from_secs_f64(cell.seconds.min(MAX_SECONDS)).unwrap_or_default());
        case.add_property(("cell", text::name(&cell.id).as_str()));
        case.add_property(("status", Status::of(cell).label().as_str()));
        suites.entry(target).or_default().push(case);
    }
    for warning in terminal::warnings(record) {
        let mut skipped = TestCaseStatus::skipped();
        skipped.set_message(&warning);
        suites.entry("warnings".to_owned()).or_default().push(TestCase::new(warning, skipped));
    }
    let mut junit = quick_junit::Report::new(report.title());
    for (name, cases) in suites {
        let mut suite = TestSuite::new(name);
        suite.add_test_cases(cases);
        junit.add_test_suite(suite);
    }
    junit.add_test_suites(super::suite::junit::suites(report));
    junit
}

fn outcome(cell: &CellResult) -> TestCaseStatus {
    let status = Status::of(cell);
    let mut outcome = match status.state {
        _ if status.is_real_pass() => return TestCaseStatus::success(),
        State::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
        _ if cell.is_unexpected_failure() && !cell.is_reported() => {
            TestCaseStatus::non_success(NonSuccessKind::Failure)
        }
        _ => TestCaseStatus::skipped(),
    };
    let why = cell.error.as_deref().map_or_else(|| status.meaning(), text::sentence);
    let notes =
        [("stage", &cell.stage), ("expected", &cell.expected), ("log", &cell.log), ("rerun", &cell.rerun)];
    let notes = notes
        .iter()
        .filter_map(|(name, value)| Some(format!("{name}: {}", text::line(value.as_ref()?, 2000))));
    outcome.set_type(cell.verdict.name());
    outcome.set_message(format!("{}: {why}", status.label()));
    outcome.set_description(notes.collect::<Vec<_>>().join("\n"));
    outcome
}

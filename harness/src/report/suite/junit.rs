//! A JUnit suite for the tests of each cell. Only a pass on what the cell asked for is green.

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::recheck_words;
use crate::domain::model::{Test, TestVerdict};
use crate::report::status::Status;
use crate::report::{Report, hosts, text};

/// CI systems refuse larger files. A run with more lists its failures alone.
const MAX_CASES: usize = 50_000;

pub fn suites(report: &Report) -> Vec<TestSuite> {
    let Report { record, grid, .. } = report;
    let sheets =
        || record.cells.iter().enumerate().filter_map(|(result, cell)| Some((result, cell, cell.sheet()?)));
    let lists_all = sheets().map(|(.., sheet)| sheet.verdicts().len()).sum::<usize>() <= MAX_CASES;
    let share = if lists_all { MAX_CASES } else { MAX_CASES.div_ceil(sheets().count()) };
    let is_news = |test: &Test| test.verdict.is_bad() && test.note.is_none_or(|note| note.expected.is_none());
    let suite = sheets().map(|(result, cell, sheet)| {
        let host = (record.hosts.len() > 1).then(|| format!(" on {}", hosts::host_name(record, cell)));
        let mut suite = TestSuite::new(grid.describe(result) + &host.unwrap_or_default());
        suite.add_property(("cell", text::name(&cell.id).as_str()));
        let pass = Status::of(&cell.with_only(TestVerdict::Pass));
        let listed = sheet.iter().filter(|test| lists_all || is_news(test)).take(share);
        suite.add_test_cases(listed.map(|test| case(test, is_news(&test), pass)));
        let left_out = sheet.verdicts().len() - suite.test_cases.len();
        if left_out > 0 {
            let name = format!("{} more, which results.json has", text::counted(left_out, "test"));
            suite.add_test_case(TestCase::new(name, TestCaseStatus::skipped()));
        }
        suite
    });
    suite.collect()
}

fn case(test: Test, is_news: bool, pass: Status) -> TestCase {
    let mut status = match test.verdict {
        TestVerdict::Pass if pass.is_real_pass() => TestCaseStatus::success(),
        _ if is_news => TestCaseStatus::non_success(NonSuccessKind::Failure),
        _ => TestCaseStatus::skipped(),
    };
    status.set_type(test.verdict.name());
    match test.note {
        Some(note) => {
            let expected = note.expected.iter().map(|reason| format!("expected: {}", text::sentence(reason)));
            status.set_message(format!("{}: {}", test.verdict.name(), text::sentence(&note.error)));
            status.set_description(Vec::from_iter(recheck_words(note).into_iter().chain(expected)).join("\n"))
        }
        None if test.verdict == TestVerdict::Pass => {
            status.set_message(format!("{}: {}", pass.label(), pass.meaning()))
        }
        None => status.set_message(test.verdict.name()),
    };
    let (class, name) = test.id.split_once("::").unwrap_or((test.id, test.id));
    let mut case = TestCase::new(text::line(name, 1100), status);
    case.set_classname(text::sentence(class));
    case
}

//! What is new in a cell's tests. The cell's own verdict can hide it, as when it had a failing test before.

use super::{Change, Diff};
use crate::domain::model::{CellResult, Sheet, Test, TestId, TestVerdict, Verdict};

#[derive(Default)]
struct News<'a> {
    regressed: Vec<Test<'a>>,
    fixed: Vec<Test<'a>>,
    changed: Vec<Test<'a>>,
    flaky: Vec<Test<'a>>,
    untested: Vec<Test<'a>>,
}

fn news<'a>(old: &'a Sheet, new: &'a Sheet) -> News<'a> {
    use TestVerdict::*;
    let mut news = News::default();
    let signature = |test: Option<Test<'a>>| test?.note?.signature.as_ref();
    for (before, now) in old.beside(new) {
        let was_uncollected = before.and_then(|test| test.note?.phase.as_deref()) == Some("collect");
        let list = match (before.map(|test| test.verdict), now.map(|test| test.verdict)) {
            (_, Some(Flaky)) => &mut news.flaky,
            (Some(Crash | Timeout | Fail), Some(Crash | Timeout | Fail))
                if signature(before) == signature(now) =>
            {
                continue;
            }
            (Some(Crash | Timeout | Fail), Some(Crash | Timeout | Fail)) => &mut news.changed,
            (_, Some(Crash | Timeout | Fail)) | (Some(Pass | Flaky), Some(Missing)) => &mut news.regressed,
            (Some(Crash | Timeout | Fail | Missing), Some(Pass)) => &mut news.fixed,
            (Some(Crash | Timeout | Fail), None) if was_uncollected => &mut news.fixed,
            (_, Some(Pass)) => continue,
            (Some(Crash | Timeout | Fail | Flaky | Pass), _) => &mut news.untested,
            _ => continue,
        };
        list.extend(now.or(before));
    }
    news
}

/// The ids of a cell's tests that failed.
pub fn failed_in(result: &CellResult) -> Vec<TestId> {
    let failed = result.sheet().into_iter().flat_map(Sheet::iter).filter(|test| test.verdict.is_failure());
    failed.map(|test| test.id.clone()).collect()
}

/// Adds the cell to each list in which one of its tests belongs. False unless both results have tests.
pub fn compare(diff: &mut Diff, old: &CellResult, new: &CellResult, change: impl Fn() -> Change) -> bool {
    let (Some(before), Some(now)) = (old.sheet(), new.sheet()) else { return false };
    let News { regressed, fixed, changed, flaky, untested } = news(before, now);
    let ids = |tests: &[Test]| tests.iter().map(|test| test.id.clone()).collect();
    let plain =
        |tests: &[Test]| Change { tests: ids(tests), kind: None, error: None, expected: None, ..change() };
    // A failure of the suite as a whole, which no test's result accounts for.
    let own_failure = |result: &CellResult| result.is_bad() && !result.is_decided_by_tests();
    let had_none_failing = old.is_good() || (old.verdict == Verdict::Flaky && old.is_decided_by_tests());
    let is_newly_broken = own_failure(new) && (!own_failure(old) || old.signature != new.signature);
    let of_failures = |tests: &[Test]| {
        let notes = || tests.iter().filter_map(|test| test.note);
        let note =
            notes().find(|note| note.expected.is_none()).or(notes().next()).cloned().unwrap_or_default();
        match is_newly_broken {
            true => Change { tests: ids(tests), ..change() },
            false => {
                Change { kind: note.kind, error: Some(note.error), expected: note.expected, ..plain(tests) }
            }
        }
    };
    let is_flaky = new.verdict == Verdict::Flaky;
    let has_regressed = !regressed.is_empty() || (had_none_failing && new.is_bad() && !is_flaky);
    if has_regressed {
        diff.regressions.push(if regressed.is_empty() { change() } else { of_failures(&regressed) });
    }
    if !changed.is_empty() || (is_newly_broken && !has_regressed && !is_flaky) {
        diff.changed.push(of_failures(&changed));
    }
    if !fixed.is_empty() || (own_failure(old) && new.is_good()) {
        diff.fixes.push(plain(&fixed));
    }
    if !flaky.is_empty() || is_flaky {
        diff.flaky.push(if flaky.is_empty() { change() } else { of_failures(&flaky) });
    }
    diff.untested.extend((!untested.is_empty()).then(|| plain(&untested)));
    true
}

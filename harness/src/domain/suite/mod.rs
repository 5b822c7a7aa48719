//! A suite's tests across attempts, cells and nights. `verdict::suite` decides each one's result.

pub mod causes;
pub mod expect;
pub mod observed;
pub mod output;
pub mod table;
#[cfg(test)]
pub mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::domain::diagnosis::normalise;
use crate::domain::model::{CellResult, Sheet, Test, TestEnding, TestId, TestVerdict, Tests, Verdict};
use crate::domain::names::Kind;
use crate::util::text::counted;

/// The fact that says over how many GPUs a suite was spread.
pub const SPREAD_FACT: &str = "spread_over_gpus";

impl TestVerdict {
    /// The verdict of a cell that has only such tests.
    pub fn of_cell(self) -> Verdict {
        match self {
            TestVerdict::Crash => Verdict::Crash,
            TestVerdict::Timeout => Verdict::Timeout,
            TestVerdict::Fail | TestVerdict::Missing => Verdict::Fail,
            TestVerdict::Flaky => Verdict::Flaky,
            TestVerdict::Unjudged | TestVerdict::Skipped | TestVerdict::Xfail => Verdict::Skipped,
            TestVerdict::Pass => Verdict::Pass,
        }
    }
}

impl Tests {
    pub fn amount_to_a_pass(&self) -> bool {
        self.count(TestVerdict::Pass) > 0 && !self.counts.keys().any(|verdict| verdict.is_bad())
    }
}

impl CellResult {
    pub fn sheet(&self) -> Option<&Sheet> {
        self.tests.as_ref().map(|tests| &*tests.sheet)
    }

    pub fn is_decided_by_tests(&self) -> bool {
        self.tests.as_ref().is_some_and(|tests| tests.decide)
    }

    /// The cell as if `verdict` were that of its only test. So a test counts, and is shown, by the rules for a cell.
    pub fn with_only(&self, verdict: TestVerdict) -> CellResult {
        let mut alone = CellResult {
            id: self.id.clone(),
            axes: self.axes.clone(),
            verdict: verdict.of_cell(),
            evidence: self.evidence,
            gpu_used: self.gpu_used,
            gpu_optional: self.gpu_optional,
            gfx: self.gfx.clone(),
            host: self.host.clone(),
            gpus: self.gpus.clone(),
            versions: self.versions.clone(),
            runtime: self.runtime.clone(),
            ..Default::default()
        };
        if self.is_virtual() && verdict == TestVerdict::Unjudged {
            alone.verdict = Verdict::Unjudged;
        }
        if self.verdict == Verdict::Fallback && verdict == TestVerdict::Pass {
            alone.verdict = Verdict::Skipped;
        }
        alone
    }
}

/// Gives a cell the failure of its tests that a reader must see first: the worst and commonest that is not expected.
pub fn lead_with_worst(result: &mut CellResult) {
    let Some(tests) = result.tests.clone() else { return };
    let mut tally: BTreeMap<_, (usize, Test)> = BTreeMap::new();
    for test in tests.sheet.iter().filter(|test| test.verdict.is_bad()) {
        let is_expected = test.note.is_some_and(|note| note.expected.is_some());
        let signature = test.note.and_then(|note| note.signature.as_ref());
        tally.entry((is_expected, test.verdict, signature)).or_insert((0, test)).0 += 1;
    }
    let worst = tally
        .into_iter()
        .min_by_key(|((is_expected, verdict, _), (count, _))| (*is_expected, *verdict, Reverse(*count)));
    let Some((_, (count, test))) = worst else { return };
    let note = test.note.cloned().unwrap_or_default();
    result.verdict = test.verdict.of_cell();
    result.kind = note.kind.or(Some(Kind::UNKNOWN));
    result.signature = note.signature.or_else(|| Some(Verdict::Fail.sign(&normalise(NOT_RUN))));
    result.error = Some(match test.verdict {
        TestVerdict::Missing => format!("{} {NOT_RUN}: {}", counted(count, "test"), note.error),
        _ => note.error,
    });
    result.stage = Some(crate::domain::verdict::ONLY_STAGE.to_owned());
}

const NOT_RUN: &str = "did not run";

/// Gives `whole`, the result of a repeated cell, each test's result over all the attempts.
pub fn join_attempts(whole: &mut CellResult, attempts: &[CellResult]) {
    let sheets: Vec<&Sheet> = attempts.iter().filter_map(CellResult::sheet).collect();
    let (Some(tests), [first, rest @ ..]) = (&whole.tests, &sheets[..]) else { return };
    if rest.is_empty() {
        return;
    }
    let joined = rest.iter().fold(Sheet::clone(first), |so_far, next| {
        Sheet::new(so_far.beside(next).filter_map(|(one, other)| join(one, other)).collect())
    });
    let decide = tests.decide;
    whole.tests = Some(Tests::new(joined, decide));
    if decide {
        lead_with_worst(whole);
    }
}

fn join(one: Option<Test>, other: Option<Test>) -> Option<(TestId, TestEnding)> {
    let both = || one.into_iter().chain(other);
    let worse = both().min_by_key(|test| (test.verdict == TestVerdict::Missing, test.verdict))?;
    let has_passed = both().any(|test| matches!(test.verdict, TestVerdict::Pass | TestVerdict::Flaky));
    let is_missed = both().any(|test| test.verdict == TestVerdict::Missing);
    let ending = match worse.verdict.is_failure() {
        true if has_passed => (TestVerdict::Flaky, worse.note.cloned()),
        false if is_missed => both().find(|test| test.verdict == TestVerdict::Missing)?.ending(),
        _ => worse.ending(),
    };
    Some((worse.id.clone(), ending))
}

//! What was observed of a suite's tests, before any judgement.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::model::{Alone, TestId, TestVerdict};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SuiteRun {
    pub collected: Vec<TestId>,
    pub passed: Vec<TestId>,
    /// Every other end.
    pub others: Vec<TestEnd>,
    /// For each failure that was run again: how that went, and the test after which it fails.
    pub rechecked: BTreeMap<TestId, (Alone, Option<TestId>)>,
    /// The tests that ran after the software had said that it started on the CPU, each with that line.
    pub on_cpu: BTreeMap<TestId, String>,
    /// Why the tests that were left could not be run.
    pub stopped: Option<String>,
    /// Why a runner's results could not be read.
    pub unreadable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestEnd {
    pub id: TestId,
    pub outcome: TestVerdict,
    pub phase: Option<String>,
    /// The type of the exception that the others were raised from.
    pub exception: Option<String>,
    pub signal: Option<String>,
    pub message: String,
    /// A part of what it printed.
    pub output: String,
}

/// How far a suite has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestProgress {
    pub collected: usize,
    pub ended: usize,
    pub failed: usize,
}

impl SuiteRun {
    /// Takes in another part of the same suite.
    pub fn absorb(&mut self, part: SuiteRun) {
        self.collected.extend(part.collected);
        self.passed.extend(part.passed);
        self.others.extend(part.others);
        self.rechecked.extend(part.rechecked);
        self.on_cpu.extend(part.on_cpu);
        self.stopped = self.stopped.take().or(part.stopped);
    }

    /// Whether a test ended in a way that may have left its GPU in a bad state.
    pub fn had_mishap(&self) -> bool {
        let is_abrupt = |end: &TestEnd| matches!(end.outcome, TestVerdict::Crash | TestVerdict::Timeout);
        self.stopped.is_some() || self.others.iter().any(is_abrupt)
    }
}

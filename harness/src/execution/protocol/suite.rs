//! What `suite.py` is told about a suite, and what it says of the tests as they end.

use serde::{Deserialize, Serialize};

use crate::domain::model::{Alone, TestId, TestVerdict};
use crate::domain::suite::observed::TestEnd;

#[derive(Clone, Default, Serialize)]
pub struct Order {
    /// The files to read when the command has ended. Null for pytest, which reports as it goes.
    pub junit: Option<String>,
    /// Run only this test, function, class or file.
    pub only: Option<String>,
    pub test_seconds: f64,
    /// The most failures to run again.
    pub reruns: u32,
    /// Which share of the files to run, from 0, and of how many.
    pub part: (usize, usize),
    /// The device nodes to check after a test has died or hung.
    pub devices: Vec<String>,
    pub recovery_seconds: f64,
    /// Patterns for an error after which the process is of no more use.
    pub harm: Vec<String>,
    /// Patterns for the lines of a passing test that must reach the log.
    pub forward: Vec<String>,
    /// Patterns for a line that says which backend has started, and for one that names the CPU.
    pub starts: Option<(String, String)>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum News {
    Collected {
        tests: Vec<TestId>,
    },
    Ended {
        passed: Vec<TestId>,
        others: Vec<TestEnd>,
    },
    Rechecked {
        test: TestId,
        alone: Alone,
        after: Option<TestId>,
    },
    /// The software last said, in `line`, that it had started on the CPU.
    Strayed {
        test: TestId,
        line: String,
    },
    Stopped {
        reason: String,
    },
    Unreadable {
        reason: String,
    },
}

impl News {
    pub fn tells_of_timeout(&self) -> bool {
        matches!(self, News::Ended { others, .. } if others.iter().any(|end| end.outcome == TestVerdict::Timeout))
    }
}

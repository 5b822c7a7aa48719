//! How a result is worded and coloured. Every output takes its words from here, so that only
//! `CellResult::works_on_gpu` can ever read as working on a GPU.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};

use crate::domain::model::{CellResult, Evidence, PastResult, Verdict};

/// In the order in which states are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Fail,
    Crash,
    Timeout,
    Fallback,
    Flaky,
    Uninstallable,
    Works,
    CpuPass,
    GpuUnopened,
    GpuUnconfirmed,
    Launches,
    Starts,
    SimulatedPass,
    ReportedPass,
    Static,
    Error,
    Unjudged,
    Skipped,
    NotRun,
    Excluded,
}

impl State {
    /// The style, mark, label and meaning.
    fn words(self) -> [&'static str; 4] {
        match self {
            State::Fail => ["fail", "✕", "fail", "a non-zero exit, or wrong numbers"],
            State::Crash => ["fail", "✕", "crash", "killed by a signal"],
            State::Timeout => ["fail", "✕", "timeout", "ran past its limit"],
            State::Fallback => ["warn", "↓", "fallback", "ran, but not on the GPU asked for"],
            State::Flaky => ["warn", "±", "flaky", "repeats disagree"],
            State::Uninstallable => {
                ["warn", "⊘", "uninstallable", "the packages cannot be installed together"]
            }
            State::Works => ["works", "✓", "works on GPU", "passed on a real GPU, which the probe opened"],
            State::CpuPass => ["cpu", "✓", "pass on CPU", "passed on the CPU; says nothing about any GPU"],
            State::GpuUnopened => ["unproven", "?", "GPU not opened", "exited 0, but never opened the GPU"],
            State::GpuUnconfirmed => {
                ["unproven", "?", "GPU use unknown", "exited 0, but nothing shows that it opened the GPU"]
            }
            State::Launches => [
                "virtual",
                "▷",
                "compiles and launches",
                "passed on a virtual GPU, which runs no kernel; no number was checked",
            ],
            State::Starts => {
                ["virtual", "○", "starts only", "passed on a virtual GPU, and launched no kernel"]
            }
            State::Unjudged => [
                "skipped",
                "?",
                "not judged",
                "ran on a virtual GPU, and only a real one could tell whether it fails",
            ],
            State::SimulatedPass => {
                ["simulated", "≈", "simulated pass", "passed over a stand-in driver, on no GPU"]
            }
            State::ReportedPass => {
                ["reported", "“", "reported pass", "taken from a bug report, not measured"]
            }
            State::Static => {
                ["static", "≡", "static only", "not run; the binaries were read for this target"]
            }
            State::Error => {
                ["error", "!", "harness error", "the harness, engine or network failed, not the software"]
            }
            State::Skipped => {
                ["skipped", "–", "skipped", "could not run here, for example because no host has its GPU"]
            }
            State::NotRun => ["not-run", "·", "not run", "in the matrix, but not in this run"],
            State::Excluded => ["excluded", "/", "excluded", "left out by a rule of the matrix"],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Status {
    pub state: State,
    /// For a failure that was not measured: what it was instead.
    secondhand: Option<Evidence>,
    on_virtual_gpu: bool,
    expected: bool,
}

impl From<State> for Status {
    fn from(state: State) -> Status {
        Status { state, secondhand: None, on_virtual_gpu: false, expected: false }
    }
}

impl Status {
    pub fn of(cell: &CellResult) -> Status {
        let state = match (cell.verdict, cell.evidence) {
            _ if cell.works_on_gpu() => State::Works,
            (Verdict::Error, _) => State::Error,
            (_, Some(Evidence::Static)) => State::Static,
            (Verdict::Skipped, _) => State::Skipped,
            (Verdict::Unjudged, _) => State::Unjudged,
            (Verdict::Pass, _) if cell.is_virtual() && cell.launched_kernels() => State::Launches,
            (Verdict::Pass, _) if cell.is_virtual() => State::Starts,
            (Verdict::Pass, Some(Evidence::Simulated)) => State::SimulatedPass,
            (Verdict::Pass, Some(Evidence::Reported)) => State::ReportedPass,
            (Verdict::Pass, _) if !cell.wants_gpu() => State::CpuPass,
            (Verdict::Pass, _) if cell.gpu_used == Some(false) => State::GpuUnopened,
            (Verdict::Pass, _) => State::GpuUnconfirmed,
            (Verdict::Fail, _) => State::Fail,
            (Verdict::Crash, _) => State::Crash,
            (Verdict::Timeout, _) => State::Timeout,
            (Verdict::Fallback, _) => State::Fallback,
            (Verdict::Flaky, _) => State::Flaky,
            (Verdict::Uninstallable, _) => State::Uninstallable,
        };
        let failed = Status::from(state).is_failure();
        Status {
            state,
            secondhand: cell.evidence.filter(|&evidence| failed && evidence != Evidence::Measured),
            on_virtual_gpu: failed && cell.is_virtual(),
            expected: failed && cell.expected.is_some(),
        }
    }

    /// Judges the earlier results of `cell` by the same test as today's.
    pub fn of_past(cell: &CellResult) -> impl FnMut(&PastResult) -> Status + use<> {
        let mut then =
            CellResult { gfx: cell.gfx.clone(), gpu_optional: cell.gpu_optional, ..CellResult::default() };
        move |past| {
            (then.verdict, then.evidence, then.gpu_used) = (past.verdict, past.evidence, past.gpu_used);
            Status::of(&then)
        }
    }

    pub fn is_failure(self) -> bool {
        self.state < State::Works
    }

    /// A failure that was seen here: neither simulated nor taken from a report.
    pub fn is_real_failure(self) -> bool {
        self.is_failure() && self.secondhand.is_none()
    }

    /// A pass on what the cell asked for, be it a GPU or the CPU.
    pub fn is_real_pass(self) -> bool {
        matches!(self.state, State::Works | State::CpuPass)
    }

    /// A small number that stands for the status in the page's data, in the same order.
    pub fn code(self) -> u16 {
        let secondhand = self.secondhand.map_or(0, |evidence| evidence as u16);
        self.state as u16 * 16
            + secondhand * 4
            + u16::from(self.on_virtual_gpu) * 2
            + u16::from(self.expected)
    }

    pub fn mark(self) -> &'static str {
        self.state.words()[1]
    }

    pub fn label(self) -> String {
        let name = self.state.words()[2];
        let notes: Vec<&str> = self
            .secondhand
            .map(|evidence| if self.on_virtual_gpu { "virtual" } else { evidence_name(evidence) })
            .into_iter()
            .chain(self.expected.then_some("expected"))
            .collect();
        if notes.is_empty() { name.to_owned() } else { format!("{name} ({})", notes.join(", ")) }
    }

    pub fn meaning(self) -> String {
        let source = match self.secondhand {
            _ if self.on_virtual_gpu => "; on a virtual GPU, in code that runs on the host",
            Some(Evidence::Simulated) => "; over a stand-in driver, on no GPU",
            Some(_) => "; taken from a bug report, not measured",
            None => "",
        };
        let expected = if self.expected { "; the matrix expects this failure" } else { "" };
        format!("{}{source}{expected}", self.state.words()[3])
    }

    /// CSS classes.
    fn style(self) -> String {
        let source = if self.on_virtual_gpu { " on-virtual" } else { " secondhand" };
        let extras = [self.secondhand.map(|_| source), self.expected.then_some(" expected")];
        std::iter::once(self.state.words()[0]).chain(extras.into_iter().flatten()).collect()
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Words {
            code: u16,
            style: String,
            mark: &'static str,
            label: String,
            meaning: String,
        }
        let (code, mark) = (self.code(), self.mark());
        Words { code, style: self.style(), mark, label: self.label(), meaning: self.meaning() }
            .serialize(serializer)
    }
}

pub fn evidence_name(evidence: Evidence) -> &'static str {
    match evidence {
        Evidence::Measured => "measured",
        Evidence::Simulated => "simulated",
        Evidence::Reported => "reported",
        Evidence::Static => "static",
    }
}

pub fn tally<'a>(cells: impl IntoIterator<Item = &'a CellResult>) -> BTreeMap<Status, usize> {
    let mut counts = BTreeMap::new();
    for cell in cells {
        *counts.entry(Status::of(cell)).or_default() += 1;
    }
    counts
}

/// Such as "6 crash, 10 pass on CPU".
pub fn tally_text<'a>(cells: impl IntoIterator<Item = &'a CellResult>) -> String {
    let parts: Vec<_> =
        tally(cells).iter().map(|(status, count)| format!("{count} {}", status.label())).collect();
    if parts.is_empty() { "no results".to_owned() } else { parts.join(", ") }
}

//! What passes between a search and its caller.

use super::space::Point;
use crate::domain::model::StepOutcome;
use crate::domain::names::Signature;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Pass,
    /// The software failed, with this signature.
    Fail(Signature),
    /// Says nothing about the software: uninstallable, skipped, or a fault of the harness.
    Untestable,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub point: Point,
    /// The probe must really run; a stored result will not do.
    pub fresh: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    pub outcome: Outcome,
    /// The outcome came from the store, and so is not counted as a run.
    pub reused: bool,
}

/// Runs points for a search. It is never asked for an excluded one.
pub trait Oracle {
    /// Runs each point once, and answers in the same order. A batch holds at most [`Self::width`]
    /// points, all different. An error, such as Ctrl-C, ends the search and is returned from it.
    fn run(&mut self, batch: &[Request]) -> anyhow::Result<Vec<Trial>>;

    /// How many points can run at once. A wider search takes more runs, in fewer batches.
    fn width(&self) -> usize {
        1
    }

    /// Stored results that still hold, oldest first; asked once. List a point once for each
    /// attempt, so that a flaky one has both outcomes. Leave out faults of the harness.
    fn known(&self) -> Vec<(Point, Outcome)> {
        Vec::new()
    }

    /// Whether the point's environment is already built. It decides between near-equal choices.
    fn is_cheap(&self, _point: &[usize]) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// How often a point must pass to count as passing. One failure always counts.
    pub repeat: usize,
    /// The failure to seek; by default, the one that the bad point shows.
    pub signature: Option<Signature>,
    /// How many points may be tried in looking for a pass, by `bisect` or `fix`.
    pub budget: usize,
    /// The most runs of a whole search, repeats included.
    pub max_runs: usize,
    /// The confidence to reach once repeats have disagreed.
    pub confidence: f64,
    /// Whether the failure is known to come and go, before any repeats of this search disagree.
    pub flaky: bool,
}

/// How often a point that is said to fail must pass before that is believed. A failure that shows
/// one time in five hides for so long about once in a hundred searches.
pub const RUNS_TO_SHOW: usize = 20;

impl Default for Options {
    fn default() -> Options {
        Options { repeat: 1, signature: None, budget: 40, max_runs: 1000, confidence: 0.999, flaky: false }
    }
}

/// Why the bad point gave a search nothing to seek.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BadEnd {
    Passes,
    /// It is excluded, or could not be judged.
    Untestable,
    /// It fails with this signature, not with `Options::signature`.
    FailsOtherwise(Signature),
}

/// One run, or the first use of a stored result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub point: Point,
    pub outcome: StepOutcome,
    pub reused: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report<T> {
    pub finding: T,
    /// The failure that was sought.
    pub signature: Option<Signature>,
    pub steps: Vec<Step>,
    /// The steps that were not reused.
    pub runs: usize,
    /// How many points trying every candidate would have run, exclusions aside.
    pub candidates: f64,
    /// Whether some point both passed and showed the failure.
    pub flaky: bool,
}

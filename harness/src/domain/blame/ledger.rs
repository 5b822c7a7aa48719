//! Everything that a search has seen. All runs go through it, so none is repeated by accident.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;

use super::oracle::{BadEnd, Options, Oracle, Outcome, RUNS_TO_SHOW, Report, Request, Step, Trial};
use super::space::{Point, Space};
use crate::domain::model::StepOutcome::{self, OtherFailure, Pass, SameFailure, Untestable};
use crate::domain::names::Signature;

/// How often a point must pass while a flaky failure is narrowed down: at first, and at most. A lucky
/// pass here only costs runs, since the answer's own passes are repeated much more.
const FLAKY_PASSES: usize = 4;
const MOST_FLAKY_PASSES: usize = 12;

/// Why a search cannot go on.
pub enum Stop {
    Aborted(anyhow::Error),
    OutOfRuns,
}

pub type Searching<T> = Result<T, Stop>;

pub struct Ledger<'a> {
    pub space: &'a Space,
    pub options: &'a Options,
    oracle: &'a mut dyn Oracle,
    signature: Option<Signature>,
    trials: BTreeMap<Point, Vec<Trial>>,
    steps: Vec<(Point, Trial)>,
    /// The points among the steps.
    used: BTreeSet<Point>,
    /// How many points had no result until the oracle was asked.
    tried: usize,
    runs: usize,
    flaky: bool,
    flaky_passes: usize,
}

impl<'a> Ledger<'a> {
    pub fn new(space: &'a Space, options: &'a Options, oracle: &'a mut dyn Oracle) -> Ledger<'a> {
        let mut trials: BTreeMap<Point, Vec<Trial>> = BTreeMap::new();
        for (point, outcome) in oracle.known().into_iter().filter(|(point, _)| space.allows(point)) {
            trials.entry(point).or_default().push(Trial { outcome, reused: true });
        }
        let signature = options.signature.clone();
        let (steps, used) = Default::default();
        Ledger {
            space,
            options,
            oracle,
            signature,
            trials,
            steps,
            used,
            tried: 0,
            runs: 0,
            flaky: options.flaky,
            flaky_passes: FLAKY_PASSES,
        }
    }

    /// Ends the search. `out_of_runs` is the finding if it stopped at `Options::max_runs`.
    pub fn report<T>(
        self,
        finding: Searching<T>,
        out_of_runs: T,
        candidates: f64,
    ) -> anyhow::Result<Report<T>> {
        let finding = match finding {
            Ok(finding) => finding,
            Err(Stop::OutOfRuns) => out_of_runs,
            Err(Stop::Aborted(error)) => return Err(error),
        };
        let step = |(point, trial): &(Point, Trial)| Step {
            point: point.clone(),
            outcome: self.classify(trial),
            reused: trial.reused,
        };
        let steps = self.steps.iter().map(step).collect();
        Ok(Report {
            finding,
            signature: self.signature,
            steps,
            runs: self.runs,
            candidates,
            flaky: self.flaky,
        })
    }

    pub fn width(&self) -> usize {
        self.oracle.width().max(1)
    }

    pub fn repeat(&self) -> usize {
        self.options.repeat.max(1)
    }

    pub fn is_cheap(&self, point: &[usize]) -> bool {
        self.oracle.is_cheap(point)
    }

    pub fn is_flaky(&self) -> bool {
        self.flaky
    }

    /// Asks more of every pass from now on, because one was luck.
    pub fn distrust_passes(&mut self) {
        self.flaky_passes = (self.flaky_passes + 2).min(MOST_FLAKY_PASSES);
    }

    pub fn tried(&self) -> usize {
        self.tried
    }

    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.trials.keys()
    }

    pub fn points_seen(&self, outcome: StepOutcome) -> impl Iterator<Item = &Point> {
        let has_it = move |(_, trials): &(&Point, &Vec<Trial>)| self.sum_of(trials) == Some(outcome);
        self.trials.iter().filter(has_it).map(|(point, _)| point)
    }

    pub fn trials(&self, point: &[usize]) -> &[Trial] {
        self.trials.get(point).map_or(&[], Vec::as_slice)
    }

    pub fn count(&self, point: &[usize], outcome: StepOutcome) -> usize {
        self.trials(point).iter().filter(|trial| self.classify(trial) == outcome).count()
    }

    pub fn count_fresh(&self, point: &[usize], outcome: StepOutcome) -> usize {
        self.trials(point).iter().filter(|trial| !trial.reused && self.classify(trial) == outcome).count()
    }

    /// The signature of the point's latest failure.
    pub fn failure(&self, point: &[usize]) -> Option<&Signature> {
        self.trials(point).iter().rev().find_map(|trial| match &trial.outcome {
            Outcome::Fail(signature) => Some(signature),
            _ => None,
        })
    }

    pub fn classify(&self, trial: &Trial) -> StepOutcome {
        match &trial.outcome {
            Outcome::Pass => Pass,
            Outcome::Fail(signature) if Some(signature) == self.signature.as_ref() => SameFailure,
            Outcome::Fail(_) => OtherFailure,
            Outcome::Untestable => Untestable,
        }
    }

    /// What the point's results add up to, or nothing while it needs more runs.
    /// A flaky failure may hide, but never shows where it is not, so one sighting settles it.
    pub fn seen(&self, point: &[usize]) -> Option<StepOutcome> {
        match self.trials(point) {
            [] => (!self.space.allows(point)).then_some(Untestable),
            trials => self.sum_of(trials),
        }
    }

    fn sum_of(&self, trials: &[Trial]) -> Option<StepOutcome> {
        let mut counts = [0; 4];
        trials.iter().for_each(|trial| counts[self.classify(trial) as usize] += 1);
        let count = |outcome: StepOutcome| counts[outcome as usize];
        let enough = self.repeat().max(if self.flaky { self.flaky_passes } else { 1 });
        [SameFailure, OtherFailure]
            .into_iter()
            .find(|&failure| count(failure) > 0)
            .or((count(Pass) >= enough).then_some(Pass))
            .or((count(Untestable) > 0).then_some(Untestable))
    }

    pub fn judge(&mut self, point: &[usize]) -> Searching<StepOutcome> {
        self.judge_all(&[point.to_vec()])?;
        Ok(self.seen(point).unwrap_or(Untestable))
    }

    /// Runs the points until each is settled.
    pub fn judge_all(&mut self, points: &[Point]) -> Searching<()> {
        points.iter().for_each(|point| self.note_use(point));
        loop {
            let open: Vec<Point> =
                points.iter().filter(|point| self.seen(point).is_none()).cloned().collect();
            if open.is_empty() {
                return Ok(());
            }
            self.run(&open)?;
        }
    }

    /// Runs each point once: afresh, if it has a result already.
    pub fn run(&mut self, points: &[Point]) -> Searching<()> {
        let mut distinct = BTreeSet::new();
        let points: Vec<&Point> = points.iter().filter(|&point| distinct.insert(point)).collect();
        for batch in points.chunks(self.width()) {
            if self.runs + batch.len() > self.options.max_runs {
                return Err(Stop::OutOfRuns);
            }
            batch.iter().for_each(|point| self.note_use(point));
            let request =
                |&point: &&Point| Request { point: point.clone(), fresh: self.trials.contains_key(point) };
            let requests: Vec<Request> = batch.iter().map(request).collect();
            let trials = self.oracle.run(&requests).map_err(Stop::Aborted)?;
            if trials.len() != requests.len() {
                return Err(Stop::Aborted(anyhow!("{} cells gave {} results", requests.len(), trials.len())));
            }
            for (Request { point, fresh }, trial) in requests.into_iter().zip(trials) {
                self.runs += usize::from(!trial.reused);
                self.tried += usize::from(!fresh);
                self.trials.entry(point.clone()).or_default().push(trial.clone());
                self.flaky |= self.disagrees(&point);
                self.used.insert(point.clone());
                self.steps.push((point, trial));
            }
        }
        Ok(())
    }

    fn note_use(&mut self, point: &Point) {
        if let Some(stored) = self.trials.get(point)
            && self.used.insert(point.clone())
        {
            self.steps.extend(stored.iter().map(|trial| (point.clone(), trial.clone())));
        }
    }

    fn disagrees(&self, point: &[usize]) -> bool {
        self.count(point, Pass) > 0 && self.count(point, SameFailure) > 0
    }

    /// Learns the signature from the bad point, or says why there is nothing to seek.
    pub fn check_bad(&mut self, bad: &[usize]) -> Searching<Option<BadEnd>> {
        let point = [bad.to_vec()];
        self.judge(bad)?;
        // The caller saw it fail, so a pass is doubted for a while.
        let patience = RUNS_TO_SHOW.max(2 * self.repeat());
        while self.seen(bad) == Some(Pass) && self.trials(bad).len() < patience {
            self.run(&point)?;
        }
        let Some(failure) = self.failure(bad).cloned() else {
            return Ok(Some(if self.count(bad, Pass) > 0 { BadEnd::Passes } else { BadEnd::Untestable }));
        };
        self.signature.get_or_insert(failure.clone());
        self.flaky = self.options.flaky || self.trials.keys().any(|point| self.disagrees(point));
        while !self.flaky && self.trials(bad).len() < self.repeat() {
            self.run(&point)?;
        }
        Ok((self.seen(bad) != Some(SameFailure)).then_some(BadEnd::FailsOtherwise(failure)))
    }
}

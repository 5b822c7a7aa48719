//! The oracle: runs a search's points as cells, and remembers each result.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::Searcher;
use super::cells::Cells;
use crate::domain::blame::{self, Options, Oracle, Outcome, Point, Report, Trial};
use crate::domain::judgement::Judgement;
use crate::domain::model::{CellResult, Search, SearchStep, StepOutcome, Verdict};
use crate::workflow::runner::{Request, Runner};

/// Past this, more GPUs add runs and save hardly a batch.
const MAX_WIDTH: usize = 8;
/// How many stored passes are checked before the search looks for a new one.
const STORED_PASSES: usize = 3;

struct Record {
    point: Point,
    result: CellResult,
    /// False for a result that was there before.
    is_new: bool,
    /// Whether the search is told of it at its start.
    is_known: bool,
    is_step: bool,
    /// Another failure than the one sought, which did not happen again.
    is_stray: bool,
}

pub struct Trials<'a> {
    searcher: &'a Searcher<'a>,
    pub cells: Cells<'a>,
    records: Vec<Record>,
    /// The failure that is sought.
    failure: CellResult,
    /// Whether a pass counts although it keeps off the GPU that the failure was on.
    pub may_avoid_gpu: bool,
    built: HashSet<Vec<(usize, usize)>>,
}

impl<'a> Trials<'a> {
    pub fn new(searcher: &'a Searcher<'a>, cells: Cells<'a>) -> Trials<'a> {
        let (records, failure, built) = Default::default();
        Trials { searcher, cells, records, failure, may_avoid_gpu: false, built }
    }

    /// For a further search of the same failure, among other cells.
    pub fn for_cells(&self, cells: Cells<'a>) -> Trials<'a> {
        Trials {
            failure: self.failure.clone(),
            may_avoid_gpu: self.may_avoid_gpu,
            ..Trials::new(self.searcher, cells)
        }
    }

    pub fn seek(&mut self, failure: &CellResult) {
        self.failure = failure.clone();
    }

    /// Runs the ends of a search, the bad one first in the list, and returns the result of that one.
    pub fn start(&mut self, ends: &[Point]) -> Result<CellResult> {
        self.look_at(ends)?;
        let bad = self.result(&ends[0]).context("the failing cell has no result")?.clone();
        self.seek(&bad);
        if bad.verdict == Verdict::Flaky {
            self.make_known(&ends[0]);
        }
        Ok(bad)
    }

    /// Gives each point a result, stored or new.
    pub fn look_at(&mut self, points: &[Point]) -> Result<()> {
        let request = |point: &Point| blame::Request { point: point.clone(), fresh: false };
        self.run(&points.iter().map(request).collect::<Vec<_>>()).map(drop)
    }

    pub fn run_afresh(&mut self, point: &[usize]) -> Result<()> {
        self.run(&[blame::Request { point: point.to_vec(), fresh: true }]).map(drop)
    }

    /// Runs an end again if it failed in another way, so that one mishap does not end the search.
    pub fn retry_if_stray(&mut self, point: &[usize]) -> Result<()> {
        self.look_at(&[point.to_vec()])?;
        let is_other = self.step_outcome_at(point) == StepOutcome::OtherFailure;
        let Some(other) = self.result(point).filter(|result| is_other && result.verdict.probe_ran()) else {
            return Ok(());
        };
        let signature = other.signature.clone();
        self.run_afresh(point)?;
        let is_gone = |again: &CellResult| again.says_something() && again.signature != signature;
        if self.results(point).next_back().is_some_and(is_gone) {
            for record in self.records.iter_mut().filter(|record| record.point == point) {
                record.is_stray |= record.result.signature == signature;
            }
        }
        Ok(())
    }

    /// Call it after adding axes to `cells`. The points so far have the first value on each.
    pub fn widen(&mut self) {
        self.records.iter_mut().for_each(|record| record.point.resize(self.cells.axes.len(), 0));
    }

    /// Adds a result that is sure to hold still.
    pub fn give(&mut self, point: Point, result: &CellResult) {
        self.note_built(&point, result);
        self.records.push(Record {
            point,
            result: result.clone(),
            is_new: false,
            is_known: true,
            is_step: false,
            is_stray: false,
        });
    }

    pub fn make_known(&mut self, point: &[usize]) {
        self.records
            .iter_mut()
            .filter(|record| record.point == point)
            .for_each(|record| record.is_known = true);
    }

    /// Learns from the store which environments are built, and returns its passes, nearest first.
    pub fn survey_store(&mut self, bad: &[usize]) -> Result<Vec<Point>> {
        let (space, mut passes) = (self.cells.space(), Vec::new());
        for result in self.searcher.runner.store.newest_results(&self.searcher.matrix.name)? {
            let Some(point) = self.cells.point_named(&result.axes) else { continue };
            self.note_built(&point, &result);
            if self.outcome(&result) == Outcome::Pass && point != bad && space.allows(&point) {
                passes.push(point);
            }
        }
        passes.sort_by_cached_key(|point| (space.distance(bad, point), point.clone()));
        passes.dedup();
        Ok(passes)
    }

    /// Makes known the first of the stored passes that still passes. That costs no run unless its
    /// inputs or its host have changed.
    pub fn check_stored(&mut self, passes: &[Point]) -> Result<()> {
        for point in passes.iter().take(STORED_PASSES) {
            self.look_at(std::slice::from_ref(point))?;
            self.make_known(point);
            if self.step_outcome_at(point) == StepOutcome::Pass {
                break;
            }
        }
        Ok(())
    }

    fn note_built(&mut self, point: &[usize], result: &CellResult) {
        if result.inputs.is_some() {
            self.built.insert(self.cells.environment_key(point));
        }
    }

    pub fn options(&self) -> Options {
        // A store that cannot be read stops the search at its first step.
        let was_flaky = self.searcher.runner.store.was_flaky(&self.failure).unwrap_or(true);
        let repeat = self.searcher.repeat.max(1);
        let defaults = Options::default();
        Options {
            repeat,
            flaky: was_flaky || self.failure.verdict == Verdict::Flaky,
            signature: self.failure.signature.clone(),
            max_runs: defaults.max_runs * repeat,
            ..defaults
        }
    }

    pub fn results(&self, point: &[usize]) -> impl DoubleEndedIterator<Item = &CellResult> {
        let counts = move |record: &&Record| record.point == point && !record.is_stray;
        self.records.iter().filter(counts).map(|record| &record.result)
    }

    /// The point's latest failure, or else its latest pass, or else the reason why it has neither.
    pub fn result(&self, point: &[usize]) -> Option<&CellResult> {
        self.results(point).max_by_key(|result| (result.verdict.is_failure(), result.says_something()))
    }

    fn outcome(&self, result: &CellResult) -> Outcome {
        let is_sought = result.signature == self.failure.signature;
        match result.judgement() {
            Judgement::Silent => Outcome::Untestable,
            Judgement::Good if self.may_avoid_gpu || !result.avoids_gpu_of(&self.failure) => Outcome::Pass,
            // A pass that keeps off the GPU is no sign of the failure that is sought, nor of its absence.
            _ if result.verdict == Verdict::Pass => Outcome::Untestable,
            _ if result.verdict == Verdict::Uninstallable && !is_sought => Outcome::Untestable,
            _ => Outcome::Fail(result.signature.clone().unwrap_or_else(|| result.verdict.name().into())),
        }
    }

    fn step_outcome(&self, result: &CellResult) -> StepOutcome {
        match self.outcome(result) {
            Outcome::Pass => StepOutcome::Pass,
            Outcome::Fail(_) if result.signature == self.failure.signature => StepOutcome::SameFailure,
            Outcome::Fail(_) => StepOutcome::OtherFailure,
            Outcome::Untestable => StepOutcome::Untestable,
        }
    }

    pub fn step_outcome_at(&self, point: &[usize]) -> StepOutcome {
        self.result(point).map_or(StepOutcome::Untestable, |result| self.step_outcome(result))
    }

    /// Takes in what a pure search learnt: the failure, if it showed late, and the known results used.
    pub fn absorb<T>(&mut self, report: &Report<T>) {
        let used: HashSet<&Point> = report.steps.iter().map(|step| &step.point).collect();
        self.records.iter_mut().for_each(|record| record.is_step |= used.contains(&record.point));
        let shown = self.records.iter().find(|record| record.result.signature == report.signature);
        if let Some(record) = shown.filter(|_| self.failure.signature.is_none()) {
            self.failure = record.result.clone();
        }
    }

    /// A search that starts from the sought failure, with no step yet.
    pub fn begin_search(&self) -> Search {
        Search::starting_from(&self.failure)
    }

    /// Adds every step so far to `search`.
    pub fn add_steps(&self, search: &mut Search) {
        for Record { result, is_new, .. } in self.records.iter().filter(|record| record.is_step) {
            let outcome = self.step_outcome(result);
            search.runs += usize::from(*is_new && result.verdict.probe_ran());
            search.simulated |= result.says_something() && result.is_simulated();
            let avoided = (result.verdict == Verdict::Pass && outcome != StepOutcome::Pass)
                .then(|| "it kept off the GPU on which the failure happens".to_owned());
            search.steps.push(SearchStep {
                cell: result.id.clone(),
                axes: result.axes.clone(),
                outcome,
                verdict: result.verdict,
                error: result.error.clone().or(avoided),
                reused: !is_new,
            });
        }
    }

    fn record(&mut self, point: &Point, result: CellResult, is_new: bool) -> Outcome {
        let outcome = self.outcome(&result);
        self.note_built(point, &result);
        self.records.push(Record {
            point: point.clone(),
            result,
            is_new,
            is_known: false,
            is_step: true,
            is_stray: false,
        });
        outcome
    }

    /// The result, or that of a second run if resolving a release changed other packages too.
    fn with_exact_files(
        &mut self,
        runner: &Runner,
        point: &[usize],
        result: CellResult,
    ) -> Result<CellResult> {
        let was_resolved = self.cells.sides.is_some() && result.verdict.probe_ran();
        let resolved = if was_resolved { self.searcher.environment_of(&result)? } else { None };
        if !resolved.is_some_and(|resolved| self.cells.learn_files(point, &resolved)) {
            return Ok(result);
        }
        let request = Request { reuse: true, ..self.cells.request(point, 0) };
        runner.run(&self.searcher.steps, &[request])?.pop().flatten().context("the search was interrupted")
    }

    /// An answer that needs no engine: a result from before the search, or from before an interrupt.
    fn recall(&mut self, request: &blame::Request) -> Option<Trial> {
        let last = self.records.iter().rfind(|record| record.point == request.point)?;
        if !request.fresh {
            return Some(Trial { outcome: self.outcome(&last.result), reused: !last.is_new });
        }
        let attempt = self.searcher.replay(&last.result)?;
        Some(Trial { outcome: self.record(&request.point, attempt, false), reused: false })
    }
}

impl Oracle for Trials<'_> {
    fn run(&mut self, batch: &[blame::Request]) -> Result<Vec<Trial>> {
        let recalled: Vec<Option<Trial>> = batch.iter().map(|request| self.recall(request)).collect();
        let open =
            || batch.iter().zip(&recalled).filter(|(_, trial)| trial.is_none()).map(|(asked, _)| asked);
        let request =
            |asked: &blame::Request| Request { reuse: !asked.fresh, ..self.cells.request(&asked.point, 0) };
        let requests: Vec<Request> = open().map(request).collect();
        // `run --only` cannot name a cell that the matrix lacks.
        let (searcher, runner) = (self.searcher, &self.searcher.runner);
        let in_matrix = open().all(|asked| self.cells.is_in_matrix(&asked.point));
        let runner = Runner { rerun: if in_matrix { runner.rerun.clone() } else { Vec::new() }, ..*runner };
        let results =
            if requests.is_empty() { Vec::new() } else { runner.run(&searcher.steps, &requests)? };
        let mut results = results.into_iter();
        let trial = |(asked, recalled): (&blame::Request, Option<Trial>)| {
            if let Some(trial) = recalled {
                return Ok(trial);
            }
            let result = results.next().flatten().context("the search was interrupted")?;
            let result = self.with_exact_files(&runner, &asked.point, result)?;
            let (is_new, first_attempt) = (!result.reused, searcher.replay(&result));
            let reused = !is_new && first_attempt.is_none();
            let result = first_attempt.filter(|_| !is_new).unwrap_or(result);
            let result = match searcher.gauge() {
                Some(gauge) => gauge.judge(searcher, &self.cells.request(&asked.point, 0), result)?,
                None => result,
            };
            Ok(Trial { outcome: self.record(&asked.point, result, is_new), reused })
        };
        batch.iter().zip(recalled).map(trial).collect()
    }

    /// One cell for each GPU of the failing target. On the CPU, fewer runs matter more.
    fn width(&self) -> usize {
        if self.searcher.gauge().is_some() || self.cells.has_commits() {
            // The runs that measure one point keep the GPUs busy, and a build costs more than a run.
            return 1;
        }
        let at_once = |host: &crate::domain::model::Host| {
            let gpus = host.gpus.iter().filter(|gpu| gpu.target == self.failure.gfx).count();
            if self.failure.gpus.len() > 1 { gpus.min(1) } else { gpus }
        };
        let gpus: usize = self.searcher.runner.scheduler.hosts().iter().map(at_once).sum();
        gpus.min(self.searcher.jobs.unwrap_or(MAX_WIDTH)).clamp(1, MAX_WIDTH)
    }

    fn known(&self) -> Vec<(Point, Outcome)> {
        let mut known = Vec::new();
        let says_something = |record: &&Record| record.is_known && record.result.says_something();
        for Record { point, result, .. } in self.records.iter().filter(says_something) {
            let outcome = self.outcome(result);
            let attempt = |verdict: &Verdict| match verdict {
                Verdict::Pass if result.verdict == Verdict::Flaky => Outcome::Pass,
                _ => outcome.clone(),
            };
            let attempts = if result.repeats.is_empty() { &[result.verdict][..] } else { &result.repeats };
            let conclusive = attempts.iter().filter(|verdict| verdict.is_conclusive());
            known.extend(conclusive.map(|verdict| (point.clone(), attempt(verdict))));
        }
        known
    }

    fn is_cheap(&self, point: &[usize]) -> bool {
        self.built.contains(&self.cells.environment_key(point))
    }
}

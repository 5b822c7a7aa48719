//! Runs cells on an engine, judges each as it ends, and stores the result. It prints nothing.

mod doubts;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::baseline;
use super::events::{Event, Listener};
use crate::domain::diagnosis::Rules;
use crate::domain::judgement;
use crate::domain::marker::LEFT_OUT;
use crate::domain::matrix::{Expectation, Matrix};
use crate::domain::model::{CellResult, Environment, Verdict};
use crate::domain::outcome::{End, Outcome};
use crate::domain::plan;
use crate::domain::spec::CellSpec;
use crate::domain::verdict;
use crate::execution::scheduler::{self, Job, Scheduler};
use crate::store::{Entry, Run, Store};
use crate::util::interrupt;
use crate::util::secrets::Secrets;
use crate::util::unique::unique_id;

pub struct Runner<'a> {
    pub scheduler: &'a dyn Scheduler,
    pub store: &'a Store,
    pub rules: &'a Arc<Rules>,
    pub secrets: &'a Secrets,
    /// The command that runs the matrix, to which a cell's `--only` flags are added.
    pub rerun: Vec<String>,
    pub listener: &'a dyn Listener,
}

#[derive(Clone)]
pub struct Request {
    /// In the plan.
    pub position: usize,
    pub cell: Arc<CellSpec>,
    /// The `[[expect]]` rules that cover the cell.
    pub expectations: Vec<Expectation>,
    pub locked: Option<Arc<Environment>>,
    /// Take a stored result whose inputs and host are the same, if there is one.
    pub reuse: bool,
    pub repeat: u32,
    /// See `Job::round`.
    pub round: u32,
    /// Run a crash again under a debugger.
    pub backtrace: bool,
}

impl Request {
    pub fn new(matrix: &Matrix, position: usize, point: &[usize]) -> Request {
        let expectations = matrix.expected.iter().filter(|rule| rule.when.matches(point)).cloned().collect();
        Request {
            position,
            cell: Arc::new(plan::spec(matrix, point)),
            expectations,
            locked: None,
            reuse: false,
            repeat: 1,
            round: 0,
            backtrace: false,
        }
    }
}

impl Runner<'_> {
    /// One result for each request; null for those that an interrupt cut short.
    pub fn run(&self, run: &Run, requests: &[Request]) -> Result<Vec<Option<CellResult>>> {
        // For each job: its request, its attempt and its log.
        let (mut jobs, mut origins) = (Vec::new(), Vec::new());
        let known_inputs =
            requests.iter().map(|request| self.reusable_inputs(request)).collect::<Result<Vec<_>>>()?;
        for (round, at, attempt) in in_turns(requests) {
            let request = &requests[at];
            let log = new_log(run, request);
            jobs.push(Job {
                number: jobs.len(),
                cell: Arc::clone(&request.cell),
                locked: request.locked.clone(),
                log: self.store.dir().join(&log),
                known_inputs: known_inputs[at].clone(),
                round,
                backtrace: request.backtrace,
                rules: Arc::clone(self.rules),
                may_spread: self.may_be_long(&request.cell)?,
                part: Default::default(),
                virtual_gpu: None,
            });
            origins.push((at, attempt, log));
        }
        self.listener.hear(Event::Queued(requests.len()));
        let mut attempts: HashMap<usize, Vec<CellResult>> = HashMap::new();
        let mut results = vec![None; requests.len()];
        let mut in_doubt = Vec::new();
        let handle = match self.store.handle(run)? {
            Some(earlier) => self.scheduler.resume(&scheduler::Handle(earlier), jobs)?,
            None => self.scheduler.submit(jobs)?,
        };
        self.store.set_handle(run, Some(&handle.0))?;
        let watched = self.scheduler.watch(&handle, &mut |event| {
            match event {
                scheduler::Event::Working(step) => self.listener.hear(Event::Working(&step)),
                scheduler::Event::Started(job) => {
                    let cell = &requests[origins[job].0].cell;
                    tracing::info!("cell {} started: {}", cell.id, cell.title());
                    self.listener.hear(Event::Started(cell))
                }
                scheduler::Event::Tested(job, progress) => {
                    self.listener.hear(Event::Tested(&requests[origins[job].0].cell, progress))
                }
                scheduler::Event::Finished(job, mut outcome) => {
                    if let End::Uninstallable(refusal) = &outcome.end {
                        outcome.environment.clone_from(&refusal.environment);
                    }
                    let (at, attempt, log) = &origins[job];
                    let request = &requests[*at];
                    let mut result = self.result_of(request, &outcome, log)?;
                    result.attempt = *attempt;
                    tracing::info!("cell {} ended: {}", result.id, result.verdict.name());
                    if request.repeat > 1 && !result.reused {
                        self.save(run, request, &mut result, Some(&outcome), false)?;
                    }
                    let so_far = attempts.entry(*at).or_default();
                    so_far.push(result);
                    if so_far.len() == request.repeat as usize {
                        let all = attempts.remove(at).unwrap_or_default();
                        let whole =
                            all.iter().find(|one| one.reused).cloned().or_else(|| verdict::of_repeats(&all));
                        let mut whole = whole.context("a cell was run no times")?;
                        let only_outcome = (request.repeat == 1 && !whole.reused).then_some(&*outcome);
                        if judgement::in_doubt(&whole) {
                            in_doubt.push((*at, whole, only_outcome.cloned()));
                            return Ok(());
                        }
                        self.save(run, request, &mut whole, only_outcome, true)?;
                        self.listener.hear(Event::Finished(&whole));
                        results[*at] = Some(whole);
                    }
                }
            }
            Ok(())
        });
        if watched.is_err() || interrupt::requested() {
            self.scheduler.cancel(&handle);
        }
        watched.and_then(|()| self.store.set_handle(run, None))?;
        self.settle(run, requests, in_doubt, &mut results)?;
        Ok(results)
    }

    /// Each part of a suite collects all of it, so a short one gains nothing from more GPUs.
    fn may_be_long(&self, cell: &CellSpec) -> Result<bool> {
        const LONG_SECONDS: f64 = 60.0;
        Ok(cell.can_spread()
            && self.store.suite_seconds(&cell.id)?.is_none_or(|seconds| seconds >= LONG_SECONDS))
    }

    /// The inputs with which the cell has a stored result of as many attempts as are asked for.
    fn reusable_inputs(&self, request: &Request) -> Result<Vec<String>> {
        let (id, mut reusable) = (&request.cell.id, Vec::new());
        for inputs in if request.reuse { self.store.known_inputs(id)? } else { Vec::new() } {
            let serves = |stored: CellResult| {
                let attempts = stored.repeats.iter().filter(|verdict| verdict.is_conclusive()).count().max(1);
                // Today's rules may excuse the one line about the CPU that was kept of a big log.
                let cannot_be_judged = stored.verdict == Verdict::Fallback
                    && baseline::log_of(self.store.dir(), &stored).is_none_or(|log| log.contains(LEFT_OUT));
                attempts >= request.repeat as usize && !cannot_be_judged
            };
            let any_serves = request.repeat == 1 && !request.cell.wants_gpu();
            if any_serves || self.store.result_with_inputs(id, &inputs)?.is_some_and(serves) {
                reusable.push(inputs);
            }
        }
        Ok(reusable)
    }

    /// A stored result of the cell, as today's rules judge it.
    pub fn judge_again(&self, cell: &CellSpec, stored: &CellResult) -> CellResult {
        verdict::judge_again(stored, cell, self.rules, || baseline::log_of(self.store.dir(), stored))
    }

    fn result_of(&self, request: &Request, outcome: &Outcome, log: &str) -> Result<CellResult> {
        let path = self.store.dir().join(log);
        let stored = match (&outcome.end, &outcome.inputs) {
            (End::Unchanged, Some(inputs)) => self.store.result_with_inputs(&request.cell.id, inputs)?,
            _ => None,
        };
        if let End::Uninstallable(refusal) = &outcome.end {
            std::fs::write(&path, &refusal.log)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let mut result = match stored {
            Some(stored) => {
                // A link of its own lets the older run be pruned; a log that is gone costs no result.
                let _ = stored.log.as_ref().map(|old| std::fs::hard_link(self.store.dir().join(old), &path));
                self.share_artifacts(&stored, log);
                let today = self.judge_again(&request.cell, &stored);
                if let (false, Some(inputs)) = (today.says_something(), &stored.inputs) {
                    self.store.forget_inputs(&stored.id, inputs)?;
                }
                CellResult { reused: true, axes: request.cell.axes.clone(), ..today }
            }
            None => verdict::judge(&request.cell, outcome, self.rules, || {
                std::fs::read_to_string(&path).unwrap_or_default()
            }),
        };
        result.log = path.exists().then(|| log.to_owned());
        result.artifacts = scheduler::artifacts_of(self.store.dir(), log);
        result.debug_log =
            Some(scheduler::debug_log_beside(log)).filter(|log| self.store.dir().join(log).exists());
        Ok(result)
    }

    /// Artifacts that are gone cost no result.
    fn share_artifacts(&self, earlier: &CellResult, log: &str) {
        let dir = self.store.dir();
        if let Some((owner, _)) = earlier.artifacts.first().and_then(|path| path.split_once(".artifacts/")) {
            let _ = scheduler::share_artifacts(&dir.join(owner), &dir.join(log));
        }
    }

    /// Stores a result that no engine gave, such as that of a cell that was never reached.
    pub fn save_unrun(&self, run: &Run, request: &Request, reason: &str) -> Result<()> {
        let outcome = Outcome::bare(End::Skipped(reason.to_owned()), jiff::Timestamp::now());
        let mut result = verdict::judge(&request.cell, &outcome, self.rules, String::new);
        self.save(run, request, &mut result, None, true)
    }

    /// Stores an earlier run's result as this run's, without a look at its inputs.
    pub fn carry_over(&self, run: &Run, request: &Request, earlier: CellResult) -> Result<()> {
        let log = new_log(run, request);
        let dir = self.store.dir();
        let linked =
            earlier.log.as_ref().is_some_and(|old| std::fs::hard_link(dir.join(old), dir.join(&log)).is_ok());
        self.share_artifacts(&earlier, &log);
        let mut result = CellResult {
            reused: true,
            artifacts: scheduler::artifacts_of(dir, &log),
            log: linked.then_some(log),
            axes: request.cell.axes.clone(),
            ..earlier
        };
        self.save(run, request, &mut result, None, true)
    }

    fn save(
        &self,
        run: &Run,
        request: &Request,
        result: &mut CellResult,
        outcome: Option<&Outcome>,
        is_final: bool,
    ) -> Result<()> {
        crate::domain::suite::expect::apply(&request.expectations, result);
        result.rerun = self.rerun_command(&request.cell);
        let entry = Entry {
            position: request.position,
            is_final,
            host: outcome.and_then(|outcome| outcome.host.as_deref()),
            environment: outcome.and_then(|outcome| outcome.environment.as_deref()),
            spec: Some(&request.cell),
            secrets: self.secrets,
        };
        tracing::debug!("storing the result of cell {} in the run {}", result.id, run.info.id);
        let stored = self.store.add_result(run, result, &entry);
        stored.with_context(|| format!("cannot store a result in {}", self.store.dir().display()))
    }

    fn rerun_command(&self, cell: &CellSpec) -> Option<String> {
        let only: Vec<String> = cell.axes.iter().map(|(axis, value)| format!("{axis}={value}")).collect();
        let (flags, command) =
            self.rerun.split_at(self.rerun.iter().take_while(|word| *word != "--").count());
        let only = only.iter().flat_map(|pair| ["--only", pair]);
        let words = flags.iter().map(String::as_str).chain(only).chain(command.iter().map(String::as_str));
        (!self.rerun.is_empty()).then(|| crate::util::shell_words::join(words))
    }
}

/// Each attempt's round, request and number. The repeats of timed cells take turns, so that a host that warms up
/// or slows down favours none.
fn in_turns(requests: &[Request]) -> Vec<(u32, usize, u32)> {
    let mut attempts = Vec::new();
    for (at, request) in requests.iter().enumerate() {
        let takes_turns = request.repeat > 1 && request.cell.is_timed();
        let round = |attempt| if takes_turns { attempt } else { request.round };
        attempts.extend((1..=request.repeat).map(|attempt| (round(attempt), at, attempt)));
    }
    // Every second round goes backwards.
    attempts.sort_by_key(|&(round, at, _)| {
        (round, if round > 0 && round % 2 == 0 { usize::MAX - at } else { at })
    });
    attempts
}

/// A name for one attempt's log, relative to the store.
fn new_log(run: &Run, request: &Request) -> String {
    format!("{}/{}-{}.log", run.log_folder(), request.cell.id, &unique_id()[..6])
}

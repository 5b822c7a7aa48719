//! Judges a stored result by today's rules, so that a change of the rules never looks like one of the software.

use std::collections::{HashMap, HashSet};

use super::{LEFT_EARLY, conclude, hold_to_its_gpu, uninstallable};
use crate::domain::diagnosis::{Rules, normalise};
use crate::domain::marker::{self, LEFT_OUT, Marker};
use crate::domain::model::{CellResult, Evidence, Verdict};
use crate::domain::names::Kind;
use crate::domain::outcome::{Ending, Observation, ProbeOutput, Refusal};
use crate::domain::spec::CellSpec;

/// `log` gives null where the log is gone.
pub fn judge_again(
    stored: &CellResult,
    cell: &CellSpec,
    rules: &Rules,
    log: impl FnOnce() -> Option<String>,
) -> CellResult {
    let was_run = !matches!(stored.evidence, Some(Evidence::Reported | Evidence::Static));
    // The log of a suite does not say which test ended how.
    if !was_run || !stored.says_something() || stored.tests.is_some() {
        return stored.clone();
    }
    let verdict = verdict_of_log(stored);
    let left_early = stored.error.as_ref().is_some_and(|error| error.ends_with(LEFT_EARLY));
    let Some(log) = log().filter(|log| !log.is_empty() && !left_early) else {
        return without_log(stored, verdict);
    };
    let mut result = CellResult { stage: None, kind: None, error: None, signature: None, ..stored.clone() };
    if verdict == Verdict::Uninstallable {
        let kind = stored.kind.clone().filter(|kind| kind.is_named() && rules.kind(kind).is_some());
        let stage = stored.stage.as_deref().unwrap_or_default();
        uninstallable(&mut result, &Refusal::new(stage, kind, log), rules);
        return result;
    }
    let observation = observation_of(stored, verdict, cell, rules, &log);
    conclude(&mut result, cell, &observation, rules, || log.clone());
    if result.verdict == Verdict::Pass && verdict != Verdict::Pass {
        // Only a line about the CPU can lose its weight, and only a whole log shows that no other has any.
        let all_alike = stored.repeats.iter().all(|attempt| *attempt == Verdict::Fallback);
        if verdict != Verdict::Fallback || !all_alike || log.contains(LEFT_OUT) {
            return without_log(stored, verdict);
        }
    }
    if stored.verdict == Verdict::Flaky && result.verdict.is_failure() {
        result.verdict = Verdict::Flaky;
    } else if result.verdict != stored.verdict {
        result.repeats.clear();
    }
    if result.kind == Some(Kind::TIMEOUT) && stored.kind == result.kind {
        result.error.clone_from(&stored.error);
    }
    result
}

/// A flaky result keeps the log of its first failure.
fn verdict_of_log(stored: &CellResult) -> Verdict {
    let first_failure = stored.repeats.iter().copied().find(|verdict| verdict.is_failure());
    first_failure.filter(|_| stored.verdict == Verdict::Flaky).unwrap_or(stored.verdict)
}

fn without_log(stored: &CellResult, verdict: Verdict) -> CellResult {
    let mut result = stored.clone();
    hold_to_its_gpu(&mut result);
    let is_of_a_line = |error: &&String| {
        verdict != Verdict::Flaky
            && stored.kind != Some(Kind::TIMEOUT)
            && **error != ending_of(stored, verdict).describe()
    };
    if let Some(error) = stored.error.as_ref().filter(is_of_a_line) {
        result.signature = Some(verdict.sign(&normalise(error)));
    }
    result
}

fn ending_of(stored: &CellResult, verdict: Verdict) -> Ending {
    let mut runtime = stored.runtime.clone();
    // The result holds the probe's word here, which would be taken for an override's.
    runtime.reported_gfx.take_if(|_| verdict == Verdict::Fallback);
    Ending {
        exit_code: stored.exit_code,
        signal: stored.signal.clone(),
        timed_out: verdict == Verdict::Timeout,
        out_of_memory: stored.kind == Some(Kind::OUT_OF_MEMORY)
            && stored.error.as_ref().is_some_and(|error| error.starts_with("killed by SIGKILL")),
        seconds: stored.seconds,
        runtime,
        ..Default::default()
    }
}

fn observation_of(
    stored: &CellResult,
    verdict: Verdict,
    cell: &CellSpec,
    rules: &Rules,
    log: &str,
) -> Observation {
    let (stages, facts) = (stored.stages.clone(), stored.facts.clone());
    let mut output = ProbeOutput { stages, facts, done: true, ..Default::default() };
    for message in marker::messages_in(log.as_bytes()) {
        match Marker::parse(&message) {
            Some(Marker::Failure(text)) => _ = output.failure.get_or_insert_with(|| marker::clipped(text)),
            Some(Marker::Fallback(text)) => _ = output.fallback.get_or_insert_with(|| marker::clipped(text)),
            _ => {}
        }
    }
    if !cell.asks_for_cpu() {
        output.cpu_line = rules.cpu_line(log.as_bytes());
    }
    Observation { ending: ending_of(stored, verdict), output, ..Default::default() }
}

type LogOf<'a> = &'a dyn Fn(&CellResult) -> Option<String>;

/// Gives each of the `earlier` results the verdict and signature that it has by today's rules, where
/// that takes away a difference from `later`. Whoever compares may lack the rules of both, so a stored
/// finding never gives way otherwise, except to a pass.
pub fn align_baseline(
    (earlier, earlier_log): (&mut [CellResult], LogOf),
    (later, later_log): (&[CellResult], LogOf),
    rules: &Rules,
) {
    let finding = |result: &CellResult| (result.verdict, result.signature.clone());
    let again = |result: &CellResult, log: &dyn Fn(&CellResult) -> Option<String>| {
        let (gfx, timeout_seconds) = (result.gfx.clone(), result.seconds.clamp(0.0, 1e9));
        judge_again(result, &CellSpec { gfx, timeout_seconds, ..Default::default() }, rules, || log(result))
    };
    let mut by_cell: HashMap<&str, Vec<&CellResult>> = HashMap::new();
    later.iter().for_each(|new| by_cell.entry(&new.id).or_default().push(new));
    let findings: HashSet<_> = later.iter().map(finding).collect();
    for old in earlier {
        let news = by_cell.get(&*old.id).map_or(&[][..], Vec::as_slice);
        if news.iter().any(|new| finding(new) == finding(old)) {
            continue;
        }
        let today = again(old, earlier_log);
        let agrees = |new: &&&CellResult| {
            let is_same_failure = || new.is_bad() && finding(&again(new, later_log)) == finding(&today);
            finding(new) == finding(&today) || is_same_failure()
        };
        if let Some(new) = news.iter().find(agrees).filter(|new| new.says_something()) {
            let (verdict, signature) = finding(new);
            *old = CellResult { verdict, signature, ..today };
        } else if today.is_good() || (news.is_empty() && old.is_bad() && findings.contains(&finding(&today)))
        {
            *old = today;
        }
    }
}

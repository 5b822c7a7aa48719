//! What a search found, as data and in plain words.

use super::cells::Cells;
use super::trials::Trials;
use crate::domain::blame::{Answer, BadEnd, Edge, Finding};
use crate::domain::model::{CellResult, Companion, Culprit, Search, StepOutcome, Verdict};
use crate::domain::names::AxisName;
use crate::domain::spec::title;
use crate::util::text::listed_with_and;

/// Such as "crash: Unknown architecture name".
pub fn ending(result: Option<&CellResult>) -> String {
    let Some(result) = result else { return "it is excluded".to_owned() };
    match result.error.as_deref().and_then(|error| error.lines().next()) {
        Some(error) => format!("{}: {error}", result.verdict.name()),
        None if result.verdict == Verdict::Pass => "it passes only off the GPU".to_owned(),
        None => result.verdict.name().to_owned(),
    }
}

pub fn culprit(cells: &Cells, edge: &Edge) -> Culprit {
    let axis = &cells.axes[edge.axis];
    Culprit {
        axis: axis.name.clone(),
        good: cells.label(edge.axis, edge.good),
        bad: cells.label(edge.axis, edge.bad),
        untested: edge.untested.iter().map(|&value| cells.label(edge.axis, value)).collect(),
        pulled_in_by: axis.pulled_in_by.clone(),
        together_with: edge.together_with.iter().map(|&other| cells.axes[other].name.clone()).collect(),
        good_is_newer: (edge.good.max(edge.bad) < axis.ordered).then_some(edge.good > edge.bad),
    }
}

/// Adds an answer to what `search` has found so far.
pub fn add_answer(search: &mut Search, cells: &Cells, answer: &Answer) {
    search.confirmed = answer.confirmed && (search.confirmed || search.good.is_none());
    search.good.get_or_insert_with(|| cells.labels(&answer.good));
    search.culprits.extend(answer.culprits.iter().map(|edge| culprit(cells, edge)));
    search.companions.extend(answer.companions.iter().map(|companion| Companion {
        axis: cells.axes[companion.axis].name.clone(),
        good: cells.label(companion.axis, companion.good),
        bad: cells.label(companion.axis, companion.bad),
        otherwise: companion.otherwise,
    }));
    search.confidence = [search.confidence, answer.confidence].into_iter().flatten().reduce(f64::min);
}

/// Puts what a `bisect` found into `search`: an answer, or why there is none.
pub fn add_finding(
    search: &mut Search,
    trials: &Trials,
    finding: &Finding,
    good: Option<&[usize]>,
    bad: &[usize],
) {
    let good = good.and_then(|good| trials.result(good));
    search.answer = match finding {
        Finding::Found(answer) => return add_answer(search, &trials.cells, answer),
        Finding::Bad(end) => return add_bad_end(search, end, trials.result(bad)),
        Finding::GoodFails(signature) if Some(signature) == search.signature.as_ref() => {
            "The good cell fails in the same way.".to_owned()
        }
        Finding::GoodFails(_) => format!("The good cell fails too, in another way ({}).", ending(good)),
        Finding::GoodUntestable => {
            search.blocked = good.is_some_and(|good| !good.says_something());
            format!("The good cell could not be judged ({}).", ending(good))
        }
        Finding::NoGood => "No cell that was tried passes, so there is nothing to compare with.".to_owned(),
        Finding::Vanished(point) => {
            format!("The stored failure of {} no longer happens.", title(&trials.cells.labels(point)))
        }
        Finding::Undecided => "The results kept contradicting each other; try a higher --repeat.".to_owned(),
    };
}

pub fn add_bad_end(search: &mut Search, end: &BadEnd, bad: Option<&CellResult>) {
    search.blocked = *end == BadEnd::Untestable;
    search.answer = match end {
        BadEnd::Passes => "The bad cell passes. If it fails only at times, use --repeat.".to_owned(),
        BadEnd::Untestable => format!("The bad cell could not be run ({}).", ending(bad)),
        BadEnd::FailsOtherwise(_) => format!("The bad cell now fails in another way ({}).", ending(bad)),
    };
}

/// Words the culprits, and notes what limits the answer. Call it once, when all steps are in.
pub fn conclude(search: &mut Search) {
    if !search.culprits.is_empty() {
        search.answer = blame(&search.culprits);
    }
    let mut notes: Vec<String> = search.companions.iter().map(companion).collect();
    let is_found = !search.culprits.is_empty() || !search.changes.is_empty();
    if is_found && !search.confirmed {
        notes.push(
            "Not confirmed: a second run of one side could not be judged, or ended otherwise.".to_owned(),
        );
    }
    for (outcome, what) in [
        (StepOutcome::OtherFailure, "failed in another way"),
        (StepOutcome::Untestable, "could not be judged"),
    ] {
        let steps = || search.steps.iter().filter(|step| step.outcome == outcome);
        if let Some(step) = steps().next().filter(|_| !search.blocked) {
            let error = step.error.as_deref().and_then(|error| error.lines().next()).unwrap_or_default();
            let count = steps().count();
            notes.push(format!("{count} of the steps {what}, such as {}: {error}", step.verdict.name()));
        }
    }
    // A fault of the harness may be all that hid the answer.
    search.blocked |= !search.has_answer() && search.steps.iter().any(|step| step.verdict == Verdict::Error);
    search.notes.extend(notes);
}

fn blame(culprits: &[Culprit]) -> String {
    let value = |culprit: &Culprit| match &culprit.pulled_in_by[..] {
        [] => format!("{}={}", culprit.axis, culprit.bad),
        requirers => {
            format!("{} {}, which {} pulled in", culprit.axis, culprit.bad, listed_with_and(requirers))
        }
    };
    let mut sentences = vec![format!("It fails with {}.", listed_with_and(culprits.iter().map(value)))];
    for culprit in culprits {
        let Culprit { axis, good, bad, .. } = culprit;
        sentences.push(match (culprit.good_is_newer, &culprit.untested[..], &culprit.together_with[..]) {
            (_, _, others @ [_, ..]) => {
                format!(
                    "{axis} could be changed to {good} only with {}, so either may be to blame.",
                    listed_with_and(others.iter().map(AxisName::as_str))
                )
            }
            (_, untested @ [_, ..], _) => format!(
                "The edge of {axis} lies between {bad} and {good}: {} could not be judged.",
                match untested.len() {
                    ..=5 => listed_with_and(untested),
                    count => format!("the {count} values between them"),
                }
            ),
            (Some(true), ..) => format!("{axis} {good} fixed it."),
            (Some(false), ..) => format!("{axis} {bad} broke it; {good} passes."),
            (None, ..) => format!("It passes with {axis}={good}."),
        });
    }
    sentences.join(" ")
}

fn companion(Companion { axis, good, bad, otherwise }: &Companion) -> String {
    let instead = match otherwise {
        StepOutcome::OtherFailure => "fails in another way",
        _ => "is excluded or cannot be judged",
    };
    format!("{axis}={bad} is neither blamed nor cleared: with {good} the cell {instead}.")
}

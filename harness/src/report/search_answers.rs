//! The sentences in which a search gives its answer, or says why it has none.

use crate::domain::blame::BadEnd;
use crate::domain::model::{
    Alteration, Axes, CellResult, Companion, Culprit, Search, StepOutcome, Suspect, Verdict,
};
use crate::domain::names::AxisName;
use crate::domain::spec::title;
use crate::util::text::listed_with_and;

pub const NO_PASS: &str = "No cell that was tried passes, so there is nothing to compare with.";
pub const UNDECIDED: &str = "The results kept contradicting each other; try a higher --repeat.";
pub const NOT_AGAIN: &str = "The failure did not happen again with the same packages, so it may be flaky.";
pub const PASSED_MEANWHILE: &str =
    "The cell passed during the search, so it is flaky, and nothing is blamed.";
pub const NOTHING_RECORDED: &str = "It fails on the same host with all put back as it was when it passed. \
                                    The cause is something that is not recorded, or the failure is flaky.";

pub fn suspected(suspects: &[Suspect]) -> String {
    let names = match suspects.len() {
        ..=5 => listed_with_and(suspects.iter().map(|suspect| &suspect.fact)),
        count => format!("{count} differences"),
    };
    let are = if suspects.len() == 1 { "it is a suspect" } else { "they are suspects" };
    format!("No culprit is proven: {names} could not be changed alone, so {are}.")
}

/// Such as "`r.py` was edited", for a culprit that is not a change of version or value.
pub fn altered(Culprit { axis, good, bad, alteration, .. }: &Culprit) -> Option<String> {
    Some(match (*alteration)? {
        Alteration::Added => format!("{axis} {bad} was added"),
        Alteration::Removed => format!("{axis} {good} was removed"),
        Alteration::Rebuilt => format!("{axis} {good} was rebuilt as {bad}"),
        Alteration::Edited => format!("`{axis}` was edited"),
    })
}

pub fn good_cell_fails(good: Option<&CellResult>, in_the_same_way: bool) -> String {
    match in_the_same_way {
        true => "The good cell fails in the same way.".to_owned(),
        false => format!("The good cell fails too, in another way ({}).", ending(good)),
    }
}

pub fn good_cell_untestable(good: Option<&CellResult>) -> String {
    format!("The good cell could not be tested ({}).", ending(good))
}

pub fn failure_vanished(cell: &Axes) -> String {
    format!("The stored failure of {} no longer happens.", title(cell))
}

pub fn bad_cell(end: &BadEnd, bad: Option<&CellResult>) -> String {
    match end {
        BadEnd::Passes => format!(
            "The bad cell passes. If it fails less often than one run in five, use --repeat with more than {}.",
            crate::domain::blame::RUNS_TO_SHOW / 2
        ),
        BadEnd::Untestable => format!("The bad cell could not be run ({}).", ending(bad)),
        BadEnd::FailsOtherwise(_) => format!("The bad cell now fails in another way ({}).", ending(bad)),
    }
}

/// Notes on how far the answer can be trusted.
pub fn limits(search: &Search) -> Vec<String> {
    let mut notes: Vec<String> = search.companions.iter().map(companion).collect();
    let is_found = !search.culprits.is_empty() || !search.changes.is_empty();
    if search.culprits.iter().any(|culprit| !culprit.together_with.is_empty()) {
        notes.push("Not confirmed: what could not be changed alone is a suspect, not proof.".to_owned());
    } else if is_found && !search.confirmed && search.suspects.is_empty() {
        notes.push(
            "Not confirmed: a second run of the passing or the failing cell did not give the same result."
                .to_owned(),
        );
    }
    for (outcome, what) in [
        (StepOutcome::OtherFailure, "failed in another way"),
        (StepOutcome::Untestable, "could not be tested"),
    ] {
        let steps = || search.steps.iter().filter(|step| step.outcome == outcome);
        if let Some(step) = steps().next().filter(|_| !search.blocked) {
            let error = step.error.as_deref().and_then(|error| error.lines().next()).unwrap_or_default();
            let count = steps().count();
            notes.push(format!("{count} of the steps {what}, such as {}: {error}", step.verdict.name()));
        }
    }
    notes
}

/// Such as "crash: Unknown architecture name".
fn ending(result: Option<&CellResult>) -> String {
    let Some(result) = result else { return "it is excluded".to_owned() };
    match result.error.as_deref().and_then(|error| error.lines().next()) {
        Some(error) => format!("{}: {error}", result.verdict.name()),
        None if result.verdict == Verdict::Pass => "it passes only off the GPU".to_owned(),
        None => result.verdict.name().to_owned(),
    }
}

pub fn blamed(culprits: &[Culprit]) -> String {
    let value = |culprit: &Culprit| match &culprit.pulled_in_by[..] {
        [] => format!("{}={}", culprit.axis, culprit.bad),
        requirers => {
            format!("{} {}, which {} pulled in", culprit.axis, culprit.bad, listed_with_and(requirers))
        }
    };
    let plain = || culprits.iter().filter(|culprit| culprit.alteration.is_none());
    let with = plain().next().map(|_| format!(" with {}", listed_with_and(plain().map(value))));
    let changes: Vec<String> = culprits.iter().filter_map(altered).collect();
    let since = (!changes.is_empty()).then(|| format!(" since {}", listed_with_and(&changes)));
    let mut sentences = vec![format!("It fails{}{}.", with.unwrap_or_default(), since.unwrap_or_default())];
    for culprit in plain() {
        let Culprit { axis, good, bad, .. } = culprit;
        if let Some(commit) = super::commits::commit(culprit) {
            let verb = if culprit.good_is_newer == Some(true) { "fixed" } else { "broke" };
            sentences.push(format!("{commit} {verb} it."));
            continue;
        }
        sentences.push(match (culprit.good_is_newer, &culprit.untested[..], &culprit.together_with[..]) {
            (_, _, others @ [_, ..]) => {
                format!(
                    "{axis} could be changed to {good} only with {}, so either may be to blame.",
                    listed_with_and(others.iter().map(AxisName::as_str))
                )
            }
            (_, untested @ [_, ..], _) => format!(
                "The result changes somewhere between {axis} {bad} and {good}, but {} could not be tested.",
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
        StepOutcome::SameFailure => {
            return format!(
                "{axis}={bad} gives the same failure by itself, so a cure needs {axis}={good} too."
            );
        }
        StepOutcome::OtherFailure => "fails in another way",
        _ => "is excluded or cannot be tested",
    };
    format!("{axis}={bad} is neither blamed nor cleared: with {good} the cell {instead}.")
}

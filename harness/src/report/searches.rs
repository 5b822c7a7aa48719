//! A `bisect` or `fix` as the pages show it.

use std::collections::BTreeSet;

use serde::Serialize;

use super::text;
use crate::domain::model::{Axes, Culprit, Search, SearchStep, StepOutcome};
use crate::domain::names::AxisName;
use crate::util::text::pasteable;

const MAX_STEPS: usize = 200;

#[derive(Debug, Serialize)]
pub struct SearchView {
    pub start: String,
    pub link: String,
    pub error: Option<String>,
    pub answer: String,
    pub findings: Vec<String>,
    pub paste: String,
    pub simulated: bool,
    pub cost: String,
    pub steps: Vec<Step>,
    pub more_steps: usize,
}

#[derive(Debug, Serialize)]
pub struct Step {
    /// How it differs from the failing cell.
    pub change: String,
    pub style: &'static str,
    pub mark: &'static str,
    pub label: String,
    pub error: Option<String>,
    pub reused: bool,
}

impl SearchView {
    pub fn new(search: &Search) -> SearchView {
        let [well, badly] =
            if search.metric.is_some() { ["is good", "is worse"] } else { ["passes", "fails"] };
        let suspects = search.suspects.iter().map(|suspect| {
            let (fact, good, bad) = (&suspect.fact, &suspect.good, &suspect.bad);
            format!("Suspect, not proof: {fact} is {good} where it {well} and {bad} where it {badly}")
        });
        let confidence = search.confidence.map(|share| {
            format!("Repeats disagreed; the confidence in this answer is {:.0}%", (share * 100.0).floor())
        });
        let findings = search
            .culprits
            .iter()
            .flat_map(|one| [culprit(one, [well, badly])].into_iter().chain(super::commits::details(one)))
            .chain(suspects)
            .chain(confidence);
        let alike = (!search.alike.is_empty()).then(|| {
            let cells = text::counted(search.alike.len(), "more cell");
            match search.culprits[..] {
                [] => format!("{cells} failed in the same way after the same changes"),
                _ => format!("{cells} failed in the same way, and this answer was checked in each"),
            }
        });
        let findings = findings.chain(alike).chain(search.notes.iter().cloned());
        SearchView {
            start: text::sentence(&text::assignments(&search.bad)),
            link: text::cell_link(&search.cell),
            error: search.error.as_deref().map(text::sentence),
            answer: match text::line(&search.answer, 1500) {
                // It starts with the name of its metric.
                answer if search.metric.is_some() => answer,
                answer => text::capitalised(&answer),
            },
            findings: findings.take(40).map(|finding| text::sentence(&finding)).collect(),
            paste: search.paste.iter().take(40).map(|line| pasteable(line)).collect::<Vec<_>>().join("\n"),
            simulated: search.simulated,
            cost: cost(search),
            steps: search.steps.iter().take(MAX_STEPS).map(|step| Step::new(step, search)).collect(),
            more_steps: search.steps.len().saturating_sub(MAX_STEPS),
        }
    }
}

/// For the terminal. The lines to paste come last, with nothing before them on the line.
pub fn search_summary(search: &Search) -> String {
    let view = SearchView::new(search);
    let mut lines = vec![view.answer];
    lines.extend(view.error.map(|error| format!("  | {error}")));
    lines.extend(view.findings.iter().map(|finding| format!("- {finding}")));
    let stored = search.steps.iter().filter(|step| step.reused).count();
    let stored =
        if stored > 0 { format!("; {} reused", text::counted(stored, "result")) } else { String::new() };
    lines.push(format!("{}{stored}{}", view.cost, if search.simulated { " (simulated)" } else { "" }));
    lines.extend((!view.paste.is_empty()).then(|| format!("\n{}", view.paste)));
    crate::util::secrets::redact(&lines.join("\n")).into_owned()
}

fn culprit(culprit: &Culprit, [well, badly]: [&str; 2]) -> String {
    let mut words = match super::search_answers::altered(culprit) {
        Some(what) => format!("{what}, and it {well} when that alone is undone"),
        None => format!("{}: {well} with {}, {badly} with {}", culprit.axis, culprit.good, culprit.bad),
    };
    if !culprit.pulled_in_by.is_empty() {
        words += &format!("; pulled in by {}", text::listed(&culprit.pulled_in_by, 5));
    }
    if !culprit.untested.is_empty() {
        words +=
            &format!("; this is a range, because {} could not be tested", text::listed(&culprit.untested, 5));
    }
    words
}

fn cost(search: &Search) -> String {
    let runs = text::counted(search.runs, "run");
    match search.candidates - search.runs as f64 {
        saved if saved >= 1.0 => {
            format!(
                "{runs} instead of {}, which saved {}",
                text::amount(search.candidates),
                text::amount(saved)
            )
        }
        _ => runs,
    }
}

impl Step {
    /// A step does not say whether the GPU was opened, so its pass is never green.
    fn new(step: &SearchStep, search: &Search) -> Step {
        let verdict = step.verdict.name();
        let (style, mark, label) = match step.outcome {
            StepOutcome::Pass if search.metric.is_some() => ("plain", "○", "as good".to_owned()),
            StepOutcome::SameFailure if search.metric.is_some() => ("warn", "▲", "worse".to_owned()),
            StepOutcome::Pass if search.simulated => ("simulated", "≈", "simulated pass".to_owned()),
            StepOutcome::Pass => ("plain", "○", "no failure".to_owned()),
            StepOutcome::SameFailure => ("fail", "✕", "same failure".to_owned()),
            StepOutcome::OtherFailure => ("warn", "≠", format!("another failure ({verdict})")),
            StepOutcome::Untestable => ("skipped", "–", format!("untestable ({verdict})")),
        };
        let error = step.error.as_deref().filter(|_| step.outcome != StepOutcome::SameFailure);
        let error = error.map(|error| text::line(error, 160));
        Step { change: change(&search.bad, &step.axes), style, mark, label, error, reused: step.reused }
    }
}

fn change(from: &Axes, to: &Axes) -> String {
    let names: BTreeSet<&AxisName> = from.keys().chain(to.keys()).collect();
    let changed = names.into_iter().filter(|name| from.get(*name) != to.get(*name));
    let absent = || crate::domain::model::UNSET.to_owned();
    let changed: Axes =
        changed.map(|name| (name.clone(), to.get(name).cloned().unwrap_or_else(absent))).collect();
    if changed.is_empty() {
        "the failing cell itself".to_owned()
    } else {
        text::line(&text::assignments(&changed), 300)
    }
}

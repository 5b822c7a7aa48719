//! "Find your GPU": for each target, whether it works, and what to type.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::failures::Failure;
use super::hosts::Facts;
use super::install::Recipe;
use super::stacks::{self, Stack, Standing};
use super::status::{self, State, Status};
use super::{Report, text};
use crate::domain::knowledge::targets::KnownTarget;
use crate::domain::model::{AxisKind, CellResult, Search};
use crate::util::text::pasteable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Works,
    Workaround,
    HostsDisagree,
    PartlyTested,
    Broken,
    FailsOnVirtual,
    PassesOnVirtual,
    NotTested,
}

impl Outcome {
    /// The style, mark and label.
    fn words(self) -> [&'static str; 3] {
        match self {
            Outcome::Works => ["works", "✓", "works"],
            Outcome::Workaround => ["workaround", "✓*", "works with a workaround"],
            Outcome::HostsDisagree => ["warn", "±", "hosts disagree"],
            Outcome::PartlyTested => ["unproven", "?", "partly tested"],
            Outcome::Broken => ["fail", "✕", "broken"],
            Outcome::FailsOnVirtual => ["fail on-virtual", "✕", "fails on a virtual GPU"],
            Outcome::PassesOnVirtual => ["virtual", "▷", "compiles and launches"],
            Outcome::NotTested => ["not-run", "·", "not tested"],
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Answer {
    pub target: String,
    pub slug: String,
    pub products: Vec<String>,
    pub outcome: Outcome,
    pub style: &'static str,
    pub mark: &'static str,
    pub label: &'static str,
    pub lead: String,
    /// The values of the stack that the answer is about.
    pub stack: Facts,
    pub recipe: Option<Recipe>,
    /// The failures on this GPU: the summary, then the page.
    pub because: Vec<(String, String)>,
    pub notes: Vec<String>,
    pub date: Option<String>,
    pub driver: Option<String>,
    pub evidence: Option<&'static str>,
    pub cell_link: Option<String>,
}

pub fn answers(report: &Report, failures: &[Failure], targets: &[KnownTarget]) -> Vec<Answer> {
    let mut by_target: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (result, cell) in report.record.cells.iter().enumerate().filter(|(_, cell)| cell.wants_gpu()) {
        by_target.entry(cell.gfx.as_str()).or_default().push(result);
    }
    let mut by_target: Vec<_> = by_target.into_iter().collect();
    by_target.sort_by_key(|(target, _)| (target.len(), *target));
    let answer = |(target, results): (&str, Vec<usize>)| {
        let mut answer = Answer::new(report, target, &results);
        let known = targets.iter().filter(|known| known.name == target).flat_map(|known| &known.products);
        let seen =
            results.iter().filter_map(|&result| report.record.cells[result].gpus.first()?.product.as_ref());
        let products = known.chain(seen.collect::<BTreeSet<_>>().into_iter().take(4));
        for product in products.map(|product| text::name(product)) {
            if !answer.products.iter().any(|listed| product.ends_with(listed.as_str())) {
                answer.products.push(product);
            }
        }
        let strikes = |failure: &&Failure| failure.real_targets.contains(target);
        let named =
            failures.iter().filter(strikes).map(|failure| (failure.summary.clone(), failure.page.clone()));
        answer.because = named.take(5).collect();
        answer
    };
    by_target.into_iter().map(answer).collect()
}

impl Answer {
    fn new(report: &Report, target: &str, results: &[usize]) -> Answer {
        let stacks = stacks::stacks(report, results);
        let best = |standing| stacks.iter().find(|stack| stack.standing == standing);
        let mut broken = stacks.iter().filter(|stack| stack.standing == Standing::Broken);
        let cured = broken.find_map(|stack| Some((stack, stack.cure(report, &stacks)?)));
        let (outcome, stack, cure) = match (best(Standing::Works), cured) {
            (Some(stack), _) if stack.tweaks == 0 => (Outcome::Works, Some(stack), None),
            (Some(stack), _) => (Outcome::Workaround, Some(stack), None),
            (None, Some((stack, search))) => (Outcome::Workaround, Some(stack), Some(search)),
            (None, None) => [
                (Outcome::HostsDisagree, Standing::Disputed),
                (Outcome::PartlyTested, Standing::Partial),
                (Outcome::Broken, Standing::Broken),
            ]
            .into_iter()
            .find_map(|(outcome, standing)| Some((outcome, Some(best(standing)?), None)))
            .unwrap_or_else(|| {
                (unmeasured(results.iter().map(|&result| &report.record.cells[result])), None, None)
            }),
        };
        let [style, mark, label] = outcome.words();
        let mut answer = Answer {
            target: text::name(target),
            slug: text::slug(target),
            products: Vec::new(),
            outcome,
            style,
            mark,
            label,
            lead: lead(outcome, stack, cure, &stacks),
            stack: Vec::new(),
            recipe: None,
            because: Vec::new(),
            notes: weaker_evidence(results.iter().map(|&result| &report.record.cells[result])),
            date: None,
            driver: None,
            evidence: None,
            cell_link: None,
        };
        stack.inspect(|stack| answer.show(report, stack, cure));
        answer
    }

    fn show(&mut self, report: &Report, stack: &Stack, cure: Option<&Search>) {
        let (grid, cell) = (&report.grid, &report.record.cells[stack.witness]);
        let host = report.record.host_of(cell);
        self.date = Some(text::date(cell.started.unwrap_or(report.record.run.started)));
        self.driver = host.and_then(|host| host.driver.as_deref()).map(text::name);
        self.evidence = cell.evidence.map(status::evidence_name);
        self.cell_link = Some(text::cell_link(&cell.id));
        if self.outcome == Outcome::Broken {
            return;
        }
        for (position, axis) in grid.axes.iter().enumerate() {
            if !matches!(axis.kind, AxisKind::Gfx | AxisKind::Probe | AxisKind::Env) {
                let value =
                    cell.versions.get(&axis.name).map_or(grid.value(stack.witness, position), String::as_str);
                self.stack.push((text::name(&axis.name), text::name(value)));
            }
        }
        // A variable that any one probe needs is part of the workaround.
        let mut needs = cell.clone();
        for (name, value) in stack.results.iter().flat_map(|cell| &cell.env) {
            needs.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        let mut recipe = Recipe::new(&needs, stack.environment);
        recipe
            .workaround
            .extend(cure.into_iter().flat_map(|search| &search.paste).map(|line| pasteable(line)));
        self.recipe = Some(recipe);
    }
}

/// The answer where no real GPU has one.
fn unmeasured<'a>(cells: impl Iterator<Item = &'a CellResult>) -> Outcome {
    let on_virtual: Vec<_> = cells.filter(|cell| cell.is_virtual() && cell.verdict.probe_ran()).collect();
    if on_virtual.iter().any(|cell| cell.is_bad()) {
        Outcome::FailsOnVirtual
    } else if on_virtual.iter().any(|cell| cell.launched_kernels()) {
        Outcome::PassesOnVirtual
    } else {
        Outcome::NotTested
    }
}

fn lead(outcome: Outcome, stack: Option<&Stack>, cure: Option<&Search>, all: &[Stack]) -> String {
    let count = |standing| all.iter().filter(|stack| stack.standing == standing).count();
    let tested = text::counted(all.len() - count(Standing::Untested), "tested stack");
    let score = format!("Every probe passes on {} of {tested}.", count(Standing::Works));
    let fails_untweaked = all.iter().any(|stack| stack.tweaks == 0 && stack.failures().next().is_some());
    match (outcome, cure) {
        (Outcome::Works, _) => {
            format!("The newest stack that works as it is, preferring one that plain pip accepts. {score}")
        }
        (Outcome::Workaround, Some(search)) => format!(
            "This stack fails as it is, and passes with this workaround: {}. The search that found it ran one probe only.",
            text::assignments(&search.changes)
        ),
        (Outcome::Workaround, None) if fails_untweaked => {
            format!("This stack works with this workaround. {score}")
        }
        (Outcome::Workaround, None) => {
            format!("This stack works with this workaround, and was not measured without it. {score}")
        }
        (Outcome::HostsDisagree, _) => "This stack passes on one host and fails on another.".to_owned(),
        (Outcome::PartlyTested, _) => format!(
            "Some probes of this stack pass, but nothing shows that {} works on this GPU.",
            text::listed(stack.into_iter().flat_map(|stack| &stack.unproven), 6)
        ),
        (Outcome::Broken, _) => format!("No stack passes every probe, out of {tested}."),
        (Outcome::FailsOnVirtual, _) => {
            "No real GPU was tested. On a virtual one, some cells fail in code that runs on the host.".to_owned()
        }
        (Outcome::PassesOnVirtual, _) => {
            "No real GPU was tested. On a virtual one, kernels compile and launch; nothing shows that they work.".to_owned()
        }
        (Outcome::NotTested, _) => "Nothing here shows whether this GPU works.".to_owned(),
    }
}

/// The results that count neither for nor against a GPU, and why.
fn weaker_evidence<'a>(cells: impl Iterator<Item = &'a CellResult>) -> Vec<String> {
    let mut groups: BTreeMap<Status, Vec<&CellResult>> = BTreeMap::new();
    cells.for_each(|cell| groups.entry(Status::of(cell)).or_default().push(cell));
    groups.retain(|status, _| !status.is_real_pass() && !status.is_real_failure());
    let note = |(status, cells): (Status, Vec<&CellResult>)| {
        let why = match status.state {
            State::Skipped | State::Unjudged | State::Error => {
                text::listed(cells.iter().filter_map(|cell| cell.error.as_ref()), 2)
            }
            State::Static => {
                let carried = cells.iter().flat_map(|cell| &cell.static_support);
                let carried = text::listed(carried.map(|(library, code)| format!("{library}: {code}")), 6);
                format!("{} ({carried})", status.meaning())
            }
            _ => String::new(),
        };
        let why = if why.is_empty() { status.meaning() } else { why };
        format!("{} × {}: {why}", cells.len(), status.label())
    };
    groups.into_iter().map(note).collect()
}

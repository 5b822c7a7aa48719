//! From a bug report to a reply: import it, reproduce it, find the cause and a cure, and write back.

mod case;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use pep440_rs::Version;

use self::case::{Attempt, Case};
use crate::domain::exit::Exit;
use crate::domain::knowledge::workarounds::Workarounds;
use crate::domain::matrix::Lookup;
use crate::domain::model::{AxisKind, RunRecord, Search, Verdict};
use crate::domain::spec::Source;
use crate::execution::config;
use crate::intake::import::{Choices, Dependencies, Place, Report};
use crate::report::{self, Remarks};
use crate::util::error::BadInput;
use crate::util::interrupt;
use crate::util::text::listed_with_and;
use crate::workflow::engine_options::{EngineKind, EngineOptions};
use crate::workflow::events::{Event, Listener};
use crate::workflow::report::ReportOptions;
use crate::workflow::search::{self, Question};
use crate::workflow::world::World;
use crate::workflow::{import, reply};

/// How many releases back the search looks for one that passes, when no newer one does.
const STEPS_BACK: [usize; 3] = [1, 4, 12];

pub struct Options {
    /// A file, `-`, or an issue's address.
    pub report: PathBuf,
    pub out: PathBuf,
    pub trust: bool,
    pub image: Option<String>,
    pub force: bool,
    pub capture_url: Option<String>,
    pub store: PathBuf,
    pub engine: EngineOptions,
}

pub struct Triaged {
    pub exit: Exit,
    /// Null after an interrupt.
    pub reply: Option<WrittenReply>,
}

pub struct WrittenReply {
    pub path: PathBuf,
    /// What stands above the evidence.
    pub opening: String,
}

pub fn triage(mut options: Options, listener: &dyn Listener) -> Result<Triaged> {
    options.engine.use_virtual = true;
    let options = &options;
    let (targets, rules) = (config::targets()?, config::rules(&[])?);
    let report = import::read(&options.report, &targets, &rules, listener)?;
    let place = match (&options.image, options.engine.kind) {
        (Some(image), _) if image.trim().is_empty() => return Err(BadInput::new("--image is empty").into()),
        (Some(image), _) => Place::Image(image.clone()),
        (None, EngineKind::Local) => Place::Default,
        (None, _) => Place::Reported,
    };
    let dependencies = Dependencies::Varied(BTreeSet::new());
    let choices = Choices { trust: options.trust, place, dependencies, one_gpu: true, ..Choices::default() };
    let world = World::new(&options.engine, listener);
    let mut case = Case::open(options, &report, &targets, &world, choices)?;

    let attempt =
        if case.has_probe() { reproduce_and_search(&mut case, &report, &world).map(Some) } else { Ok(None) };
    listener.hear(Event::AllFinished);
    if interrupt::requested() {
        listener.note("interrupted; no reply was written");
        return Ok(Triaged { exit: Exit::Interrupted, reply: None });
    }
    let attempt = attempt?;

    let mut remarks = Remarks {
        answers_a_report: true,
        limits: case.draft.limits.clone(),
        noticed: report.capture.iter().flat_map(|capture| capture.noticed.clone()).collect(),
        has_capture: report.capture.is_some(),
        capture_url: options.capture_url.clone(),
        ..Remarks::default()
    };
    let is_reproduced = attempt.as_ref().is_some_and(|attempt| attempt.shows_the_failure);
    if !case.draft.withheld.is_empty() {
        let withheld = listed_with_and(case.draft.withheld.iter().copied());
        remarks.limits.push(format!("We did not run your {withheld}."));
        let matrix = case.matrix_path().display().to_string();
        listener.note(format_args!(
            "the reporter's {withheld} did not run; read {matrix} and the files beside it, then add --trust"
        ));
    }
    let text = match &attempt {
        Some(Attempt { session, run, .. }) => {
            let site = ReportOptions { out: options.out.join("report"), publish: false, results_only: false };
            site.write(&session.store, run, &session.store.load(run)?, &session.rules)?;
            reply::of_run(&session.store, run, remarks)?
        }
        None => report::public_reply(&RunRecord::default(), &rules, &remarks)?,
    };
    let path = options.out.join("reply.md");
    std::fs::write(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    let exit = match &attempt {
        _ if is_reproduced => Exit::Success,
        Some(attempt) if !attempt.result.says_something() => Exit::CouldNotRun,
        _ => Exit::Unexpected,
    };
    let opening = text.split("<details>").next().unwrap_or_default().to_owned();
    Ok(Triaged { exit, reply: Some(WrittenReply { path, opening }) })
}

fn reproduce_and_search<'a>(case: &mut Case<'a>, report: &Report, world: &World) -> Result<Attempt<'a>> {
    let attempt = reproduce(case, report, world)?;
    if attempt.shows_the_failure && !interrupt::requested() {
        search(case, &attempt, world)?;
    }
    Ok(attempt)
}

fn reproduce<'a>(case: &mut Case<'a>, report: &Report, world: &World) -> Result<Attempt<'a>> {
    let mut attempt = case.attempt()?;
    let image = case.draft.reported_cell.get("image").cloned();
    let lacks_image = attempt.result.verdict == Verdict::Error
        && image
            .as_ref()
            .zip(attempt.result.error.as_ref())
            .is_some_and(|(image, error)| error.contains(image));
    if lacks_image && case.choices.place == Place::Reported && world.engine.default_image.is_some() {
        world.listener.warn(format_args!(
            "{} cannot be had, so the default image stands in",
            image.unwrap_or_default()
        ));
        case.change(|choices| choices.place = Place::Default)?;
        attempt = case.attempt()?;
    }
    // An import seldom reaches the GPU, and the built-in probe of the layer below it does.
    let only_imported =
        case.draft.reported_cell.get("probe").is_some_and(|probe| probe.starts_with("import-"));
    if only_imported && attempt.result.is_good() && attempt.result.wants_gpu() && !interrupt::requested() {
        case.change(|choices| choices.layers_only = true)?;
        attempt = case.attempt()?;
    }
    // The resolver has chosen the dependencies so far. Where it differs from a capture, one may be to blame.
    let record = attempt.session.store.load(&attempt.run)?;
    let installed =
        record.environment_of(&attempt.result).map_or(&[][..], |environment| &environment.packages);
    let differing = installed.iter().filter(|package| {
        report.facts.packages.get(&package.name).is_some_and(|theirs| *theirs != package.version)
    });
    let differing: BTreeSet<String> = differing.map(|package| package.name.clone()).collect();
    if attempt.shows_the_failure || report.capture.is_none() || interrupt::requested() {
        return Ok(attempt);
    }
    let before = case.draft.reported_cell.len();
    case.change(|choices| choices.dependencies = Dependencies::Varied(differing))?;
    if case.draft.reported_cell.len() > before {
        world.listener.note("trying again with the reporter's versions of the dependencies");
        let exact = case.attempt()?;
        if exact.result.verdict.probe_ran() {
            return Ok(exact);
        }
        case.change(|choices| choices.dependencies = Dependencies::Varied(BTreeSet::new()))?;
    }
    Ok(attempt)
}

fn search(case: &mut Case, attempt: &Attempt, world: &World) -> Result<()> {
    let ask = |case: &Case, question: Question, last_try| -> Result<Search> {
        let (matrix, bad) = case.load()?;
        search::ask(&attempt.session, (&matrix, &bad), world, question, last_try)
    };
    world.listener.note("the failure shows here; looking for its cause");
    let mut cause = ask(case, Question::Cause, false)?;
    if !cause.has_answer() && !interrupt::requested() {
        let older = older_releases(case, attempt, world)?;
        if !older.is_empty() {
            case.change(|choices| choices.neighbours.extend(older))?;
            cause = ask(case, Question::Cause, false)?;
        }
    }
    // With the release that the search found in the matrix, the cure is that one and not just `latest`.
    let found = cause
        .culprits
        .iter()
        .filter(|culprit| culprit.good_is_newer.is_some() && culprit.good.parse::<Version>().is_ok());
    let found: Vec<(String, String)> =
        found.map(|culprit| (culprit.axis.to_string(), culprit.good.clone())).collect();
    case.change(|choices| choices.neighbours.extend(found))?;
    if interrupt::requested() {
        return Ok(());
    }
    world.listener.note("looking for a cure");
    // An upgrade is better than a workaround, and a workaround better than a downgrade.
    let is_fixed_upstream = cause.culprits.iter().any(|culprit| culprit.good_is_newer == Some(true));
    if !is_fixed_upstream || !ask(case, Question::Cure(&Workarounds::none()), false)?.has_answer() {
        ask(case, Question::Cure(&config::workarounds()?), true)?;
    }
    Ok(())
}

/// For each package that has `latest` beside it, some releases before the reporter's.
fn older_releases(case: &Case, attempt: &Attempt, world: &World) -> Result<Vec<(String, String)>> {
    let (matrix, bad) = case.load()?;
    let wanted = crate::domain::plan::spec(&matrix, &bad).environment;
    let pythons: Vec<String> = case.draft.reported_cell.get("python").cloned().into_iter().collect();
    let mut older = Vec::new();
    for axis in matrix.axes.iter().filter(|axis| axis.kind == AxisKind::Package) {
        let name = axis.name.as_str();
        let is_open = axis
            .values
            .iter()
            .any(|value| value.settings.packages.values().any(|spec| spec.source == Source::Latest));
        let is_plain = wanted.packages.get(name).is_some_and(|spec| spec.index.is_none());
        let theirs = attempt.result.versions.get(name).and_then(|version| version.parse::<Version>().ok());
        let Some(theirs) = theirs.filter(|_| is_open && is_plain) else { continue };
        let mut releases = world.releases(name, None, &wanted.install, &pythons).unwrap_or_default();
        releases.retain(|release| *release < theirs && !release.any_prerelease());
        releases.sort_by(|one, other| other.cmp(one));
        let chosen = STEPS_BACK.iter().filter_map(|steps| releases.get(steps - 1).or(releases.last()));
        older.extend(chosen.map(|release| (name.to_owned(), release.to_string())));
    }
    Ok(older)
}

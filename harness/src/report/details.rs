//! What opens when a reader picks a cell. It is written in chunks, which the page loads on demand.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;

use super::data::write_script;
use super::failures::{Advice, Failure};
use super::folder::Folder;
use super::hosts::{self, Facts, facts};
use super::install::environment_flags;
use super::status::{self, Status};
use super::{Report, logs, text};
use crate::domain::model::{CellResult, DeviceUse, Environment, History, Library, Origin, Package, Stage};
use crate::util::text::pasteable;

pub const RESULTS_PER_FILE: usize = 64;
pub const ENVIRONMENTS_PER_FILE: usize = 16;

#[derive(Serialize)]
struct Chunk<'a> {
    results: Vec<Detail<'a>>,
    /// Each status that the histories name.
    statuses: BTreeMap<u16, Status>,
}

#[derive(Serialize)]
struct Detail<'a> {
    host: Option<String>,
    error: Option<&'a str>,
    /// What a reader must not miss.
    flags: Vec<String>,
    /// The cause's summary and page, and since when.
    failure: Option<[&'a str; 3]>,
    advice: Option<Advice>,
    /// How many of its tests have each result.
    tests: Option<String>,
    stages: &'a [Stage],
    ended_in: Option<&'a str>,
    sections: Vec<(&'static str, Facts)>,
    log: Option<&'a str>,
    excerpt: Option<String>,
    debug_log: Option<&'a str>,
    artifacts: &'a [String],
    /// A position among the record's environments.
    environment: Option<usize>,
    /// A run's position, then the code of the status that the cell had in it.
    history: Vec<(u32, u16)>,
    rerun: Option<String>,
}

#[derive(Serialize)]
struct Installed {
    facts: Facts,
    /// Whether the matrix names it, then its name, version, hash and source.
    packages: Vec<(bool, [String; 4])>,
}

pub fn write(
    report: &Report,
    failures: &[Failure],
    history: &History,
    out: &Path,
    folder: &Folder,
) -> Result<()> {
    let record = report.record;
    let environments: Vec<_> = record.environments.iter().collect();
    environments.par_chunks(ENVIRONMENTS_PER_FILE).enumerate().try_for_each(|(number, chunk)| {
        let installed: Vec<_> = chunk.iter().map(|(_, environment)| Installed::new(environment)).collect();
        write_script(folder, &format!("environments-{number}"), &installed)
    })?;

    let failure_of: HashMap<usize, &Failure> = failures
        .iter()
        .zip(report.causes)
        .flat_map(|(failure, cause)| failure.results.iter().map(move |&result| (result, failure, cause)))
        .filter(|(result, _, cause)| {
            cause.tests.is_empty() || record.cells[*result].signature.as_ref() == Some(&cause.signature)
        })
        .map(|(result, failure, _)| (result, failure))
        .collect();
    record.cells.par_chunks(RESULTS_PER_FILE).enumerate().try_for_each(|(number, cells)| {
        let mut statuses = BTreeSet::new();
        let detail = |(offset, cell)| {
            let mut detail = Detail::new(report, cell);
            let failure = failure_of.get(&(number * RESULTS_PER_FILE + offset));
            detail.failure =
                failure.map(|found| [&found.summary, &found.page, &found.since_words].map(String::as_str));
            detail.environment = cell
                .environment
                .as_ref()
                .and_then(|key| environments.binary_search_by_key(&key, |(key, _)| *key).ok());
            detail.excerpt = logs::excerpt(out, cell);
            let mut status_then = Status::of_past(cell);
            for past in history.cells.get(&cell.id).into_iter().flatten() {
                let status = status_then(past);
                statuses.insert(status);
                detail.history.push((past.run, status.code()));
            }
            detail
        };
        let results = cells.iter().enumerate().map(detail).collect();
        let statuses = statuses.into_iter().map(|status| (status.code(), status)).collect();
        write_script(folder, &format!("results-{number}"), &Chunk { results, statuses })
    })
}

impl<'a> Detail<'a> {
    fn new(report: &Report, cell: &'a CellResult) -> Detail<'a> {
        let host = report.record.host_of(cell);
        let environment = report.record.environment_of(cell);
        let pairs = |map: &BTreeMap<String, String>| {
            map.iter().map(|(name, value)| (text::name(name), text::sentence(value))).collect()
        };
        let sections = [
            ("Result", result_facts(cell)),
            ("Versions", pairs(&cell.versions)),
            ("Variables", pairs(&cell.env)),
            ("Code for this target, read from the binaries", pairs(&cell.static_support)),
            ("Shown on the virtual GPU", super::virtual_gpus::proven(cell)),
            ("Runtime", runtime_facts(cell)),
            ("Host", hosts::host_facts(host, &cell.gpus)),
            ("The probe said", pairs(&cell.facts)),
        ];
        Detail {
            host: cell.host.as_ref().map(|_| hosts::host_name(report.record, cell)),
            error: cell.error.as_deref(),
            flags: flags(cell)
                .into_iter()
                .chain(environment.into_iter().flat_map(environment_flags))
                .collect(),
            failure: None,
            tests: super::suite::tally([cell]),
            advice: Advice::for_kind(
                report.rules,
                cell.kind.as_deref(),
                cell.error.as_deref().unwrap_or_default(),
            ),
            stages: &cell.stages,
            ended_in: cell.stage.as_deref(),
            sections: sections.into_iter().filter(|(_, facts)| !facts.is_empty()).collect(),
            log: cell.log.as_deref(),
            excerpt: None,
            debug_log: cell.debug_log.as_deref(),
            artifacts: &cell.artifacts,
            environment: None,
            history: Vec::new(),
            rerun: cell.rerun.as_deref().map(pasteable),
        }
    }
}

fn reported_target(cell: &CellResult) -> Option<&String> {
    cell.runtime.reported_gfx.as_ref().or(cell.facts.get("reported_gfx"))
}

fn flags(cell: &CellResult) -> Vec<String> {
    let posing =
        reported_target(cell).filter(|reported| reported.split(':').next() != Some(cell.gfx.as_str()));
    let flags = [
        cell.runtime.duplicate_runtime.then(|| "Two HIP runtimes were loaded in one process.".to_owned()),
        posing
            .map(|reported| format!("The true target is {}, but the runtime reported {reported}.", cell.gfx)),
        cell.expected.as_ref().map(|reason| format!("Expected to fail: {reason}")),
        cell.unexpected_pass.as_ref().map(|reason| format!("Expected to fail, but it did not: {reason}")),
    ];
    flags.into_iter().flatten().map(|flag| text::sentence(&flag)).collect()
}

fn result_facts(cell: &CellResult) -> Facts {
    let opened = cell.gpu_used.map_or("could not tell", |used| if used { "yes" } else { "no" });
    let repeats: Vec<_> = cell.repeats.iter().map(|verdict| verdict.name()).collect();
    facts([
        ("evidence", cell.evidence.map(|evidence| status::evidence_name(evidence).to_owned())),
        ("real GPU opened", (cell.wants_gpu() && cell.says_something()).then(|| opened.to_owned())),
        ("signal", cell.signal.clone()),
        ("exit code", cell.exit_code.map(|code| code.to_string())),
        ("kind", cell.kind.as_deref().map(String::from)),
        ("repeats", Some(repeats.join(", "))),
        ("started", cell.started.map(text::minute)),
        ("took", (cell.seconds > 0.0).then(|| format!("{:.1} s", cell.seconds))),
        ("reused", cell.reused.then(|| "from an earlier run with the same inputs".to_owned())),
    ])
}

fn runtime_facts(cell: &CellResult) -> Facts {
    let library = |library: &Library| match &library.version {
        Some(version) => format!("{} ({version})", library.path),
        None => library.path.clone(),
    };
    let device = cell.runtime.device.filter(|_| cell.wants_gpu()).map(|device| match device {
        DeviceUse::Real => "the kernel's own",
        DeviceUse::StandIn => "a stand-in",
        DeviceUse::Unopened => "never opened",
    });
    let nodes: Vec<_> =
        cell.runtime.queues.iter().filter_map(|queue| Some(queue.node?.to_string())).collect();
    let mut known = facts([
        ("true target", cell.wants_gpu().then(|| cell.gfx.to_string())),
        ("reported target", reported_target(cell).cloned()),
        ("device", device.map(str::to_owned)),
        ("queues on KFD node", Some(nodes.join(", "))),
        ("ld.lld", cell.runtime.lld.as_ref().map(library)),
    ]);
    known.extend(cell.runtime.libraries.iter().flat_map(|mapped| facts([("mapped", Some(library(mapped)))])));
    known
}

impl Installed {
    fn new(environment: &Environment) -> Installed {
        let image = environment.image.as_ref();
        let mut packages: Vec<&Package> = environment.packages.iter().collect();
        packages.sort_by_key(|package| (!package.direct, &package.name));
        let row = |package: &Package| {
            let sha256 = package.sha256.as_ref().map(|hash| format!("sha256:{hash}"));
            let hash = sha256.or(package.commit.as_ref().map(|commit| format!("commit {commit}")));
            let source = match package.origin {
                Origin::Index => package.index.as_deref(),
                Origin::Image => Some("already in the image"),
                _ => package.url.as_deref(),
            };
            let how = package.built.as_ref().map_or(String::new(), |built| format!(", {}", built.in_words()));
            let source = format!("{}{how}", source.unwrap_or_default());
            let columns = [&*package.name, &package.version, &hash.unwrap_or_default(), &source];
            (package.direct, columns.map(text::sentence))
        };
        let apt = environment.apt.iter().map(|asked| match environment.apt_versions.get(asked) {
            Some(version) => format!("{asked}={version}"),
            None => asked.clone(),
        });
        let mut known = facts([
            ("image", Some(image.map_or("none: the host's own system", |image| &image.name).to_owned())),
            ("digest", image.map(|image| image.pinned().to_owned())),
            ("Dockerfile", image.and_then(|image| image.dockerfile.clone())),
            ("Python", Some(environment.python.clone())),
            ("apt", Some(apt.collect::<Vec<_>>().join(" "))),
        ]);
        known.extend(environment.setup.iter().flat_map(|step| facts([("set-up", Some(step.clone()))])));
        for glue in &environment.rocm_setup {
            let variables = glue.env.iter().map(|(name, value)| format!("{name}={value}"));
            let done: Vec<String> = glue.apt.iter().chain(&glue.setup).cloned().chain(variables).collect();
            known.extend(facts([("rocm-setup", Some(format!("{} {}", glue.reason, done.join("; "))))]));
        }
        Installed { facts: known, packages: packages.into_iter().map(row).collect() }
    }
}

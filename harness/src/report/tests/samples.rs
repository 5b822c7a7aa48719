//! Made-up runs for the tests and the benchmark.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::domain::gpu::Gpu;
use crate::domain::model::*;
use crate::domain::names::Target;
use crate::util::digest::digest;

pub const NO_BINARY: &str = "hipErrorNoBinaryForGpu: Unable to find code object for all current devices!";
pub const NO_SYMBOL: &str = "RuntimeError: hipErrorNotFound: named symbol not found";

pub fn axis(name: &str, kind: AxisKind, values: &[impl ToString]) -> AxisInfo {
    let ordered = if kind == AxisKind::Package { values.len() } else { 0 };
    AxisInfo { name: name.into(), kind, values: values.iter().map(ToString::to_string).collect(), ordered }
}

pub fn fail(cell: &mut CellResult, verdict: Verdict, error: &str) {
    cell.verdict = verdict;
    cell.error = Some(error.into());
    cell.signature = Some(format!("signature of {error}").into());
    cell.stage = Some("init".into());
    cell.signal = (verdict == Verdict::Crash).then(|| "SIGABRT".into());
    cell.stages.truncate(2);
}

pub fn not_judged(cell: &mut CellResult, verdict: Verdict, reason: &str) {
    let CellResult { id, axes, gfx, .. } = cell.clone();
    *cell = CellResult { id, axes, gfx, verdict, error: Some(reason.into()), ..CellResult::default() };
}

/// The whole product of `axes`. Each cell passes, on its real GPU, unless `change` says otherwise.
pub fn run(axes: Vec<AxisInfo>, change: impl Fn(&mut CellResult)) -> RunRecord {
    let started: Timestamp = "2026-03-14T02:00:00Z".parse().unwrap();
    let mut record = RunRecord::default();
    let with_each = |cells: Vec<Axes>, axis: &AxisInfo| {
        let with = |cell: &Axes, value: &String| {
            cell.clone().into_iter().chain([(axis.name.clone(), value.clone())])
        };
        cells.iter().flat_map(|cell| axis.values.iter().map(|value| with(cell, value).collect())).collect()
    };
    for values in axes.iter().fold(vec![Axes::new()], with_each) {
        let of_kind = |kind| -> BTreeMap<String, String> {
            let pairs = axes
                .iter()
                .filter(|axis| axis.kind == kind)
                .map(|axis| (axis.name.to_string(), values[&axis.name].clone()));
            pairs.filter(|(_, value)| value != UNSET).collect()
        };
        let (id, gfx) = (
            digest(&values, 10).into(),
            values.get("gfx").map_or(Target::Cpu, |label| label.as_str().into()),
        );
        let (versions, key) = (of_kind(AxisKind::Package), digest(&of_kind(AxisKind::Package), 12));
        record.environments.entry(key.clone()).or_insert_with(|| environment(&versions));
        let stages = [("import", 1.42), ("init", 0.61), ("reduce", 0.3)];
        let mut cell = CellResult {
            verdict: Verdict::Pass,
            evidence: Some(Evidence::Measured),
            gpu_used: Some(gfx != Target::Cpu),
            started: Some(started),
            seconds: 2.33,
            stages: stages.map(|(name, seconds)| Stage { name: name.into(), seconds }).into(),
            host: Some("h1".into()),
            gpus: Vec::from_iter((gfx != Target::Cpu).then(|| Gpu { target: gfx.clone(), ..Gpu::default() })),
            environment: Some(key),
            versions,
            env: of_kind(AxisKind::Env),
            facts: [("mean".into(), "0.5001".into())].into(),
            log: Some(format!("logs/night/{id}-1.log")),
            rerun: Some(format!("gfxmatrix repro {id}")),
            axes: values.clone(),
            id,
            gfx,
            ..CellResult::default()
        };
        change(&mut cell);
        record.cells.push(cell);
    }
    for (key, name, driver) in [("h1", "bench-07.lab.example", "6.19.14"), ("h2", "rack9", "6.16.13")] {
        let [name, engine, os, arch, kernel] =
            [name, "docker 27.1", "Linux", "x86_64", "6.8.0"].map(String::from);
        let host = Host { name, engine, os, arch, kernel, driver: Some(driver.into()), gpus: Vec::new() };
        record.hosts.insert(key.into(), host);
    }
    record.run = RunInfo {
        id: "night".into(),
        matrix: "genesis-rocm7".into(),
        started,
        finished: Some(started),
        harness_version: "0.1.0".into(),
        matrix_cells: record.cells.len() as f64,
        axes,
        ..RunInfo::default()
    };
    record
}

fn environment(versions: &BTreeMap<String, String>) -> Environment {
    let package = |name: &str, version: &str, direct| Package {
        name: name.into(),
        version: version.into(),
        sha256: Some(digest(&(name, version), 64)),
        index: (name == "torch").then(|| "https://download.pytorch.org/whl/rocm6.4".into()),
        direct,
        ..Package::default()
    };
    let named = versions.iter().map(|(name, version)| package(name, version, true));
    Environment {
        image: Some(Image { name: "rocm/dev-ubuntu-24.04:7.2.4-complete".into(), ..Image::default() }),
        python: "3.12.3".into(),
        packages: named.chain([package("numpy", "2.4.6", false)]).collect(),
        ..Environment::default()
    }
}

pub fn log(cell: &CellResult) -> String {
    let stages: String =
        cell.stages.iter().map(|stage| format!("\x1b[32m[stage]\x1b[0m {}\n", stage.name)).collect();
    format!("{stages}{}\n", cell.error.as_deref().unwrap_or("mean 0.5001"))
}

/// The record is the last of `nights`. What fails in it began to fail three nights before.
pub fn history(record: &RunRecord, nights: u32) -> History {
    let night = |ago: u32| record.run.started - SignedDuration::from_hours(24 * i64::from(ago));
    let mut history = History { runs: (0..nights).rev().map(night).collect(), ..History::default() };
    history.signatures = record.cells.iter().filter_map(|cell| cell.signature.clone()).collect();
    history.signatures.sort();
    history.signatures.dedup();
    for cell in &record.cells {
        let signature =
            cell.signature.as_ref().map(|own| history.signatures.binary_search(own).unwrap() as u32);
        let past = history.cells.entry(cell.id.clone()).or_default();
        past.extend((0..nights).map(|run| {
            let (verdict, signature) = if signature.is_some() && run + 4 < nights {
                (Verdict::Pass, None)
            } else {
                (cell.verdict, signature)
            };
            PastResult { run, verdict, evidence: cell.evidence, gpu_used: cell.gpu_used, signature }
        }));
        past.sort_by_key(|past| past.run);
    }
    history
}

pub fn on_cpu() -> RunRecord {
    let axes = vec![
        axis("gfx", AxisKind::Gfx, &["cpu"]),
        axis("quadrants", AxisKind::Package, &["1.1.0", "1.3.0", "1.3.1", "1.3.3"]),
        axis("QD_ARCH", AxisKind::Env, &[UNSET, "cpu"]),
        axis("probe", AxisKind::Probe, &["reduction"]),
    ];
    run(axes, |cell| {
        if cell.axes["QD_ARCH"] == "cpu" && cell.axes["quadrants"].as_str() <= "1.3.0" {
            fail(cell, Verdict::Crash, "Unknown architecture name: cpu");
        }
    })
}

/// One GPU for each kind of answer and of evidence.
pub fn on_gpus() -> RunRecord {
    let targets =
        ["gfx90a", "gfx942", "gfx1030", "gfx1031", "gfx1100", "gfx1103", "gfx1151", "gfx1200", "gfx1201"];
    let axes = vec![
        axis("gfx", AxisKind::Gfx, &targets),
        axis("quadrants", AxisKind::Package, &["1.2.0", "1.3.3"]),
        axis("torch", AxisKind::Package, &["2.9.1+rocm6.4"]),
        axis("HSA_OVERRIDE_GFX_VERSION", AxisKind::Env, &[UNSET, "10.3.0"]),
        axis("probe", AxisKind::Probe, &["torch", "genesis"]),
    ];
    let mut record = run(axes, |cell| match (cell.gfx.as_str(), cell.env.is_empty()) {
        ("gfx1031", true) => {
            fail(cell, Verdict::Crash, NO_BINARY);
            cell.kind = Some("no-binary-for-gpu".into());
        }
        ("gfx1031", false) => cell.runtime.reported_gfx = Some("gfx1030".into()),
        ("gfx1151", _) if cell.axes["probe"] == "genesis" => {
            fail(cell, Verdict::Fail, NO_SYMBOL);
            cell.kind = Some("named-symbol-not-found".into());
            cell.runtime.duplicate_runtime = true;
        }
        ("gfx1030", _) => cell.evidence = Some(Evidence::Simulated),
        ("gfx1103", _) => cell.gpu_used = Some(false),
        ("gfx1200", _) => cell.evidence = Some(Evidence::Reported),
        ("gfx90a", _) => not_judged(cell, Verdict::Error, "the index did not answer"),
        ("gfx1201", _) => {
            not_judged(cell, Verdict::Skipped, "no host has a gfx1201");
            cell.evidence = (cell.axes["probe"] == "torch").then_some(Evidence::Static);
            cell.static_support.extend(cell.evidence.map(|_| ("librocblas.so".into(), "present".into())));
        }
        _ => {}
    });
    let others: Vec<String> =
        targets.into_iter().filter(|target| *target != "gfx1031").map(String::from).collect();
    record.cells.retain(|cell| {
        cell.axes["HSA_OVERRIDE_GFX_VERSION"] == UNSET || !others.contains(&cell.gfx.to_string())
    });
    record.run.excluded =
        vec![[("gfx".into(), others), ("HSA_OVERRIDE_GFX_VERSION".into(), vec!["10.3.0".into()])].into()];
    record.cells.retain(|cell| cell.gfx.as_str() != "gfx1100" || cell.axes["quadrants"] == "1.2.0");

    let mut elsewhere = record.cells.iter().rfind(|cell| cell.gfx.as_str() == "gfx942").unwrap().clone();
    fail(&mut elsewhere, Verdict::Timeout, "no output for 5 minutes");
    (elsewhere.host, elsewhere.log) = (Some("h2".into()), Some("logs/night/elsewhere.log".into()));
    record.cells.push(elsewhere);
    record.searches = vec![cure(record.cells.iter().find(|cell| cell.gfx.as_str() == "gfx1031").unwrap())];
    record.run.warnings = vec!["Shard 3 of 4 is missing.".into()];
    record
}

pub fn cure(cell: &CellResult) -> Search {
    let changes: Axes = [("HSA_OVERRIDE_GFX_VERSION".into(), "10.3.0".into())].into();
    let step = |id: &str, axes, outcome, verdict| SearchStep {
        cell: id.into(),
        axes,
        outcome,
        verdict,
        error: None,
        reused: false,
    };
    Search {
        cell: cell.id.clone(),
        bad: cell.axes.clone(),
        signature: cell.signature.clone(),
        error: cell.error.clone(),
        answer: "it passes with HSA_OVERRIDE_GFX_VERSION=10.3.0".into(),
        paste: vec!["export HSA_OVERRIDE_GFX_VERSION=10.3.0".into()],
        steps: vec![
            step(&cell.id, cell.axes.clone(), StepOutcome::SameFailure, cell.verdict),
            step(
                "cured",
                cell.axes.clone().into_iter().chain(changes.clone()).collect(),
                StepOutcome::Pass,
                Verdict::Pass,
            ),
        ],
        changes,
        runs: 2,
        candidates: 24.0,
        ..Search::default()
    }
}

/// 400 cells for each release, on ten GPUs, with faults scattered over several axes.
pub fn large(releases: usize) -> RunRecord {
    let versions = |count: usize| (0..count).map(|minor| format!("1.{minor}.0")).collect::<Vec<_>>();
    let targets = ["90a", "942", "950", "1030", "1031", "1100", "1103", "1151", "1200", "1201"]
        .map(|end| format!("gfx{end}"));
    let axes = vec![
        axis("gfx", AxisKind::Gfx, &targets),
        axis("quadrants", AxisKind::Package, &versions(releases)),
        axis("torch", AxisKind::Package, &versions(5)),
        axis("genesis-world", AxisKind::Package, &versions(4)),
        axis("probe", AxisKind::Probe, &["torch", "genesis"]),
    ];
    run(axes, |cell| {
        match ["gfx", "quadrants", "torch", "genesis-world", "probe"].map(|axis| cell.axes[axis].as_str()) {
            ["gfx1031", ..] => fail(cell, Verdict::Crash, NO_BINARY),
            ["gfx1151", _, "1.4.0", _, "genesis"] => fail(cell, Verdict::Fail, NO_SYMBOL),
            [_, "1.0.0" | "1.1.0", _, "1.3.0", _] => {
                fail(cell, Verdict::Fail, "ImportError: cannot import name 'sort'")
            }
            _ if cell.id.starts_with("00") => fail(cell, Verdict::Timeout, "no output for 5 minutes"),
            _ => {}
        }
    })
}

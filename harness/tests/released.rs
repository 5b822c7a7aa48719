//! What release 33f937d stored still opens, and what it offered is still there.
//!
//! Additions are allowed, and so is the rewording of a sentence.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::results::Results;
use crate::support::{Project, Ran, repository};

/// The fields that hold sentences for people.
const SENTENCES: [&str; 6] = ["answer", "caveat", "notes", "summary", "support", "warnings"];
const STORED_RUNS: [&str; 6] = ["first", "second", "out", "merged", "reported", "rare-merged"];

fn fixture(name: &str) -> PathBuf {
    repository().join("harness/tests/fixtures/released").join(name)
}

fn written(name: &str) -> String {
    std::fs::read_to_string(fixture("written").join(name)).unwrap()
}

fn written_json(name: &str) -> Value {
    serde_json::from_str(&written(name)).unwrap()
}

fn stored_run(name: &str) -> Value {
    written_json(&format!("printed/report-{name}.json"))
}

fn id_of(run: &str) -> String {
    stored_run(run)["run"]["id"].as_str().unwrap().to_owned()
}

fn project_with(folders: &[&str]) -> Project {
    let project = Project::new();
    for folder in folders.iter().map(|folder| fixture(folder)) {
        let entries = walkdir::WalkDir::new(&folder).into_iter().map(Result::unwrap);
        for file in entries.filter(|entry| entry.file_type().is_file()) {
            let name = file.path().strip_prefix(&folder).unwrap().to_str().unwrap();
            project.write(name, std::fs::read(file.path()).unwrap());
        }
    }
    project
}

/// A user's folder as the release left it.
fn upgraded() -> Project {
    project_with(&["project", "written"])
}

/// The places where `new` no longer gives what `old` gave.
fn losses(old: &Value, new: Option<&Value>, path: &str, is_sentence: bool) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Some(Value::Object(new))) => old
            .iter()
            .flat_map(|(key, value)| {
                losses(value, new.get(key), &format!("{path}.{key}"), SENTENCES.contains(&key.as_str()))
            })
            .collect(),
        (Value::Array(old), Some(Value::Array(new))) if old.len() == new.len() => (0..old.len())
            .flat_map(|at| losses(&old[at], new.get(at), &format!("{path}[{at}]"), is_sentence))
            .collect(),
        (Value::String(_), Some(Value::String(new))) if is_sentence && !new.is_empty() => vec![],
        (old, Some(new)) if old == new => vec![],
        (old, Some(new)) => vec![format!("{path} was {old} and is {new}")],
        (old, None) => vec![format!("{path} was {old} and is gone")],
    }
}

#[track_caller]
fn assert_kept(old: &Value, new: &Value) {
    let lost = losses(old, Some(new), "", false);
    assert!(lost.is_empty(), "{}", lost.join("\n"));
}

fn ids(entries: &Value) -> BTreeSet<&str> {
    entries.as_array().unwrap().iter().map(|entry| entry["id"].as_str().unwrap()).collect()
}

#[test]
fn the_comparison_allows_only_additions_and_rewording() {
    let old = serde_json::json!({"cells": [{"kind": "a", "signal": null}], "answer": "So."});
    let count = |new: Value| losses(&old, Some(&new), "", false).len();
    assert_eq!(
        count(serde_json::json!({"cells": [{"kind": "a", "signal": null, "x": 1}], "answer": "Thus."})),
        0
    );
    assert_eq!(count(serde_json::json!({"cells": [{"kind": "b"}], "answer": ""})), 3);
    assert_eq!(count(serde_json::json!({"cells": [], "answer": null})), 2);
}

#[test]
fn every_stored_run_gives_the_same_values_and_logs() {
    let project = upgraded();
    for name in STORED_RUNS {
        let mut old = stored_run(name);
        let report = format!("report --store store --run {} --out {name}-again --json", id_of(name));
        let new = project.run(&report).exits(0).json();
        if name == "rare-merged" {
            // Its search found the failure flaky, of which the release's cause said nothing.
            assert!(new["causes"][0]["caveat"].as_str().unwrap().contains("flaky"));
            old["causes"][0]["caveat"] = new["causes"][0]["caveat"].clone();
        }
        assert_kept(&old, &new);
        let cells = old["cells"].as_array().unwrap();
        for log in cells.iter().flat_map(|cell| [&cell["log"], &cell["debug_log"]]).filter_map(Value::as_str)
        {
            assert_eq!(project.read(&format!("{name}-again/{log}")), written(&format!("store/{log}")));
        }
    }
}

#[test]
fn the_site_keeps_its_addresses() {
    let project = upgraded();
    project.run(&format!("report --store store --run {} --out site", id_of("out"))).exits(0);
    let addresses = written("printed/addresses.txt");
    assert!(addresses.contains("failures/"));
    for address in addresses.lines() {
        assert!(project.path("site").join(address).is_file(), "{address} is gone");
    }
}

#[test]
fn cell_ids_stay() {
    let project = upgraded();
    for (matrix, plan) in [("matrix", "plan"), ("every-axis", "plan-every-axis")] {
        let planned = project.run(&format!("plan {matrix}.toml --engine local --json")).exits(0).json();
        assert_kept(&written_json(&format!("printed/{plan}.json")), &planned);
    }
}

#[test]
fn stored_runs_and_output_folders_compare_as_they_did() {
    let project = upgraded();
    let old = written_json("printed/diff.json");
    let diff = |new: &str| {
        project.run(&format!("diff {} {new} --store store --json --fail-on regression", id_of("second")))
    };
    assert_kept(&old, &diff(&id_of("out")).exits(1).json());
    assert_kept(&old, &diff("out").exits(1).json());
}

#[test]
fn old_shards_merge_as_they_did() {
    let project = upgraded();
    let merged = project.run("merge shard-1 shard-2 --store fresh --out site --json").exits(0).json();
    let mut old = stored_run("merged");
    // A merge is a new run, with an id and a folder of logs of its own.
    old["run"].as_object_mut().unwrap().remove("id");
    for (at, cell) in old["cells"].as_array_mut().unwrap().iter_mut().enumerate() {
        if let Some(Value::String(log)) = cell.as_object_mut().unwrap().remove("log") {
            let copy = project.read(&format!("site/{}", merged["cells"][at]["log"].as_str().unwrap()));
            assert_eq!(copy, written(&format!("store/{log}")));
        }
    }
    assert_kept(&old, &merged);

    let again = project.run("merge shard-1 shard-2 --store store --out site --json").exits(0).json();
    assert_eq!(again["run"]["id"], id_of("merged"), "the old store no longer knows these shards");
    let searched = project.run("merge out --store other --out site --json").exits(0).json();
    assert_kept(&written_json("out/results.json")["searches"], &searched["searches"]);
}

#[test]
fn a_reply_tells_of_old_searches_and_of_the_reported_failure() {
    let project = upgraded();
    let reply = |run| project.run(&format!("reply --store store --run {}", id_of(run))).exits(0).stdout;
    for (run, parts) in [
        ("out", ["demo-dep", "pip install ./demo_app-1.0-py3-none-any.whl"]),
        ("reported", ["(reported)", "RHI Error: Unknown architecture name: cpu"]),
    ] {
        let reply = reply(run);
        assert!(parts.iter().all(|part| reply.contains(part)), "no {parts:?} in\n{reply}");
    }
}

#[test]
fn an_old_cell_is_exported_with_its_probe_and_hashes() {
    let project = upgraded();
    // A result names a local wheel by the folder that it was in.
    let store = rusqlite::Connection::open(project.path("store/store.sqlite")).unwrap();
    let wheels = project.path("wheels");
    let moved = "UPDATE documents SET json = replace(json, '/tmp/released/project/wheels', ?1)";
    store.execute(moved, [wheels.to_str().unwrap()]).unwrap();
    drop(store);

    let old = Results(stored_run("out"));
    let cell = old.cell("demo-app=1.1 DEMO_MODE=strict");
    let id = cell["id"].as_str().unwrap();
    project.run(&format!("repro {id} --store store --engine local --out export")).exits(0);
    let hash = |package| old.package(cell, package)["sha256"].as_str().unwrap();
    for text in [hash("demo-app"), hash("demo-dep"), "DEMO_MODE", &project.read("probe.py")] {
        assert!(!project.files_holding(&["export"], text).is_empty(), "the export lacks {text}");
    }
}

#[test]
fn old_locks_replay() {
    let project = upgraded();
    // A newer release must not be taken.
    crate::support::wheels::Wheel::new("demo-dep", "2.0").write(&project.path("wheels"));
    let old = Results(stored_run("out"));
    for lock in ["lock.json", "out/lock.json"] {
        let run = format!("run matrix.toml --engine local --store fresh --out again --json --lock {lock}");
        let new = Results(project.run(&run).exits(1).json());
        assert_eq!(new.verdicts(), old.verdicts());
        for (new_cell, old_cell) in new.cells().iter().zip(old.cells()) {
            assert_eq!((&new_cell["id"], &new_cell["signature"]), (&old_cell["id"], &old_cell["signature"]));
            for name in ["demo-app", "demo-dep"].iter().filter(|_| old_cell["verdict"] != "skipped") {
                assert_eq!(new.package(new_cell, name)["sha256"], old.package(old_cell, name)["sha256"]);
            }
        }
    }
}

#[test]
fn a_new_night_builds_on_the_old_history() {
    let project = upgraded();
    for broken in ["1.2", "1.3"] {
        std::fs::remove_file(project.path(&format!("wheels/demo_dep-{broken}-py3-none-any.whl"))).unwrap();
    }
    project.run("run matrix.toml --engine local --store store --out tonight").exits(0);
    let diff = project.run("diff --store store --json").exits(0).json();
    assert_eq!(diff["old_run"]["id"], id_of("merged"));
    assert_eq!(ids(&diff["fixes"]), ids(&written_json("printed/diff.json")["regressions"]));
    assert!(ids(&diff["new"]).is_empty() && ids(&diff["changed"]).is_empty(), "{diff:#}");

    let report = format!("report --store store --run {} --out site --json", id_of("out"));
    assert_kept(&stored_run("out"), &project.run(&report).exits(0).json());
}

#[test]
fn the_parser_takes_every_command_flag_and_value() {
    let project = Project::new();
    let interface = written("interface.txt");
    let commands: Vec<&str> = interface.lines().filter_map(|line| line.strip_prefix("accepts ")).collect();
    assert_eq!(commands.len(), 300);
    // The parser checks all that stands before `--help`, and then nothing runs.
    for command in commands {
        project.run(&format!("{command} --help")).exits(0);
    }
    project.run("run --engine none --help").exits(2);
    project.run("run --no-such-flag --help").exits(2);
}

#[test]
fn the_same_nights_give_every_exit_status_default_and_json_field() {
    let project = project_with(&["project"]);
    let binary = Path::new(env!("CARGO_BIN_EXE_gfxmatrix"));
    Ran::of(project.program("python3").arg(fixture("record.py")).arg(binary)).exits(0);
    let (old, new) = (written("interface.txt"), project.read("interface.txt"));
    let new: BTreeSet<&str> = new.lines().collect();
    let is_kept = |line: &str| match line.strip_prefix("field ").and(line.rsplit_once(' ')) {
        // Whether a fact such as the driver's version is known depends on the machine.
        Some((field, "null")) => new.iter().any(|line| line.rsplit_once(' ').unwrap().0 == field),
        _ => new.contains(line),
    };
    let lost: Vec<&str> =
        old.lines().filter(|line| !line.starts_with("accepts ") && !is_kept(line)).collect();
    assert!(lost.is_empty(), "these are gone:\n{}", lost.join("\n"));
}

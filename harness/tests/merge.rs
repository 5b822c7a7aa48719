//! `merge`, on outputs that real runs wrote.

use serde_json::{Value, json};

use crate::support::topology::{write_file, write_sysroot};
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran, docker, repository};

const MATRIX: &str = r#"
name = "joined"
[axes.packages]
merge-lib = ["1.0", "2.0"]
[axes.env]
MODE = ["unset", "a", "b"]
[install]
no-index = true
find-links = ["wheels"]
[probes.check]
script = "check.py"
"#;

const CHECK: &str = r#"
import os, merge_lib
print("checking", merge_lib.VERSION, os.environ.get("MODE"))
assert (merge_lib.VERSION, os.environ.get("MODE")) != ("2.0", "b"), "mode b broke"
"#;

fn project() -> Project {
    let project = Project::new();
    project.write("m.toml", MATRIX).write("check.py", CHECK);
    for version in ["1.0", "2.0"] {
        Wheel::new("merge-lib", version).write(&project.path("wheels"));
    }
    project
}

/// A run with a store of its own, as on another machine.
fn run_apart(project: &Project, out: &str, flags: &str) {
    let ran = project.run(&format!("run m.toml --engine local --out {out} --store {out}-store {flags}"));
    assert!(matches!(ran.code, Some(0 | 1)), "{ran:?}");
}

fn results_in(project: &Project, out: &str) -> Value {
    serde_json::from_str(&project.read(&format!("{out}/results.json"))).unwrap()
}

fn nights(project: &Project) -> i64 {
    let db = rusqlite::Connection::open(project.path(".gfxmatrix/store.sqlite")).unwrap();
    db.query_row("SELECT count(*) FROM runs WHERE purpose = 'run'", [], |row| row.get(0)).unwrap()
}

#[test]
fn a_run_of_this_store_counts_once_when_merged() {
    let project = project();
    project.run("run m.toml --engine local --out mine --only MODE=a").exits(0);
    run_apart(&project, "theirs", "--only MODE=b");
    project.run("merge mine theirs --out out").exits(0);
    assert_eq!(project.results().verdicts(), ["pass", "pass", "pass", "fail"]);
    assert_eq!(nights(&project), 1);

    // The next night shares an output with this one, and is still another night.
    project.run("run m.toml --engine local --out mine --only MODE=a").exits(0);
    project.run("merge mine theirs --out out").exits(0).says("merged as");
    assert_eq!(nights(&project), 2);
}

#[test]
fn a_result_replaces_another_hosts_skip() {
    let project = Project::new();
    project
        .write("m.toml", "[axes]\ngfx = ['gfx942', 'gfx1151', 'gfx1030']\n[probes.p]\ncommand = ['true']\n");
    run_apart(&project, "a", "--simulate gfx942");
    run_apart(&project, "b", "--simulate gfx1151");
    project.run("merge a b --out out").exits(0);
    let results = project.results();
    assert_eq!(results.cells().len(), 3);
    for (gfx, verdict) in [("gfx942", "pass"), ("gfx1151", "pass"), ("gfx1030", "skipped")] {
        assert_eq!(results.cell(&format!("gfx={gfx}"))["verdict"], verdict);
    }
}

/// Field case 1 in small: real HIP starts on both hosts, and the fault is planted on the older driver.
#[test]
fn hosts_that_disagree_are_both_shown_with_the_facts_that_differ() {
    docker::ensure_base_image();
    let mut build = std::process::Command::new(repository().join("scripts/standin-images"));
    Ran::of(build.arg("gfxmatrix-standin")).exits(0);
    let probe = r#"
import ctypes, sys
count = ctypes.c_int()
assert ctypes.CDLL("libamdhip64.so.5").hipGetDeviceCount(ctypes.byref(count)) == 0 and count.value == 1
if open("/sys/module/amdgpu/version").read().startswith("6.16"):
    sys.exit("RuntimeError: hipErrorNotFound: named symbol not found")
"#;
    let project = Project::new();
    for (out, driver) in [("reporter", "6.16.13"), ("maintainer", "6.19.14")] {
        // The stand-in lives in the image, so each host tells it which driver to be.
        let matrix = format!(
            "name = 'case-1'\n[axes]\nimage = ['gfxmatrix-standin']\ngfx = ['gfx1030']\n\
             [[axes.custom.driver]]\nlabel = 'stand-in'\n\
             env = {{ STANDIN_GPUS = 'gfx1030', STANDIN_DRIVER = '{driver}' }}\n\
             [probes.init]\nscript = 'init.py'\n"
        );
        project.write("m.toml", matrix).write("init.py", probe);
        let root = project.path(&format!("{out}-root"));
        write_sysroot(&root, &["gfx1030"]);
        write_file(&root, "sys/module/amdgpu/version", driver);
        let mut run = project.command(&format!("run m.toml --out {out} --store {out}-store"));
        Ran::of(run.env("GFXMATRIX_SYSROOT", root)).exits(i32::from(out == "reporter"));
    }
    let merged = project.run("merge reporter maintainer --out out --publish").exits(0);
    assert!(merged.stdout.contains("hosts disagree"), "{}", merged.stdout);

    let results = project.results();
    let side = |cell: &Value| {
        assert_eq!((&cell["id"], &cell["evidence"]), (&results.cells()[0]["id"], &json!("simulated")));
        let driver = &results.0["hosts"][cell["host"].as_str().unwrap()]["driver"];
        format!("{} {}", driver.as_str().unwrap(), cell["verdict"].as_str().unwrap())
    };
    let mut sides: Vec<String> = results.cells().iter().map(side).collect();
    sides.sort();
    assert_eq!(sides, ["6.16.13 fail", "6.19.14 pass"]);
    let page = project.read("out/index.html");
    assert!(page.contains("The same cell passes on one host and fails on another"));
    assert!(page.contains("driver</th><td>6.19.14</td><td>6.16.13</td>"), "{page}");
    let reply = project.read("out/reply.md").replace('\\', "");
    assert!(reply.contains("not as proof: driver (6.19.14 against 6.16.13)."), "{reply}");
}

#[test]
fn a_volunteers_output_reaches_nothing_outside_itself() {
    let project = project();
    run_apart(&project, "v", "");
    project.write("private/key.log", "the private text");
    std::os::unix::fs::symlink(project.path("private/key.log"), project.path("v/link.log")).unwrap();
    std::os::unix::fs::symlink(project.path("private"), project.path("v/folder")).unwrap();
    project.write("v/debug.log", "a backtrace from https://me:hunter22@example.org/");

    let honest = results_in(&project, "v");
    let mut forged = honest.clone();
    let outside = project.path("private/key.log");
    for (at, log) in
        ["../private/key.log", outside.to_str().unwrap(), "link.log", "folder/key.log"].iter().enumerate()
    {
        forged["cells"][at]["log"] = json!(log);
    }
    forged["run"]["id"] = json!("../../escaped");
    forged["cells"][0]["id"] = json!("../../escaped");
    forged["cells"][0]["rerun"] = json!("touch escaped");
    forged["cells"][1]["host"] = json!("../key");
    forged["hosts"]["../key"] = json!({"name": "stranger"});
    forged["cells"][5]["debug_log"] = json!("debug.log");
    forged["searches"] =
        json!([{"cell": "../x", "answer": "found", "paste": ["export A=1", "touch escaped"]}]);
    project.write("v/results.json", forged.to_string());

    project.run("merge v --out out").exits(0);
    for text in ["the private text", "hunter22", "touch escaped", "../key"] {
        assert_eq!(
            project.files_holding(&["out", ".gfxmatrix"], text),
            [""; 0].map(std::path::PathBuf::from)
        );
    }
    let results = project.results();
    assert!(results.0["run"]["warnings"][0].as_str().unwrap().starts_with("4 logs of"));
    assert_eq!(results.cells()[0]["id"], honest["cells"][0]["id"]);
    assert_eq!(results.0["hosts"][results.cells()[1]["host"].as_str().unwrap()]["name"], "stranger");
    assert!(
        project
            .read(&format!("out/{}", results.cells()[5]["debug_log"].as_str().unwrap()))
            .contains("backtrace")
    );
    assert_eq!(results.0["searches"][0]["paste"], json!(["export A=1"]));
    assert!(
        honest["cells"][0]["inputs"].is_string()
            && results.cells().iter().all(|cell| cell["inputs"].is_null())
    );
}

#[test]
fn a_bad_output_is_refused_by_name_and_nothing_is_stored() {
    let project = Project::new();
    let output = |run: Value| json!({"schema": 1, "run": run}).to_string();
    project.write("good/results.json", format!("\u{feff}{}\r\n", output(json!({"matrix": "m"}))));
    let cases = [
        (json!({"schema": 2, "cells": 7}).to_string(), "has schema 2, and this gfxmatrix reads up to 1"),
        ("<html>".to_owned(), "is not the results of a run"),
        ("[".repeat(100_000), "is not the results of a run"),
        ("{".repeat(4_000_001), "and the limit is 4000000"),
        (output(json!({})), "names no matrix"),
        (output(json!({"matrix": "other"})), "bad is one of `other`"),
        (output(json!({"matrix": "m", "started": "2999-01-01T00:00:00Z"})), "starts in the future"),
        (output(json!({"matrix": "m", "shard": {"index": 3, "count": 2}})), "shard 3 of 2"),
    ];
    for (text, message) in cases {
        project.write("bad/results.json", text).run("merge good bad --out out").exits(2).says(message);
    }
    std::fs::File::create(project.path("bad/results.json")).unwrap().set_len(1 << 30).unwrap();
    project.run("merge good bad --out out").exits(2).says("larger than the limit of 256");
    project.run("merge good absent --out out").exits(2).says("absent/results.json cannot be read");
    assert!(!project.path(".gfxmatrix").exists());
    project.run("merge good/results.json --out out").exits(0);
}

#[test]
fn merged_shards_equal_the_single_run_and_merging_again_changes_nothing() {
    let project = project();
    run_apart(&project, "whole", "");
    (1..=3).for_each(|shard| run_apart(&project, &format!("s{shard}"), &format!("--shard {shard}/3")));

    let partial = project.run("merge s1 s3 --out out").exits(0);
    for text in [
        partial.stdout,
        project.read("out/index.html").replace("&#x2F;", "/"),
        project.read("out/summary.md"),
    ] {
        assert!(text.to_lowercase().contains("missing shard 2/3"), "{text}");
    }
    project.run("merge s3 s2 s1 --out out").exits(0).says("added to the run");

    let (merged, whole) = (results_in(&project, "out"), results_in(&project, "whole"));
    let lasting = |out: &str, results: &Value| -> Vec<Value> {
        let mut cells = results["cells"].as_array().unwrap().clone();
        for cell in &mut cells {
            let log = project.read(&format!("{out}/{}", cell["log"].as_str().unwrap()));
            cell["log"] = json!(log.lines().find(|line| line.starts_with("checking")).unwrap());
            ["started", "seconds", "inputs"].iter().for_each(|field| _ = cell[field].take());
        }
        cells
    };
    assert_eq!(lasting("out", &merged).len(), 6);
    assert_eq!(lasting("out", &merged), lasting("whole", &whole));
    for part in ["/causes", "/hosts", "/environments", "/run/axes", "/run/matrix_cells", "/run/warnings"] {
        assert_eq!(merged.pointer(part).unwrap(), whole.pointer(part).unwrap(), "{part}");
    }

    for again in ["s1 s2 s3 s2", "s2", "out", "out s1"] {
        project.run(&format!("merge {again} --out out")).exits(0).says("nothing is new");
        assert_eq!(results_in(&project, "out"), merged, "{again}");
    }
    assert_eq!(nights(&project), 1);
}

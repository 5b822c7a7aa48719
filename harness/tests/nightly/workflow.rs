use std::process::Command;

use serde_json::{Value, json};

use super::{LATEST, Site};
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran, repository};

/// A step of `scripts/nightly`, with the variables that a GitHub job has.
fn step(project: &Project, arguments: &str) -> Ran {
    let mut command = project.program(repository().join("scripts/nightly"));
    command.args(arguments.split(' ')).env("NIGHTLY_MATRIX", "m.toml").env("NIGHTLY_KEEP", "2");
    // The script runs `gc`, so it gets a cache of its own.
    command.env("GFXMATRIX_CACHE", project.path("cache")).env("GFXMATRIX_UV", super::uv());
    project.write("output", "").write("summary", "");
    Ran::of(
        command
            .env("GITHUB_OUTPUT", project.path("output"))
            .env("GITHUB_STEP_SUMMARY", project.path("summary")),
    )
}

fn published(project: &Project) -> Vec<String> {
    let results: Value = serde_json::from_str(&project.read("nightly/site/results.json")).unwrap();
    let word = |cell: &Value| format!("{} {}", cell["gfx"], cell["verdict"]).replace('"', "");
    results["cells"].as_array().unwrap().iter().map(word).collect()
}

#[test]
fn the_script_plays_nights_across_targets_and_publishes_whatever_happens() {
    let site = Site::new(&format!("[axes]\ngfx = ['cpu', 'gfx1151']\n{LATEST}"));
    let project = &site.project;
    let (cpu, gpu) = ("run cpu --engine local", "run gfx1151 --engine local --simulate gfx1151");

    step(project, "plan --engine local").exits(0);
    let jobs: Value = serde_json::from_str(project.read("output").strip_prefix("jobs=").unwrap()).unwrap();
    assert_eq!(jobs["include"][1], json!({"gfx": "gfx1151", "only": "gfx=gfx1151", "cells": 1}));
    step(project, "publish").exits(3).says("no job left results");
    step(project, "run gfx942").exits(2).says("it has: cpu gfx1151");
    step(project, cpu).exits(0);
    // A release between two jobs reaches neither, since they share one lock.
    site.publish(Wheel::new("night-dep", "2.0").code("raise SystemExit(f'broken in {__file__}')"));
    step(project, gpu).exits(0);
    step(project, "publish").exits(0);
    assert_eq!(published(project), ["cpu pass", "gfx1151 pass"]);

    // The second night has a regression, and its GPU has vanished.
    step(project, "plan --engine local").exits(0);
    step(project, cpu).exits(1);
    step(project, "run gfx1151 --engine local").exits(3).says("--require");
    step(project, "publish").exits(0);
    assert_eq!(published(project), ["cpu fail", "gfx1151 skipped"]);
    assert_eq!(project.read("output"), "site=nightly/site\n");
    let summary = project.read("summary");
    assert!(
        summary.starts_with("## What is new\n\n**1 regression") && summary.contains("culprit: night-dep 2.0"),
        "{summary}"
    );

    // On the third the failure is known, and one job never reports.
    step(project, "plan --engine local").exits(0);
    step(project, cpu).exits(0);
    step(project, "publish").exits(3).says("no results came from gfx1151");
    assert_eq!(
        (published(project), project.read("output")),
        (vec!["cpu fail".to_owned()], "site=nightly/site\n".to_owned())
    );
    assert_eq!(std::fs::read_dir(project.path("nightly/history/logs")).unwrap().count(), 2);
}

#[test]
fn the_shipped_matrix_has_a_job_for_each_target() {
    let matrix = repository().join("matrices/nightly.toml");
    let jobs = Ran::of(Project::new().command("plan --github").arg(matrix)).exits(0).json();
    let jobs = jobs["include"].as_array().unwrap();
    assert!(jobs.len() > 1 && jobs.iter().all(|job| job["only"] != "" && job["cells"] == 27), "{jobs:?}");
}

#[test]
fn actionlint_accepts_every_workflow_and_rejects_a_broken_one() {
    let lint = || Command::new(repository().join("scripts/actionlint"));
    Ran::of(&mut lint()).exits(0);
    let (project, workflow) = (Project::new(), repository().join(".github/workflows/nightly.yml"));
    project.write(
        "broken.yml",
        std::fs::read_to_string(workflow).unwrap().replace("plan.outputs.jobs", "plan.outputs.job"),
    );
    Ran::of(lint().arg(project.path("broken.yml"))).exits(1);
}

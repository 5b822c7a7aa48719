use serde_json::{Value, json};

use super::{LATEST, Site, app};
use crate::support::server::Answer;
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

const BROKEN: &str = "raise RuntimeError('the <kernel> is gone')";

fn dep(version: &str, code: &str) -> Wheel {
    Wheel::new("night-dep", version).code(code)
}

fn diff(project: &Project, runs: &str) -> Value {
    project.run(&format!("diff --json {runs}")).exits(0).json()
}

/// The lists of a diff that are not empty, each with its length.
fn tally(diff: &Value) -> String {
    let lists = ["regressions", "fixes", "changed", "flaky", "new", "gone", "unjudged", "unexpected_passes"];
    let lengths = lists.map(|list| (list, diff[list].as_array().unwrap().len()));
    lengths
        .iter()
        .filter(|(_, length)| *length > 0)
        .map(|(list, length)| format!("{list}={length}"))
        .collect::<Vec<_>>()
        .join(" ")
}

fn run_id(project: &Project) -> String {
    project.results().0["run"]["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_bad_night_hides_no_regression_and_only_the_first_failure_wakes_anyone() {
    let site = Site::new(LATEST);
    let project = &site.project;
    project.run("diff").exits(2).says("there is no store");
    project.run_matrix("local", "--fail-on regression").exits(0);
    let first = run_id(project);
    assert_eq!(tally(&diff(project, "")), "new=1");
    project.write("first/results.json", project.read("out/results.json"));

    site.server.answer(|_| Answer::Status(403));
    project.run_matrix("local", "--fail-on regression").exits(3);
    assert_eq!(tally(&diff(project, "")), "unjudged=1");

    site.server.answer(|_| Answer::Normally);
    site.publish(app("2.0")).publish(dep("2.0", BROKEN));
    project.write("step.md", "an earlier step\n");
    let mut command = project.run_command("local", "--fail-on regression");
    Ran::of(command.env("GITHUB_STEP_SUMMARY", project.path("step.md"))).exits(1).says("1 regression since");
    let third = diff(project, "");
    assert_eq!(tally(&third), "regressions=1");
    let moved = ["night-app", "night-dep"]
        .map(|name| json!({"input": "package", "name": name, "old": "1.0", "new": "2.0"}));
    let regression = &third["regressions"][0];
    assert_eq!(
        [&regression["moved"], &regression["culprits"], &regression["old_run"]],
        [&json!(moved), &json!([]), &json!(first)]
    );
    let step = project.read("step.md");
    assert!(
        step.starts_with("an earlier step\n## What is new") && step.contains("the &lt;kernel&gt; is gone"),
        "{step}"
    );
    assert!(step.contains(&project.read("out/summary.md")));
    for runs in [format!("{first} {}", run_id(project)), "first out".to_owned(), format!("{first} out")] {
        assert_eq!(diff(project, &runs)["regressions"], third["regressions"], "{runs}");
    }
    assert!(project.run("diff --fail-on regression").exits(1).stdout.contains("night-dep 1.0 → 2.0"));
    project.run("diff nonsense out").exits(2).says("neither a folder nor a run").says(&first);
    project.run("diff m.toml out").exits(2).says("m.toml");

    project.run_matrix("local", "--fail-on regression,new-failure").exits(0).says("no verdict changed");
    site.publish(dep("3.0", "raise KeyError('another fault')"));
    project.run_matrix("local", "--fail-on regression,new-failure").exits(1).says("1 changed failure");
}

#[test]
fn a_partial_run_loses_no_cell_and_history_is_kept_until_asked() {
    let site = Site::new("[axes.env]\nA = ['1', '2', '3']");
    let project = site.project.write("probe.py", "pass");
    project.run_matrix("local", "").exits(0);
    let first = format!(".gfxmatrix/logs/{}", run_id(project));
    project.run_matrix("local", "--only A=1").exits(0);
    assert_eq!(tally(&diff(project, "")), "");
    project.run_matrix("local", "").exits(0);
    assert_eq!(tally(&diff(project, "")), "");
    site.matrix("[axes.env]\nA = ['1', '2', '4']");
    project.run_matrix("local", "--changed").exits(0);
    let last = diff(project, "");
    assert_eq!((tally(&last), &last["gone"][0]["axes"]["A"]), ("new=1 gone=1".to_owned(), &json!("3")));

    assert_eq!(project.run("gc --keep 3 --dry-run --json").exits(0).json()["runs_removed"], 1);
    assert!(project.path(&first).exists());
    project.run_matrix("local", "--changed --keep 1").exits(0);
    assert_eq!(std::fs::read_dir(project.path(".gfxmatrix/logs")).unwrap().count(), 1);
    project.run("report --out out").exits(0);
    let results = project.results();
    assert!(
        results.cells().iter().all(|cell| cell["log"].is_string() && results.environment(cell).is_object())
    );
    project.run("gc --keep 3m").exits(2).says("3months");
}

#[test]
fn an_expected_failure_that_passes_is_flagged() {
    let expect = "[[expect]]\nwhen = { night-app = 'latest' }\nerror = 'is gone'\nreason = 'upstream bug 12'";
    let site = Site::new(&format!("{LATEST}\n{expect}"));
    let project = &site.project;
    let mut command = project.run_command("local", "");
    let ran = Ran::of(command.env("GITHUB_STEP_SUMMARY", project.path("step.md"))).exits(0);
    assert!(ran.stdout.contains("upstream bug 12"), "{}", ran.stdout);
    assert!(project.read("step.md").contains("Passing, though expected to fail"));
    project.run_matrix("local", "--fail-on unexpected-pass").exits(1);

    site.publish(dep("2.0", BROKEN));
    project.run_matrix("local", "--fail-on regression,unexpected-pass").exits(0);
    assert_eq!(diff(project, "")["regressions"][0]["expected"], "upstream bug 12");
}

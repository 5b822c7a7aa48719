//! No gate is green, and no answer sure, for want of evidence.

use serde_json::json;

use crate::support::Project;
use crate::support::wheels::Wheel;

const REST: &str = "[install]\nfind-links = ['wheels']\nno-index = true\n[probes.p]\nscript = 'probe.py'\n";
const GATE: &str = "diff --store history --fail-on regression";

fn project(axes: &str, probe: &str) -> Project {
    let project = Project::new();
    project.write("m.toml", format!("{axes}\n{REST}")).write("wheels/.keep", "");
    project.write("probe.py", format!("import os\nenv = os.environ\n{probe}\n"));
    project
}

fn variables(count: usize, values: &str) -> String {
    (0..count).fold("[axes.env]\n".to_owned(), |all, at| all + &format!("V{at} = {values}\n"))
}

#[test]
fn a_lost_shard_or_job_gives_status_3() {
    let project = project(&variables(1, "['1', '2']"), "");
    let job = |flags: &str, out: &str| {
        project.run(&format!("run m.toml --engine local {flags} --out {out}")).exits(0)
    };
    let merge = |outputs: &str| project.run(&format!("merge {outputs} --out site --store history")).exits(0);
    job("--shard 1/2", "a");
    merge("a");
    project.run(GATE).exits(3).says("missing shard 2/2");
    project.run("diff --store history").exits(0);
    job("--shard 2/2", "b");
    merge("site b");
    project.run(GATE).exits(0);
    job("--only V0=1", "c");
    merge("c");
    project.run(GATE).exits(3).says("V0=2");
}

#[test]
fn an_axis_added_or_removed_on_the_night_of_a_bad_release_hides_no_regression() {
    let plain = "[axes.packages]\ntoy-app = ['latest']\n";
    let wider = &format!("{plain}{}", variables(1, "['0', '1']"));
    for [before, after] in [[plain, wider], [wider, plain]] {
        let project = project(before, "import toy_app");
        Wheel::new("toy-app", "1.0").write(&project.path("wheels"));
        project.run_matrix("local", "--store history").exits(0);
        Wheel::new("toy-app", "1.1").code("1/0").write(&project.path("wheels"));
        project.write("m.toml", format!("{after}\n{REST}"));
        // A night that says nothing lies between the two.
        project.write("gpu.toml", format!("name = 'm'\n[axes]\ngfx = ['gfx942']\n{after}\n{REST}"));
        project.run("run gpu.toml --engine local --store history --out out").exits(3);
        project.run(GATE).exits(3).says("no cell could run");
        project.run_matrix("local", "--store history --fail-on regression").exits(1);
        project.run(GATE).exits(1);
    }
}

#[test]
fn a_sample_tries_the_pairs_that_a_known_failure_hid() {
    let known = "[[expect]]\nwhen = { V0 = '1' }\nerror = 'known'\nreason = 'known'";
    let project = project(&(variables(4, "['0', '1', '2']") + known), "");
    let plan = project.run("plan m.toml --strength 2 --json").exits(0).json();
    let mut cells = plan["cells"].as_array().unwrap().iter().map(|cell| &cell["axes"]);
    let hiding = cells.find(|axes| axes["V0"] == "1").unwrap();
    let fault = format!("(env['V1'], env['V2']) == ({}, {})", hiding["V1"], hiding["V2"]);
    let probe = "from os import environ as env\nif env['V0'] == '1': raise RuntimeError('known')\n";
    project.write("probe.py", format!("{probe}if {fault}: raise RuntimeError('new')"));
    project.run_matrix("local", "--strength 2").exits(1);
    let results = project.results();
    assert!(results.0["run"]["warnings"].to_string().contains("failing cells hid 18 combinations"));
    assert_eq!(results.cells().iter().filter(|cell| cell["axes"]["V0"] == "1").count(), 3);
}

#[test]
fn a_failure_that_shows_one_time_in_five_is_found_with_no_flag_and_the_cause_defers() {
    let project = project(&variables(3, "['0', '1']"), "");
    let turns = project.path("turns");
    let race = format!(
        "import os\nif os.environ['V1'] == '1':\n    with open({turns:?}, 'a') as turns:\n        turns.write('x')\n        \
         if turns.tell() % 5 == 1: raise RuntimeError('race')\n"
    );
    project.write("probe.py", race).run_matrix("local", "--bisect --jobs 1").exits(1);
    let results = project.results().0;
    let (search, cause) = (&results["searches"][0], &results["causes"][0]);
    assert_eq!(search["culprits"], json!([{"axis": "V1", "good": "0", "bad": "1"}]), "{search:#}");
    assert!(search["confidence"].as_f64().unwrap() >= 0.99 && search["confirmed"] == true, "{search:#}");
    assert_eq!(cause["when"], json!({"V1": ["1"]}));
    assert!(cause["caveat"].as_str().unwrap().contains("flaky"), "{cause:#}");
}

#[test]
fn one_release_under_two_labels_is_one_cause() {
    let axes = "[axes.packages]\ntoy-app = ['1.0', 'latest']\ntoy-dep = ['1.1', 'pinned']";
    let project = project(axes, "import toy_app");
    for (app, dep, code) in [("1.0", "1.0", ""), ("2.0", "1.1", "1/0")] {
        Wheel::new("toy-dep", dep).code(code).write(&project.path("wheels"));
        let app = Wheel::new("toy-app", app).requires(&format!("toy-dep=={dep}"));
        app.code("import toy_dep").write(&project.path("wheels"));
    }
    project.run_matrix("local", "").exits(1);
    let cause = &project.results().0["causes"][0];
    assert_eq!(cause["summary"], "fails when toy-dep is 1.1 (also as pinned)");
    assert_eq!(cause["when"], json!({"toy-dep": ["1.1"]}));
    let page = project.read("out/index.html");
    assert!(page.contains("latest (2.0)") && page.contains("pinned (1.0, 1.1)"));
}

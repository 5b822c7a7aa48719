//! Metrics, from a probe's lines to a culprit. The probes print made-up timings, so no test depends on a clock.

use serde_json::json;

use crate::support::Project;
use crate::support::wheels::Wheel;

const RULES: &str =
    "[metrics]\nstep_ms = { better = 'lower', tolerance = '10%' }\nenergy = { tolerance = 1e-6 }\n";
const FROM_WHEELS: &str =
    "[install]\nfind-links = ['wheels']\nno-index = true\n[probes.p]\nscript = 'p.py'\n";
/// `toy-dep` 3 is 30% slower. Each run notes its release in `$TRAIL`.
const PROBE: &str = "import os, random, toy_dep\n\
    open(os.environ['TRAIL'], 'a').write(toy_dep.VERSION)\n\
    for _ in range(3):\n    \
    print('[gfxmatrix] metric step_ms=%f' % (random.uniform(3.998, 4.002) * (1.3 if toy_dep.VERSION >= '3' else 1)))\n\
    print('[gfxmatrix] metric energy=0.5')";

fn with_releases(values: &str, releases: &[&str]) -> Project {
    let project = Project::new();
    let trail = format!("env = {{ TRAIL = '{}' }}\n", project.path("trail").display());
    project
        .write("m.toml", format!("[axes.packages]\n{values}\n{RULES}{FROM_WHEELS}{trail}"))
        .write("p.py", PROBE);
    releases.iter().for_each(|version| drop(Wheel::new("toy-dep", version).write(&project.path("wheels"))));
    project
}

#[test]
fn a_night_that_is_slower_is_measured_in_turns_and_bisected_to_a_dependency() {
    let project = with_releases("toy-app = ['1']", &["1"]);
    Wheel::new("toy-app", "1").requires("toy-dep").write(&project.path("wheels"));
    let nightly = || project.run_matrix("local", "--bisect --fail-on metric");
    nightly().exits(0);
    assert_eq!(project.results().cells()[0]["metrics"]["energy"], json!([0.5]));
    nightly().exits(0);
    assert_eq!(project.read("trail"), "11");

    ["2", "3", "4"]
        .iter()
        .for_each(|version| drop(Wheel::new("toy-dep", version).write(&project.path("wheels"))));
    nightly().exits(1).says("step_ms is 1.3x slower with toy-dep 3 than with 2");
    assert!(project.read("trail").starts_with("11414411441"), "{}", project.read("trail"));
    let diff = project.run("diff --json --fail-on metric").exits(1).json();
    let [change] = &diff["metrics"].as_array().unwrap()[..] else { panic!("{diff:#}") };
    assert_eq!(
        [&change["metric"], &change["worse"], &change["interleaved"]],
        [&json!("step_ms"), &json!(true), &json!(true)]
    );
    assert!((change["after"].as_f64().unwrap() / change["before"].as_f64().unwrap() - 1.3).abs() < 0.01);
    assert_eq!(
        change["culprits"],
        json!([{"axis": "toy-dep", "good": "2", "bad": "3", "pulled_in_by": ["toy-app"]}])
    );
    assert_eq!(diff["regressions"], json!([]));
    let page = project.read("out/metrics/index.html");
    assert_eq!(page.matches("<circle").count(), 6);
    assert!(page.contains(">toy-dep 4</text>"));
}

#[test]
fn a_run_names_the_slow_values_and_bisect_finds_the_release_between_them() {
    let project = with_releases("toy-dep = ['1', '4']", &["1", "2", "3", "4"]);
    let ran = project.run_matrix("local", "--repeat 3").exits(0);
    assert!(ran.stdout.contains("cause: step_ms is 1.3x slower when toy-dep is 4;"), "{ran:?}");
    assert_eq!(project.read("trail"), "144114");
    assert_eq!(project.results().cell("toy-dep=4")["metrics"]["step_ms"].as_array().unwrap().len(), 9);
    assert!(project.read("out/index.html").contains("<small>+30%</small>"));

    let bisect = |flags: &str| project.run(&format!("bisect m.toml --engine local --json {flags}"));
    let search = bisect("--metric step_ms --bad toy-dep=4").exits(0).json();
    assert_eq!(search["culprits"], json!([{"axis": "toy-dep", "good": "2", "bad": "3"}]));
    assert_eq!(search["confirmed"], true);
    bisect("--metric energy --bad toy-dep=4 --good toy-dep=1")
        .exits(1)
        .says("is the same within its tolerance");
    bisect("--metric step --bad toy-dep=4").exits(2).says("it has energy, step_ms");
}

#[test]
fn a_change_with_no_moved_input_counts_and_a_lost_number_is_never_quiet() {
    let project = Project::new();
    let probe = format!("[probes.p]\ncommand = ['sh', '-c', 'cat {}; true']", project.path("said").display());
    project.write("m.toml", format!("{RULES}{probe}"));
    let night = |energy: &str| {
        project.write("said", format!("[gfxmatrix] metric step_ms=4\n[gfxmatrix] metric {energy}\n"));
        project.run_matrix("local", "--fail-on metric")
    };
    night("energy=1").exits(0);
    night("energy=0.99999").exits(1).says("1 → 0.99999").says("no input changed");
    night("energy=nan").exits(1).says("energy is no longer a finite number");
    night("energy=0.99999").exits(0);
    night("energy=1,5").exits(3).says("it is no longer reported");
    assert!(project.read("out/summary.md").contains("is not a number"));
}

#[test]
fn files_and_patterns_are_read_and_a_simulated_gpu_keeps_only_compile_time() {
    let project = Project::new();
    let matrix = r#"
        [axes]
        gfx = ["cpu", "gfx942"]
        [metrics]
        compile_time = { better = "lower", tolerance = "30%" }
        runtime_fps = { better = "higher", tolerance = "8%" }
        [probes.files]
        script = "p.py"
        args = ["--benchmark-json=b.json"]
        [probes.fields]
        script = "p.py"
        metric-files = ["speed_test*.txt"]
        [probes.lines]
        script = "p.py"
        metric-pattern = '(?<runtime_fps>\d+) FPS'
    "#;
    let probe = r#"
import json, os
assert "LD_DEBUG" not in os.environ
json.dump({"benchmarks": [{"fullname": "t.py::a", "stats": {"median": 2, "data": [1, 2, 3]}}]}, open("b.json", "w"))
open("speed_test-gw0.txt", "w").write("env=go2 \t| compile_time=2.5 \t| runtime_fps=990.0 \t| realtime_factor=9.9\n")
print("ran at 60 FPS")
"#;
    project.write("m.toml", matrix).write("p.py", probe).run_matrix("local", "--simulate gfx942").exits(0);
    let results = project.results();
    let metrics = |cell: &str| &results.cell(cell)["metrics"];
    assert_eq!(*metrics("gfx=cpu probe=files"), json!({"seconds[t.py::a]": [1.0, 2.0, 3.0]}));
    assert_eq!(
        *metrics("gfx=cpu probe=fields"),
        json!({"compile_time[env=go2]": [2.5], "runtime_fps[env=go2]": [990.0]})
    );
    assert_eq!(*metrics("gfx=cpu probe=lines"), json!({"runtime_fps": [60.0]}));
    assert_eq!(*metrics("gfx=gfx942 probe=fields"), json!({"compile_time[env=go2]": [2.5]}));
    assert!(metrics("gfx=gfx942 probe=lines").is_null());
}

#[test]
fn a_timed_cell_runs_alone() {
    let project = Project::new();
    let held = project.path("held");
    let probe =
        format!("[probes.p]\ncommand = ['sh', '-c', 'mkdir {0} && sleep 0.2 && rmdir {0}']", held.display());
    project
        .write("m.toml", format!("[axes]\ngfx = ['cpu', 'gfx942']\n[axes.env]\nN = [1, 2]\n{RULES}{probe}"));
    project.run_matrix("local", "--simulate gfx942 --cells-per-gpu 2 --jobs 4").exits(0);
    assert_eq!(project.results().verdicts(), ["pass"; 4]);
}

#[test]
fn fix_says_what_its_cure_costs() {
    let project = Project::new();
    let script = "test $CASE$MODE != brokenfast || exit 1; test $MODE = fast && ms=4 || ms=8; echo [gfxmatrix] metric step_ms=$ms";
    let axes = "[axes.env]\nMODE = ['fast', 'safe']\n";
    let probes = ["broken", "well"].map(|case| {
        format!("[probes.{case}]\ncommand = ['sh', '-fc', '{script}']\nenv = {{ CASE = '{case}' }}\n")
    });
    project.write("m.toml", format!("{axes}{RULES}{}", probes.concat()));
    let fix = || project.run("fix m.toml --engine local --json --bad MODE=fast probe=broken").exits(0);
    fix().says("Whether it costs speed is not known");

    let script = "test $MODE = fast && ms=4 || ms=8; echo [gfxmatrix] metric step_ms=$ms; test $MODE = safe";
    project.write("m.toml", format!("{axes}{RULES}[probes.broken]\ncommand = ['sh', '-fc', '{script}']"));
    let ran = fix().says("The cure costs speed: step_ms is 2x slower");
    assert_eq!(ran.json()["costs"], json!([{"metric": "step_ms", "before": 4.0, "after": 8.0}]));
}

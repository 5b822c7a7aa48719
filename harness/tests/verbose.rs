//! `-v` and `-vv`.

use crate::support::{Project, Ran};

const PROBE: &str = "[probes.p]\ncommand = ['true']\n";

fn logged(ran: &Ran, level: &str) -> String {
    let is_at_level = |line: &&str| line.split_whitespace().nth(1) == Some(level);
    ran.stderr.lines().filter(is_at_level).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_flag_logs_more_and_only_on_stderr() {
    let project = Project::new();
    project.write("m.toml", PROBE);
    // Each in a store of its own, since a second run also prints what is new.
    let run = |flag| project.run_matrix("local", &format!("{flag} --store store{flag}")).exits(0);
    let [quiet, once, twice] = ["", "-v", "-vv"].map(run);
    assert_eq!([logged(&quiet, "INFO"), logged(&quiet, "DEBUG"), logged(&once, "DEBUG")], ["", "", ""]);
    for step in ["loaded m.toml", "opened the store", "started", "ended: pass", "wrote the report in out"] {
        assert!(logged(&once, "INFO").contains(step), "{step}: {}", once.stderr);
    }
    assert!(logged(&twice, "DEBUG").contains("storing the result"), "{}", twice.stderr);
    assert_eq!([&once.stdout, &twice.stdout], [&quiet.stdout; 2]);
    assert!(logged(&project.run("-v plan m.toml").exits(0), "INFO").contains("loaded m.toml"));
}

#[test]
fn credentials_are_masked_by_shape_and_by_value() {
    let project = Project::new();
    project.write("m.toml", format!("[axes.env]\nMY_TOKEN = ['hunter2-known']\n{PROBE}"));
    // Nothing but the log's own masking looks at a folder's name.
    let folders = "--store hunter2-store/ghp_abcdefghijklmnopqrstuvwxyz --out hunter2-known";
    let ran = project.run(&format!("run m.toml --engine local -vv {folders}")).exits(0);
    let log = logged(&ran, "INFO") + &logged(&ran, "DEBUG");
    assert!(log.contains("hunter2-store/***") && log.contains("wrote the report in ***"), "{log}");
    assert!(!log.contains("hunter2-known") && !log.contains("ghp_"), "{log}");
}

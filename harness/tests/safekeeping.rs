//! No result is lost and no credential leaks, whatever happens beside a run.

use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Project, Ran, wait_until};

const PROBE: &str = "[probes.p]\nscript = 'probe.py'\n";

/// In the cell whose `N` is `slow`, the probe waits for the file `go`, and then runs `rest`.
fn write_waiting_probe(project: &Project, rest: &str) {
    let (started, go) = (project.path("started"), project.path("go"));
    project.write(
        "probe.py",
        format!(
            "import os, time\nif os.environ['N'] == 'slow':\n    open({started:?}, 'w').close()\n    \
             while not os.path.exists({go:?}): time.sleep(0.02)\n{rest}"
        ),
    );
}

fn start_and_meet_the_probe(project: &Project, flags: &str) -> Child {
    let log = std::fs::File::create(project.path("stderr")).unwrap();
    let run = project.run_command("local", flags).stdout(Stdio::null()).stderr(log).spawn().unwrap();
    wait_until("the slow cell", || project.path("started").exists());
    run
}

#[test]
fn gc_leaves_what_a_run_in_progress_may_need() {
    let project = Project::new();
    write_waiting_probe(&project, "");
    project.write("m.toml", format!("[axes.env]\nN = ['a', 'b']\n{PROBE}")).run_matrix("local", "").exits(0);
    project.write("m.toml", format!("[axes.env]\nN = ['slow', 'a', 'b']\n{PROBE}"));
    let mut run = start_and_meet_the_probe(&project, "--changed -j 1");
    let during = project.run("gc --keep 1 --engine local");
    project.write("go", "");
    assert!(run.wait().unwrap().success(), "{}", project.read("stderr"));
    assert!(during.exits(0).says("a run in progress").stdout.contains("removed 0"));
    assert_eq!(project.results().cell("N=b")["reused"], true);
    assert!(project.run("gc --keep 1 --engine local").exits(0).stdout.contains("removed 1"));
}

#[test]
fn a_store_that_vanishes_stops_the_run_and_is_put_back() {
    let project = Project::new();
    write_waiting_probe(&project, "");
    project.write("m.toml", format!("[axes.env]\nN = ['a', 'slow']\n{PROBE}"));
    let mut run = start_and_meet_the_probe(&project, "-j 1");
    wait_until("the first result", || project.read("stderr").contains("] pass "));
    std::fs::remove_dir_all(project.path(".gfxmatrix")).unwrap();
    project.write("go", "");
    assert_eq!(run.wait().unwrap().code(), Some(3));
    assert!(project.read("stderr").contains("was removed while it was in use"), "{}", project.read("stderr"));
    project.run_matrix("local", "--resume").exits(0).says("1 of 2 cells are done");
}

#[test]
fn a_read_only_store_is_read_and_not_written() {
    let project = Project::new();
    project.write("m.toml", "[probes.p]\ncommand = ['true']").run_matrix("local", "").exits(0);
    let id = project.results().cell("")["id"].as_str().unwrap().to_owned();
    // Root may write anywhere, unless it gives up the right to.
    let run = |arguments: &str| {
        let start =
            if rustix::process::geteuid().is_root() { "setpriv --bounding-set=-dac_override" } else { "" };
        let script = format!(
            "chmod -R a-w .gfxmatrix; {start} \"$GFXMATRIX\" {arguments}; code=$?; chmod -R u+w .gfxmatrix; exit $code"
        );
        Ran::of(project.program("sh").args(["-c", &script]))
    };
    for reading in
        ["report --out again", "diff", "gc --keep 1 --dry-run", &format!("repro {id} --out export")]
    {
        run(reading).exits(0);
    }
    assert!(project.read("again/results.json").contains(&id));
    for writing in ["run m.toml --engine local --out out", "gc --keep 1"] {
        run(writing).exits(3).says("is read-only").says("--store");
    }
}

#[test]
fn a_suspended_harness_does_not_time_a_probe_out() {
    let project = Project::new();
    write_waiting_probe(&project, "print('a line of an ordinary log\\n' * 40000)");
    project.write("m.toml", format!("timeout = '5s'\n[axes.env]\nN = ['slow']\n{PROBE}"));
    let mut run = start_and_meet_the_probe(&project, "");
    kill_process(Pid::from_child(&run), Signal::STOP).unwrap();
    project.write("go", "");
    std::thread::sleep(Duration::from_secs(6));
    kill_process(Pid::from_child(&run), Signal::CONT).unwrap();
    assert!(run.wait().unwrap().success(), "{}", project.read("stderr"));
    assert_eq!(project.results().verdicts(), ["pass"]);
}

#[test]
fn no_credential_is_kept_or_shown_wherever_it_was_written() {
    let project = Project::new();
    let variables = [
        ("DEPLOY_KEY", "-----BEGIN KEY-----\nsesame-0\n-----END KEY-----"),
        ("DB", "postgres://me:sesame-1@db.invalid/x"),
        ("A_PASSWORD", "a\"b'é sesame-2"),
    ];
    let env = variables.map(|(name, value)| format!("{name} = {}", json!(value))).join(", ");
    project.write(
        "probe.py",
        "import json, os, shlex, sys, urllib.parse\n\
         for value in [os.environ[name] for name in ('DEPLOY_KEY', 'DB', 'A_PASSWORD')] + sys.argv:\n    \
         print(value, ascii(value), json.dumps(value), shlex.quote(value), urllib.parse.quote_plus(value))\n\
         sys.exit(repr(os.environ['A_PASSWORD']))",
    );
    project.write(
        "m.toml",
        format!(
            "[[axes.custom.step]]\nlabel = 'works'\n\
             [[axes.custom.step]]\nlabel = 'fails'\nsetup = ['export B_SECRET=sesame-3; echo $B_SECRET; false']\n\
             [[axes.custom.step]]\nlabel = 'killed'\nsetup = ['true --token sesame-4; exit 137']\n\
             [install]\nsetup = ['API_TOKEN=sesame-5 true']\n\
             {PROBE}args = ['WANDB_API_KEY=sesame-6', '--password', 'sesame-7']\nenv = {{ {env} }}\n\
             [probes.c]\ncommand = ['sh', '-c', 'C_TOKEN=sesame-8 env']"
        ),
    );
    let ran = project.run_matrix("local", "-vv");
    assert_eq!(
        project.results().verdicts(),
        ["fail", "pass", "uninstallable", "uninstallable", "error", "error"]
    );
    let locked = project.run("lock m.toml --engine local --out out/own-lock.json").exits(0);
    for shown in [ran.stdout, ran.stderr, locked.stdout, locked.stderr] {
        assert!(!shown.contains("sesame"), "{shown}");
    }
    assert_eq!(project.files_holding(&["out", ".gfxmatrix"], "sesame"), [] as [std::path::PathBuf; 0]);
}

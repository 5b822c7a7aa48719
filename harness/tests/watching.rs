//! `runs`, `log`, and what a run prints while it works.

use std::fs::File;
use std::process::Stdio;

use crate::support::slurm::Cluster;
use crate::support::{Project, Ran, wait_until};

/// Says more than a log holds back, then waits for its gate.
const GATED: &str = "import os, sys, time\nprint('filler\\n' * 50_000, 'waiting with', os.environ['A_TOKEN'])\n\
                     while not os.path.exists(sys.argv[1]): time.sleep(0.05)\nprint('through the gate')";

fn follow_a_cell(project: &Project, start: impl FnOnce() -> std::process::Command) {
    let gate = project.path("gate");
    let matrix =
        format!("[probes.p]\nscript = 'p.py'\nargs = [{gate:?}]\nenv = {{ A_TOKEN = 'opensesame' }}");
    project.write("m.toml", matrix).write("p.py", GATED);
    let id = project.run("plan m.toml").exits(0).stdout[..5].to_owned();
    let mut run = start().stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the run", || project.run("runs").stdout.contains("running"));
    let followed = File::create(project.path("followed")).unwrap();
    let mut follower = project.command(&format!("log {id} -f")).stdout(followed).spawn().unwrap();
    wait_until("the cell's output", || project.read("followed").ends_with("waiting with ***\n"));
    assert_eq!(project.run(&format!("log {id}")).exits(0).stdout, project.read("followed"));
    project.write("gate", "");
    assert!(follower.wait().unwrap().success() && run.wait().unwrap().success());
    assert!(project.read("followed").ends_with("through the gate\n"));
    assert_eq!(project.run(&format!("log {id} -f")).exits(0).stdout, project.read("followed"));
}

#[test]
fn a_log_is_followed_to_its_end_and_runs_are_listed_newest_first() {
    let project = Project::new();
    follow_a_cell(&project, || project.run_command("local", ""));

    let ran = project.write("p.py", "raise ValueError('new')").run_matrix("local", "").exits(1);
    let news = project.run("diff").exits(0).stdout;
    assert!(news.contains("ValueError: new") && ran.stdout.contains(&news), "{news}\n{}", ran.stdout);
    let runs = project.run("runs --json").exits(0).json()["runs"].clone();
    assert_eq!(
        [&runs[0]["id"], &runs[0]["verdicts"]["fail"]],
        [&project.results().0["run"]["id"], &1.into()]
    );
    assert_eq!([&runs[1]["matrix"], &runs[1]["state"]], ["m", "finished"]);
    let id = project.results().cell("")["id"].as_str().unwrap().to_owned();
    assert!(project.run(&format!("log {id}")).stdout.contains("ValueError"));
    assert!(project.run(&format!("log {id} --run {}", runs[1]["id"])).stdout.ends_with("through the gate\n"));
    project.run("log xyz -f").exits(2).says("no cell `xyz`");

    let both = Ran::of(project.program("sh").args(["-c", "$GFXMATRIX run m.toml --engine local 2>&1"]));
    assert_eq!(both.stdout.matches(&project.run("diff").stdout).count(), 1, "{}", both.stdout);
}

#[test]
#[ignore = "heavy: starts a Slurm cluster"]
fn on_slurm_a_log_is_followed_in_the_spool() {
    let (cluster, project) = (Cluster::start(), Project::new());
    project.write("site.toml", format!("spool = 'spool'\n{}", cluster.setup()));
    follow_a_cell(&project, || cluster.aim(project.run_command("slurm", "--site site.toml")));
}

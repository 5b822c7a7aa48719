//! `capture`, then `triage`: from a failing command to a reply.

use std::process::Command;

use serde_json::json;

use crate::support::gpu::ensure_standin;
use crate::support::server::Server;
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

const SHUFFLE: &str = include_str!("../../matrices/shuffle.py");

fn opening(project: &Project) -> String {
    project.read("out/reply.md").split("<details>").next().unwrap().to_owned()
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place in\n{text}")).1;
    }
}

#[test]
fn a_captured_crash_on_gfx942_is_answered_with_the_release_that_fixed_it() {
    const IMAGE: &str = "gfxmatrix-hip6";
    ensure_standin(IMAGE);
    let project = Project::new();
    project.write("capture.py", project.run("capture --script").exits(0).stdout).write("repro.py", SHUFFLE);
    // The reporter's machine is a cell too, so that triage finds its packages in the cache.
    project.write(
        "m.toml",
        format!(
            "[axes]\nimage = ['{IMAGE}']\ngfx = ['gfx942']\n[axes.packages]\nquadrants = ['1.1.1']\n[probes.reporter]\n\
             command = ['sh', '-c', 'python capture.py --image {IMAGE} -- python repro.py 2>/dev/null']\n\
             files = ['capture.py', 'repro.py']"
        ),
    );
    project.run_matrix("docker", "--virtual").exits(0);
    project.write(
        "report.md",
        format!("It crashes on my MI300X.\n\n{}", project.log(&project.results().cells()[0])),
    );

    project.run("triage report.md --out out --trust").exits(0);
    assert_in_order(
        &opening(&project),
        &[
            "**Reproduced** on a virtual gfx942, with quadrants 1.1.1",
            "1.1.2 still fails, and 1.1.3 passes",
            "upgrade quadrants to 1.1.3",
            "```sh\npip install 'quadrants==1.1.3'\n```",
            "confirm it on yours",
        ],
    );
    let reply = project.read("out/reply.md");
    assert!(["latest", "× not run", "works on GPU"].iter().all(|part| !reply.contains(part)), "{reply}");
}

/// A reporter whose `app` needs `base`, and whose script fails if `condition` holds.
fn reporter(condition: &str) -> Project {
    let project = Project::new();
    for version in ["1.0", "1.1", "1.2"] {
        Wheel::new("base", version).write(&project.path("wheels"));
        Wheel::new("app", version).requires("base").write(&project.path("wheels"));
    }
    for (name, version, requires) in [("app", "1.2", "Requires-Dist: base\n"), ("base", "1.0", "")] {
        let metadata = format!("Name: {name}\nVersion: {version}\n{requires}");
        project.write(&format!("site/{name}-{version}.dist-info/METADATA"), metadata);
        project.write(&format!("site/{name}.py"), format!("VERSION = '{version}'"));
    }
    let mark = project.path("ran");
    let script = format!(
        "import os, app\nbase = __import__('base')\nopen({mark:?}, 'w')\nif {condition}: raise KeyError('lost')"
    );
    project.write("bug.py", script);
    let mut capture = project.command("capture -- python3 bug.py");
    let block = Ran::of(capture.env("PYTHONPATH", project.path("site"))).exits(0).says("KeyError").stdout;
    std::fs::remove_file(mark).unwrap();
    project.write("report.md", block);
    project
}

fn triage(project: &Project, flags: &str) -> Command {
    let mut command = project.command(&format!("triage report.md --out out --engine local {flags}"));
    command.env("PIP_FIND_LINKS", project.path("wheels")).env("PIP_NO_INDEX", "1");
    command
}

#[test]
fn a_stranger_s_script_runs_only_with_trust_and_a_regression_is_found_in_older_releases() {
    let project = reporter("app.VERSION >= '1.2'");
    Ran::of(&mut triage(&project, "")).exits(1).says("--trust");
    assert!(!project.path("ran").exists());
    assert_in_order(&opening(&project), &["**Not reproduced", "We did not run your packages and script"]);

    Ran::of(&mut triage(&project, "--trust")).exits(0);
    assert_in_order(
        &opening(&project),
        &["**Reproduced** on the CPU", "1.1 passes, and 1.2 fails", "downgrade app to 1.1"],
    );

    project.write("out/matrix.toml", "mine");
    Ran::of(&mut triage(&project, "--trust")).exits(2).says("--force");
    assert_eq!(project.read("out/matrix.toml"), "mine");
}

#[test]
fn a_dependency_that_only_the_capture_shows_is_found() {
    let project = reporter("base.VERSION == '1.0'");
    Ran::of(&mut triage(&project, "--trust")).exits(0);
    assert_in_order(&opening(&project), &["**Reproduced**", "upgrade base to 1.1", "base-1.1-py3"]);
}

#[test]
fn a_failure_that_does_not_show_gets_the_differences_and_no_cause() {
    let project = reporter("'PYTHONPATH' in os.environ and 'site' in os.environ['PYTHONPATH']");
    Ran::of(&mut triage(&project, "--trust")).exits(1);
    let reply = opening(&project);
    assert_in_order(
        &reply,
        &["**Not reproduced** on the CPU", "What differs", "| PYTHONPATH |", "gfxmatrix capture --"],
    );
    assert!(!reply.contains("Cause") && !reply.contains("Fix"), "{reply}");
}

#[test]
fn an_issue_is_read_from_its_address_and_the_token_goes_only_to_the_chosen_server() {
    let project = Project::new();
    let issue = json!({"title": "A hang", "body": "OS: Windows 11", "user": {"login": "a"}, "comments": 0});
    project.write("hub/api/v3/repos/o/r/issues/7", issue.to_string());
    let server = Server::of(project.path("hub"));
    let run = |arguments: &str, api: &str| {
        let mut command = project.command(&arguments.replace("HUB", &server.url));
        Ran::of(command.env("GH_TOKEN", "opensesame").env("GITHUB_API_URL", api).env("no_proxy", "127.0.0.1"))
    };
    run("triage HUB/o/r/issues/7 --out out", "").exits(1);
    assert_in_order(&opening(&project), &["**Not reproduced", "from Windows", "paste the capture"]);
    run("import HUB/o/r/issues/8", "").exits(2).says("there is no issue");
    run("import HUB/o/r", "").exits(2).says("not an issue's address");
    assert!(!server.requests().concat().contains("opensesame"));
    run("import https://github.com/o/r/issues/7", &format!("{}/api/v3", server.url)).exits(0);
    assert!(server.requests().concat().contains("opensesame"));
}

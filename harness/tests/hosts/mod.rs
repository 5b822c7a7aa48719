//! One matrix across engines that the tests start themselves.

mod current;
mod outages;
mod reaching;
mod scheduling;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::engines::{Daemon, OwnEngine, Sshd};
use crate::support::topology::write_sysroot;
use crate::support::wheels::Wheel;
use crate::support::{Project, wait_until};

const FAR: &str = "ssh://gpu-box";
/// In standard base64, three of `~` or `?` in a row give a `+` or a `/` wherever they stand.
const PASSWORD: &str = "correct~~~horse???battery";

/// Two engines with made-up GPUs: `near` at its socket, and `far` over SSH.
struct Fleet {
    project: Project,
    sshd: Sshd,
    near: OwnEngine,
    far: OwnEngine,
}

impl Fleet {
    fn new() -> Fleet {
        let (project, near, far) = (with_wheels(), OwnEngine::docker(), OwnEngine::docker());
        write_sysroot(&project.path("near"), &["gfx1100", "gfx942"]);
        write_sysroot(&project.path("far"), &["gfx1100", "gfx1151"]);
        Fleet { sshd: Sshd::before(&far, ""), project, near, far }
    }

    fn command(&self, arguments: &str) -> Command {
        let (near, root) = (self.near.address(), |name| self.project.path(name).display().to_string());
        let mut command = self.project.command(arguments);
        command.env("GFXMATRIX_HOSTS", format!("{near},{FAR}")).env("PATH", self.sshd.path());
        command.env("GFXMATRIX_HOST_SYSROOTS", format!("{near}={},{FAR}={}", root("near"), root("far")));
        command
    }

    fn run(&self, flags: &str) -> Command {
        self.command(&format!("run m.toml --out out {flags}"))
    }

    fn lease_file(&self, host: &str) -> PathBuf {
        self.project.path(host).join("gfxmatrix-leases/renderD128")
    }
}

/// A project with versions 1 to 4 of the package `gfxmatrix-toy`.
fn with_wheels() -> Project {
    let project = Project::new();
    for version in ["1", "2", "3", "4"] {
        // With the keys that detach from a Podman container.
        Wheel::new("gfxmatrix-toy", version).code("# \x10\x11").write(&project.path("wheels"));
    }
    project
}

fn write_matrix(project: &Project, axes: &str, script: &str) {
    let install = "[install]\nfind-links = ['wheels']\nno-index = true";
    project.write(
        "m.toml",
        format!("name = 'm'\n{axes}\n{install}\n[probes.p]\nneeds-gpu = false\ncommand = ['sh', '-c', '''{script}''']\n"),
    );
}

fn host_name(project: &Project, cell: &Value) -> String {
    project.results().0["hosts"][cell["host"].as_str().unwrap()]["name"].as_str().unwrap().to_owned()
}

/// A command in the background, with its output in the project's `said`.
fn start(project: &Project, mut command: Command) -> Daemon {
    project.write("said", "");
    Daemon::start(&mut command, &project.path("said"))
}

#[track_caller]
fn wait_for(project: &Project, run: &mut Daemon, what: &str, mut has_come: impl FnMut() -> bool) {
    wait_until(what, || {
        let has_ended = run.has_ended();
        has_come() || if has_ended { panic!("ended before {what}:\n{}", project.read("said")) } else { false }
    });
}

#[track_caller]
fn wait_to_hear(project: &Project, run: &mut Daemon, text: &str) {
    wait_for(project, run, text, || project.read("said").contains(text));
}

#[track_caller]
fn ends_with(project: &Project, run: &mut Daemon, code: i32) {
    assert_eq!(run.exit_code(), Some(code), "{}", project.read("said"));
}

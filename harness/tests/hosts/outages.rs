//! Hosts that stop, freeze and come back in mid-run.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::process::{Signal, kill_process};

use super::*;

/// Waits until its engine has been told to let it go.
const GATED: &str = "until [ -e /gfxmatrix/go ]; do sleep 0.2; done # gated";

fn set_gate(engine: &OwnEngine, open: bool) {
    let _ = std::fs::remove_file(engine.in_cache("go"));
    engine.ask("volume create gfxmatrix-test-cache");
    if open {
        std::fs::write(engine.in_cache("go"), "").unwrap();
    }
}

fn is_gated(engine: &OwnEngine) -> bool {
    engine.process_with("# gated").is_some()
}

fn all_passed_on(project: &Project, host: &str) {
    for cell in project.results().cells() {
        assert!(cell["verdict"] == "pass" && host_name(project, cell).ends_with(host), "{cell}");
    }
}

#[test]
#[ignore = "heavy: starts two engines"]
fn cells_outlive_the_loss_of_a_host() {
    let mut fleet = Fleet::new();
    a_stopped_hosts_cells_move_or_end_as_errors(&mut fleet);
    a_host_that_freezes_in_an_install_is_left(&fleet);
    a_cut_ssh_connection_is_made_again(&fleet);
    a_cell_that_takes_down_two_hosts_is_not_tried_again(&mut fleet);
}

fn a_stopped_hosts_cells_move_or_end_as_errors(fleet: &mut Fleet) {
    let axes = "[axes]\ngfx = ['gfx1100', 'gfx1151']\n[axes.env]\nN = ['1', '2', '3', '4', '5', '6']";
    write_matrix(&fleet.project, axes, GATED);
    let mut run = start(&fleet.project, fleet.run("--host-wait 1s"));
    wait_for(&fleet.project, &mut run, "both hosts at work", || {
        is_gated(&fleet.near) && std::fs::File::open(fleet.lease_file("far")).is_ok() && is_gated(&fleet.far)
    });
    fleet.far.stop();
    set_gate(&fleet.near, true);
    ends_with(&fleet.project, &mut run, 3);
    for cell in fleet.project.results().cells() {
        if cell["axes"]["gfx"] == "gfx1100" {
            assert_eq!(cell["verdict"], "pass");
        } else {
            assert_eq!(cell["verdict"], "error");
            assert!(cell["error"].as_str().unwrap().contains("gpu-box stopped answering"), "{cell}");
        }
    }
    fleet.far.start();
}

fn a_host_that_freezes_in_an_install_is_left(fleet: &Fleet) {
    let project = &fleet.project;
    let value = |label| format!("[[axes.custom.step]]\nlabel = '{label}'\nsetup = ['{GATED} {label}']\n");
    write_matrix(project, &["a", "b"].map(value).concat(), "true");
    set_gate(&fleet.near, false);
    let mut run = start(project, fleet.run("--host-timeout 10s --jobs 1"));
    wait_for(project, &mut run, "both installs", || is_gated(&fleet.near) && is_gated(&fleet.far));
    fleet.far.signal(Signal::STOP);
    set_gate(&fleet.near, true);
    ends_with(project, &mut run, 0);
    all_passed_on(project, "/sock");
    fleet.far.signal(Signal::CONT);
    wait_until("the end of the frozen install", || !is_gated(&fleet.far));
}

fn a_cut_ssh_connection_is_made_again(fleet: &Fleet) {
    let project = &fleet.project;
    write_matrix(project, "[axes]\ngfx = ['gfx1151']\n[axes.env]\nN = ['1', '2']", GATED);
    let mut run = start(project, fleet.run(""));
    wait_for(project, &mut run, "the probe", || is_gated(&fleet.far));
    fleet.sshd.clients().into_iter().for_each(|ssh| kill_process(ssh, Signal::KILL).unwrap());
    wait_to_hear(project, &mut run, "gpu-box answers again");
    set_gate(&fleet.far, true);
    ends_with(project, &mut run, 0);
    all_passed_on(project, "gpu-box");
    assert_eq!(fleet.far.ask("ps --all --quiet"), "");
}

fn a_cell_that_takes_down_two_hosts_is_not_tried_again(fleet: &mut Fleet) {
    write_matrix(&fleet.project, "[axes]\ngfx = ['gfx1100']", GATED);
    [&fleet.near, &fleet.far].into_iter().for_each(|engine| set_gate(engine, false));
    let mut run = start(&fleet.project, fleet.run("--host-wait 10m"));
    wait_for(&fleet.project, &mut run, "the first try", || is_gated(&fleet.near) || is_gated(&fleet.far));
    let Fleet { project, near, far, .. } = fleet;
    let (first, second) = if is_gated(near) { (near, far) } else { (far, near) };
    first.stop();
    wait_for(project, &mut run, "the second try", || is_gated(second));
    // A third try would pass.
    first.start();
    set_gate(first, true);
    wait_to_hear(project, &mut run, "answers again");
    second.stop();
    ends_with(project, &mut run, 3);
    let error = project.results().cell("")["error"].to_string();
    assert!(
        error.contains("went down twice") && error.contains("gpu-box") && error.contains("/sock"),
        "{error}"
    );
}

/// Stands before an engine as systemd's socket does: while the engine is down, callers wait.
fn patient_socket(path: &Path, engine: &OwnEngine) -> String {
    let (listener, behind) = (UnixListener::bind(path).unwrap(), engine.dir.path().join("sock"));
    let relay = |mut from: UnixStream, mut to: UnixStream| {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(std::net::Shutdown::Write);
    };
    std::thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            let mut engine = None;
            wait_until("the engine's return", || {
                engine = UnixStream::connect(&behind).ok();
                engine.is_some()
            });
            let engine = engine.unwrap();
            let (caller_too, engine_too) = (caller.try_clone().unwrap(), engine.try_clone().unwrap());
            std::thread::spawn(move || relay(caller, engine));
            std::thread::spawn(move || relay(engine_too, caller_too));
        }
    });
    format!("unix://{}", path.display())
}

#[test]
#[ignore = "heavy: starts an engine twice"]
fn a_run_goes_on_after_its_only_engine_restarts() {
    let (project, mut engine) = (with_wheels(), OwnEngine::docker());
    let axes = "[axes.packages]\ngfxmatrix-toy = ['1']\n[axes.env]\nN = ['1', '2']";
    write_matrix(&project, axes, &format!("test $N = 1 || {GATED}"));
    for address in [engine.address(), patient_socket(&project.path("patient"), &engine)] {
        set_gate(&engine, false);
        let mut command = project.command("run m.toml --out out --jobs 2 --host-timeout 2m");
        command.env("DOCKER_HOST", address);
        let mut run = start(&project, command);
        wait_to_hear(&project, &mut run, "] pass");
        wait_for(&project, &mut run, "a probe that waits", || engine.process_with("sleep\x000.2").is_some());
        let (stopped_at, probe) = (jiff::Timestamp::now(), engine.process_with("# gated").unwrap());
        // A host's shutdown signals the probe itself.
        kill_process(probe, Signal::TERM).unwrap();
        engine.stop();
        engine.start();
        set_gate(&engine, true);
        ends_with(&project, &mut run, 0);
        let results = project.results();
        assert_eq!(results.verdicts(), ["pass"; 2]);
        let started = |values| results.cell(values)["started"].as_str().unwrap().parse().unwrap();
        assert!(stopped_at > started("N=1") && stopped_at < started("N=2"));
        assert!(project.read("said").contains("answers again"));
        assert_eq!(engine.ask("ps --all --quiet"), "");
    }
}

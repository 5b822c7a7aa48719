//! Which host gets which cell.

use std::fs::File;

use rustix::process::Signal;

use super::*;
use crate::support::{Ran, repository};

/// One test, since each engine takes seconds to start.
#[test]
fn a_matrix_spans_two_engines() {
    let fleet = Fleet::new();
    environments_are_spread_and_found_again(&fleet);
    cells_reach_the_host_with_their_target(&fleet);
    a_host_that_does_not_answer_hides_no_cell(&fleet);
    an_environment_that_fails_on_one_host_is_made_on_another(&fleet);
    leases_are_held_on_the_engines_host(&fleet);
    a_search_uses_both_hosts(&fleet);
    hosts_that_disagree_are_told_apart_by_their_drivers(&fleet);
}

fn environments_are_spread_and_found_again(fleet: &Fleet) {
    let project = &fleet.project;
    write_matrix(
        project,
        "[axes.packages]\ngfxmatrix-toy = ['1', '2', '3', '4']",
        "python -c 'import gfxmatrix_toy'",
    );
    let placed = |flags: &str| {
        Ran::of(&mut fleet.run(flags)).exits(0);
        project.results().cells().iter().map(|cell| host_name(project, cell)).collect::<Vec<_>>()
    };
    let first = placed("--jobs 2");
    let counts = || (fleet.near.environment_count(), fleet.far.environment_count());
    let (near, far) = counts();
    assert!(near > 0 && far > 0 && near + far == 4, "{near} and {far}");
    for (version, host) in (1..).zip(&first) {
        assert_eq!(placed(&format!("--only gfxmatrix-toy={version}")), std::slice::from_ref(host));
    }
    assert_eq!(counts(), (near, far));
}

fn cells_reach_the_host_with_their_target(fleet: &Fleet) {
    let project = &fleet.project;
    write_matrix(project, "[axes]\ngfx = ['host', 'gfx90a']", "echo sees $(ls /dev/kfd /dev/dri/*) only");
    Ran::of(&mut fleet.run("")).exits(0);
    let results = project.results();
    assert_eq!(results.cells().len(), 4);
    for (target, host) in [("gfx942", "/sock"), ("gfx1151", "gpu-box")] {
        let cell = results.cell(&format!("gfx={target}"));
        assert!(host_name(project, cell).ends_with(host), "{cell}");
        assert_eq!(cell["evidence"], "simulated");
        assert!(project.log(cell).contains("sees /dev/dri/renderD129 /dev/kfd only"));
    }
    let lacking = results.cell("gfx=gfx90a");
    assert_eq!(lacking["verdict"], "skipped");
    assert!(
        lacking["error"].as_str().unwrap().contains("gpu-box: no gfx90a GPU: this host has gfx1100, gfx1151")
    );
    assert_eq!(fleet.near.ask("ps --all --quiet") + &fleet.far.ask("ps --all --quiet"), "");
    assert_eq!(fleet.sshd.clients(), []);
}

fn a_host_that_does_not_answer_hides_no_cell(fleet: &Fleet) {
    let project = &fleet.project;
    let absent = format!("unix://{}", project.path("absent.sock").display());
    write_matrix(project, "[axes]\ngfx = ['gfx1151', 'gfx942']", "true");
    Ran::of(&mut fleet.run(&format!("--host {FAR} --host {absent}")))
        .exits(3)
        .says("warning: no Docker engine");
    let results = project.results();
    assert_eq!(results.cell("gfx=gfx1151")["verdict"], "pass");
    assert_eq!(results.cell("gfx=gfx942")["verdict"], "error");
    assert!(results.0["run"]["warnings"][0].as_str().unwrap().contains("absent.sock"));
    Ran::of(&mut fleet.run(&format!("--host {absent},{absent}2"))).exits(3).says("absent.sock2");
}

fn an_environment_that_fails_on_one_host_is_made_on_another(fleet: &Fleet) {
    let project = &fleet.project;
    fleet.near.ask("tag gfxmatrix-base:bookworm only:near");
    fleet.far.ask("tag gfxmatrix-base:bookworm only:far");
    let axes = "[axes]\nimage = ['only:near', 'only:far', 'only:elsewhere']\n[axes.packages]\ngfxmatrix-toy = ['1', '2']";
    write_matrix(project, axes, "true");
    Ran::of(&mut fleet.run("--pull never")).exits(3).says("has no image only:elsewhere");
    for cell in project.results().cells() {
        assert_eq!(cell["verdict"], if cell["axes"]["image"] == "only:elsewhere" { "error" } else { "pass" });
    }
}

fn leases_are_held_on_the_engines_host(fleet: &Fleet) {
    let project = &fleet.project;
    write_matrix(project, "[axes]\ngfx = ['gfx1100']\n[axes.env]\nN = ['1', '2']", "sleep 600 # holding");
    // As a harness on that host would hold it.
    project.write("far/gfxmatrix-leases/renderD128", "");
    let lock = File::open(fleet.lease_file("far")).unwrap();
    lock.lock().unwrap();
    let mut run = start(project, fleet.run(&format!("--host {FAR}")));
    wait_for(project, &mut run, "the builder", || fleet.far.ask("ps --quiet").lines().count() >= 2);
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(fleet.far.process_with("# holding"), None);
    lock.unlock().unwrap();
    wait_for(project, &mut run, "the probe", || fleet.far.process_with("# holding").is_some());
    assert!(lock.try_lock().is_err());
    run.signal(Signal::KILL);
    wait_until("the lease's end", || lock.try_lock().is_ok());
    wait_until("the end of ssh and of the probe", || {
        fleet.sshd.clients().is_empty() && fleet.far.ask("ps --quiet").is_empty()
    });
}

fn a_search_uses_both_hosts(fleet: &Fleet) {
    let axes = "[axes]\ngfx = ['gfx942', 'gfx1151']\n[axes.env]\nN = ['1', '2']";
    std::fs::write(fleet.far.in_cache("broken"), "").unwrap();
    write_matrix(&fleet.project, axes, "test ! -e /gfxmatrix/broken");
    let mut bisect =
        fleet.command("bisect m.toml --bad gfx=gfx1151 --bad N=2 --good gfx=gfx942 --good N=1 --json");
    let culprits = Ran::of(&mut bisect).exits(0).json()["culprits"].clone();
    assert_eq!((culprits.as_array().unwrap().len(), &culprits[0]["axis"]), (1, &"gfx".into()));
    write_matrix(&fleet.project, axes, "test ! -e /gfxmatrix/broken || test $N = 1");
    let cure = Ran::of(&mut fleet.command("fix m.toml --bad gfx=gfx1151 N=2 --json")).exits(0).json();
    assert_eq!(cure["changes"], serde_json::json!({"N": "1"}));
}

/// The first of the case matrices: one cell that passes on one host's driver and fails on the other's.
fn hosts_that_disagree_are_told_apart_by_their_drivers(fleet: &Fleet) {
    let project = &fleet.project;
    let built = project.path("standin");
    Ran::of(Command::new(repository().join("containers/standin/driver/build")).arg(&built)).exits(0);
    for (name, engine, driver) in [("near", &fleet.near, "6.19.14"), ("far", &fleet.far, "6.16.13")] {
        project.write(&format!("{name}/sys/module/amdgpu/version"), driver);
        std::fs::copy(built.join("libstandin.so"), engine.in_cache("libstandin.so")).unwrap();
        let mut topology = Command::new(built.join("standin-topology"));
        Ran::of(topology.arg(engine.in_cache("driver")).args(["gfx1100", driver])).exits(0);
    }
    let axes = "[axes]\ngfx = ['gfx1100']\n[axes.env]\nLD_PRELOAD = ['/gfxmatrix/libstandin.so']\n\
                STANDIN_ROOT = ['/gfxmatrix/driver']";
    let probe = "cat /sys/module/amdgpu/version | grep -q 6.19 || { echo hipErrorNotFound: named symbol not found; exit 1; }";
    write_matrix(project, axes, probe);
    for (host, out, code) in [(&*fleet.near.address(), "passes", 0), (FAR, "fails", 1)] {
        Ran::of(&mut fleet.command(&format!("run m.toml --host {host} --out {out} --store {out}-store")))
            .exits(code);
    }
    project.run("merge passes fails --out out --store joined").exits(0);
    assert_eq!(project.results().verdicts(), ["pass", "fail"]);
    let page = project.read("out/index.html");
    assert!(["Hosts disagree", "6.19.14", "6.16.13"].iter().all(|part| page.contains(part)), "{page}");

    let mut bisect = fleet.command(&format!("bisect m.toml --host {FAR} --store joined --json"));
    let search = Ran::of(&mut bisect).exits(0).says("outside the container").json();
    let driver = serde_json::json!({"fact": "driver", "good": "6.19.14", "bad": "6.16.13"});
    assert_eq!((&search["suspects"][0], &search["suspects"][1]["fact"]), (&driver, &"GPUs installed".into()));
    assert_eq!(search["culprits"], serde_json::json!([]));
}

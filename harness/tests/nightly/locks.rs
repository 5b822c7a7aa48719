use std::process::Command;

use serde_json::{Value, json};

use super::{LATEST, Site, app};
use crate::support::docker::{BASE_IMAGE, docker, ensure_base_image};
use crate::support::server::Answer;
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

fn downloads(site: &Site) -> usize {
    site.server.requests().iter().filter(|request| request.contains(".whl")).count()
}

/// With a cache that holds no package, as on another machine.
fn elsewhere(project: &Project, flags: &str) -> Ran {
    let cache = tempfile::tempdir_in(project.path("")).unwrap().keep();
    Ran::of(
        project.run_command("local", flags).env("GFXMATRIX_CACHE", cache).env("GFXMATRIX_UV", super::uv()),
    )
}

#[test]
fn each_run_resolves_afresh_and_its_lock_replays_without_the_index() {
    let site = Site::new("[axes.packages]\nnight-app = [{ range = '*' }, 'latest', '9.0']");
    let project = &site.project;
    project.run_matrix("local", "").exits(1);
    let (first, lock) = (project.results(), project.read("out/lock.json"));
    assert_eq!(first.verdicts(), ["pass", "uninstallable", "pass"]);
    let stored = format!(".gfxmatrix/logs/{}/lock.json", first.0["run"]["id"].as_str().unwrap());
    assert_eq!(project.read(&stored), lock);

    site.publish(app("2.0")).publish(app("9.0")).publish(Wheel::new("night-dep", "2.0"));
    project.run_matrix("local", "").exits(0);
    assert_eq!(site.versions("night-app"), ["1.0", "2.0", "9.0", "9.0"]);
    assert_eq!(site.versions("night-dep"), ["2.0"; 4], "the index's max-age must not hide a release");

    site.server.answer(|head| if head.contains(".whl") { Answer::Normally } else { Answer::Status(500) });
    project.write("saved.json", format!("\u{feff}{}", lock.replace('\n', "\r\n")));
    elsewhere(project, "--lock saved.json").exits(1);
    let replayed = project.results();
    assert_eq!(replayed.0["environments"], first.0["environments"]);
    for (now, then) in replayed.cells().iter().zip(first.cells()) {
        assert!(
            ["id", "verdict", "signature", "kind"].iter().all(|field| now[field] == then[field]),
            "{now:#}"
        );
    }
    assert_eq!(project.read("out/lock.json"), lock);

    std::fs::remove_file(project.path("index/night-dep/night_dep-1.0-py3-none-any.whl")).unwrap();
    elsewhere(project, "--lock saved.json").exits(3).says("cannot install what the lock names").says("night");
    assert_eq!(project.results().verdicts(), ["error", "uninstallable", "error"]);
}

#[test]
fn a_run_fetches_each_page_once_whatever_the_index_says_of_caching() {
    let site = Site::new("[axes.packages]\nnight-app = { range = '*' }");
    (2..=6).for_each(|major| _ = site.publish(app(&format!("{major}.0"))));
    let mut command = site.project.command("lock m.toml --engine local");
    command.env("RAYON_NUM_THREADS", "1").env("GFXMATRIX_UV", super::uv());
    command.env("GFXMATRIX_CACHE", site.project.path("cache"));
    let pages = || site.server.requests().iter().filter(|head| head.starts_with("GET /night-dep/ ")).count();
    for runs in 1..=3 {
        Ran::of(&mut command).exits(0);
        assert_eq!(pages(), runs);
        site.server.answer(move |_| if runs == 1 { Answer::WithMaxAge } else { Answer::Normally });
    }
}

#[test]
fn a_flat_index_is_read_afresh_too() {
    let Site { project, server } = Site::new("");
    let install = format!("[install]\nno-index = true\nfind-links = ['{}/night-dep/']", server.url);
    project.write(
        "m.toml",
        format!("[axes.packages]\nnight-dep = ['latest']\n{install}\n[probes.p]\ncommand = ['true']"),
    );
    for version in ["2.0", "3.0"] {
        Wheel::new("night-dep", version).publish(&project.path("index"));
        let mut command = project.run_command("local", "");
        Ran::of(command.env("GFXMATRIX_CACHE", project.path("cache")).env("GFXMATRIX_UV", super::uv()))
            .exits(0);
        assert_eq!(project.results().cells()[0]["versions"]["night-dep"], version);
    }
}

#[test]
fn a_lock_that_does_not_fit_is_refused_before_anything_runs() {
    let axes = |version: &str| {
        format!(
            "[axes.env]\nA = ['1', '2']\n[axes.packages]\nnight-app = [{{ label = 'ours', version = '{version}' }}]"
        )
    };
    let site = Site::new(&axes("1.0"));
    let project = &site.project;
    project.run("lock m.toml --engine local --only A=1").exits(0);
    let before = downloads(&site);
    project.run_matrix("local", "--lock lock.json").exits(2).says("the lock lacks the cell").says("A=2");
    site.matrix(&axes("2.0"));
    project.run_matrix("local", "--lock lock.json --only A=1").exits(2).says("has changed what the cell");
    site.matrix("[axes.packages]\nnight-app = { range = '*' }");
    project.run_matrix("local", "--lock lock.json").exits(2).says("lacks the releases of night-app");
    project.write("next.json", r#"{"lock_version": 2}"#);
    project.run_matrix("local", "--lock next.json").exits(2).says("has version 2");
    project.run_matrix("local", "--lock m.toml").exits(2).says("m.toml is not a lock");
    assert_eq!(downloads(&site), before);

    site.matrix(&axes("1.0"));
    project.run_matrix("docker", "--lock lock.json --only A=1").exits(3).says("--engine local");
    let mut lock: Value = serde_json::from_str(&project.read("lock.json")).unwrap();
    lock["environments"].as_object_mut().unwrap().values_mut().for_each(|one| one["python"] = json!("3.2.1"));
    project.write("lock.json", lock.to_string());
    project.run_matrix("local", "--lock lock.json --only A=1").exits(3).says("the lock is for Python 3.2.1");
}

#[test]
fn lock_needs_no_gpu_and_fixes_what_host_means() {
    let site = Site::new(&format!("[axes]\ngfx = ['host', 'gfx942']\n{LATEST}"));
    let project = &site.project;
    project.run("lock m.toml --engine local --simulate gfx1031").exits(0).says("locked 2 of 2");
    project.run_matrix("local", "--lock lock.json --simulate gfx942").exits(0);
    let results = project.results();
    assert_eq!(results.cell("gfx=gfx1031")["verdict"], "skipped");
    assert_eq!(results.cell("gfx=gfx942")["verdict"], "pass");

    // A run resolves only what it can run.
    project.run_matrix("local", "--simulate gfx1031").exits(0);
    project.run_matrix("local", "--lock out --simulate gfx1031").exits(0);
    project.run_matrix("local", "--lock out --simulate gfx942").exits(3).says("the lock has no packages");

    site.server.answer(|_| Answer::Status(401));
    project.run("lock m.toml --engine local").exits(3).says("401 Unauthorized").says("locked 0 of 2");
}

#[test]
fn a_lock_of_local_wheels_works_in_another_checkout_and_notices_another_file() {
    let matrix = format!(
        "{LATEST}\n[install]\nno-index = true\nfind-links = ['wheels']\n[probes.p]\ncommand = ['true']"
    );
    let (here, there) = (Project::new(), Project::new());
    for project in [&here, &there] {
        Wheel::new("night-app", "1.0").write(&project.write("m.toml", &matrix).path("wheels"));
    }
    Wheel::new("night-app", "2.0").write(&there.path("wheels"));
    here.run("lock m.toml --engine local").exits(0);
    let lock = here.read("lock.json");
    assert!(!lock.contains(here.path("").to_str().unwrap()), "{lock}");
    drop(here);
    elsewhere(there.write("lock.json", lock), "--lock lock.json").exits(0);
    assert_eq!(there.results().cells()[0]["versions"]["night-app"], "1.0");

    Wheel::new("night-app", "1.0").code("REBUILT = True").write(&there.path("wheels"));
    elsewhere(&there, "--lock lock.json").exits(3).says("cannot install what the lock names");
}

/// Points `tag` at a new image in which `NIGHT` has this value, and returns its id.
fn retag(project: &Project, tag: &str, night: &str) -> String {
    project.write("image/Dockerfile", format!("FROM {BASE_IMAGE}\nENV NIGHT={night} TAG={tag}\n"));
    let built = Ran::of(Command::new("docker").args(["build", "-q", "-t", tag]).arg(project.path("image")));
    built.exits(0).stdout.trim().to_owned()
}

#[test]
fn a_replay_uses_the_locked_image_or_none() {
    ensure_base_image();
    let (project, tag) = (Project::new(), format!("gfxmatrix-test-lock:{}", std::process::id()));
    project
        .write("m.toml", format!("[axes]\nimage = ['{tag}']\n[probes.p]\ncommand = ['printenv', 'NIGHT']"));
    let said = || project.log(&project.results().cells()[0]).trim().to_owned();
    let first = retag(&project, &tag, "first");
    project.run_matrix("docker", "").exits(0);
    project.write("lock.json", project.read("out/lock.json"));
    retag(&project, &tag, "second");
    project.run_matrix("docker", "").exits(0);
    assert_eq!(said(), "second");
    project.run_matrix("docker", "--lock lock.json").exits(0);
    assert_eq!(said(), "first");
    // As the first release wrote it.
    let mut old: Value = serde_json::from_str(&project.read("lock.json")).unwrap();
    for environment in old["environments"].as_object_mut().unwrap().values_mut() {
        environment["image"].as_object_mut().unwrap().remove("content").unwrap();
    }
    project.write("old.json", old.to_string()).run_matrix("docker", "--lock old.json").exits(0);
    assert_eq!(said(), "first");

    docker(&format!("rmi {first}")).exits(0);
    let replayed = project.run_matrix("docker", "--lock lock.json");
    docker(&format!("rmi {tag}")).exits(0);
    replayed.exits(3).says("differs from the lock");
    assert_eq!(project.results().verdicts(), ["error"]);
}

//! Under a fault no finished result is lost, no half-built environment is used, and no software is blamed.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::docker::{containers_of, docker};
use crate::support::server::{Answer, Server};
use crate::support::wheels::Wheel;
use crate::support::{ENGINES, Project, Ran, wait_until};

const IMPORT_ALL: &str = "[probes.p]\ncommand = ['python', '-c', 'import gm_many; gm_many.check()']\n";

/// Four releases that no cache has seen, each of which fails unless all its files are there.
fn publish_fresh_releases(project: &Project, folder: &str) {
    for version in ["1", "2", "3", "4"] {
        let check = format!(
            "# {:?}\ndef check():\n    for n in range(60): __import__(f'gm_many.m{{n}}')",
            std::time::SystemTime::now()
        );
        let wheel = Wheel::new("gm-many", version).code(&check);
        (0..60)
            .fold(wheel, |wheel, n| wheel.file(&format!("gm_many/m{n}.py"), &"x = 1\n".repeat(200)))
            .publish(&project.path(folder));
    }
}

fn eight_cells(index: &str) -> String {
    format!(
        "[axes.packages]\ngm-many = ['1', '2', '3', '4']\n[axes.env]\nX = [1, 2]\n[install]\nindex = '{index}'\nsetup = ['true']\n{IMPORT_ALL}"
    )
}

#[track_caller]
fn assert_nothing_is_blamed(project: &Project) {
    let results = project.results();
    assert!(
        results.verdicts().iter().all(|verdict| ["error", "pass"].contains(verdict)),
        "{:#}",
        results.0["cells"]
    );
    assert_eq!(results.0["causes"], serde_json::json!([]));
}

#[test]
fn a_missing_engine_image_or_python_is_said_plainly() {
    let project = Project::new();
    project.write("m.toml", "[probes.p]\ncommand = ['true']");
    let socket = format!("unix://{}", project.path("absent.sock").display());
    Ran::of(project.run_command("docker", "").env("DOCKER_HOST", socket))
        .exits(3)
        .says("no Docker engine answers")
        .says("--engine local");

    let registry = Server::of(project.path("empty"));
    let image = format!("{}/absent:1", registry.url.trim_start_matches("http://"));
    project.write("m.toml", format!("[axes]\nimage = ['{image}']\n[probes.p]\ncommand = ['true']"));
    project.run_matrix("docker", "").exits(3).says("cannot be pulled");
    assert_nothing_is_blamed(&project);

    project
        .write("Dockerfile", format!("FROM {}\nRUN rm /usr/bin/python3", crate::support::docker::BASE_IMAGE));
    project
        .write("m.toml", "[axes]\nimage = [{ dockerfile = 'Dockerfile' }]\n[probes.p]\ncommand = ['true']");
    project.run_matrix("docker", "").exits(3).says("has no python3");
    assert_nothing_is_blamed(&project);
}

#[test]
fn a_failing_index_is_an_error_and_is_not_remembered() {
    let faults: [fn(&str) -> Answer; 6] = [
        |_| Answer::Status(429),
        |_| Answer::Status(503),
        |_| Answer::Status(401),
        |_| Answer::Hang,
        |request| if request.contains(".whl") { Answer::CutShort } else { Answer::Normally },
        |request| if request.contains(".whl") { Answer::Status(404) } else { Answer::Normally },
    ];
    for engine in ENGINES {
        let project = Project::new();
        publish_fresh_releases(&project, "index");
        let server = Server::of(project.path("index"));
        project.write(
            "m.toml",
            format!("[axes.packages]\ngm-many = ['1']\n[install]\nindex = '{}'\n{IMPORT_ALL}", server.url),
        );
        // Fetches uv with the usual patience.
        server.answer(|_| Answer::Status(403));
        project.run_matrix(engine, "").exits(3);
        for fault in faults {
            server.answer(fault);
            Ran::of(project.run_command(engine, "").env("UV_HTTP_RETRIES", "0").env("UV_HTTP_TIMEOUT", "2"))
                .exits(3)
                .says("gm-many");
            assert_eq!(project.results().verdicts(), ["error"]);
            assert_nothing_is_blamed(&project);
        }
        server.answer(|_| Answer::Normally);
        project.run_matrix(engine, "--resume").exits(0);
    }
}

/// `GFXMATRIX_KILLS` sets how many times the harness is killed on each engine.
#[test]
fn a_run_that_is_killed_at_random_moments_resumes_whole() {
    let kills: u64 = std::env::var("GFXMATRIX_KILLS").map_or(6, |count| count.parse().unwrap());
    for engine in ENGINES {
        let (mut killed, mut seed) = (0, 0x2545_f491_4f6c_dd1d_u64);
        while killed < kills {
            let project = Project::new();
            publish_fresh_releases(&project, "index");
            project.write("m.toml", eight_cells("index"));
            let mut finished = BTreeMap::new();
            let mut harnesses = Vec::new();
            for _ in 0..3 {
                let log = std::fs::File::create(project.path("stderr")).unwrap();
                let mut harness = project
                    .run_command(engine, "--resume")
                    .stdout(Stdio::null())
                    .stderr(log)
                    .spawn()
                    .unwrap();
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                // After some line of progress, so that the moments spread over a run of any speed.
                let lines = (seed >> 33) as usize % 9;
                wait_until("progress", || {
                    project.read("stderr").lines().count() >= lines || harness.try_wait().unwrap().is_some()
                });
                std::thread::sleep(Duration::from_millis((seed >> 50) % 300));
                harness.kill().unwrap();
                killed += u64::from(harness.wait().unwrap().code().is_none());
                harnesses.push(harness.id());
                let said = project.read("stderr");
                for id in said.lines().filter_map(|line| line.split_once("] pass ")?.1.get(..12)) {
                    assert!(
                        finished.insert(id.to_owned(), jiff::Timestamp::now()).is_none(),
                        "{id} ran twice"
                    );
                }
            }
            project.run_matrix(engine, "--resume").exits(0);
            let results = project.results();
            assert_eq!(results.verdicts(), ["pass"; 8]);
            for cell in results.cells() {
                let started: jiff::Timestamp = cell["started"].as_str().unwrap().parse().unwrap();
                assert!(
                    finished.get(cell["id"].as_str().unwrap()).is_none_or(|seen| started < *seen),
                    "{cell} was lost"
                );
            }
            wait_until("no container left", || harnesses.iter().all(|pid| containers_of(*pid).is_empty()));
        }
    }
}

#[test]
fn two_runs_share_one_cache_and_one_store() {
    for engine in ENGINES {
        let project = Project::new();
        publish_fresh_releases(&project, "index");
        project.write("m.toml", eight_cells("index"));
        crate::support::docker::ensure_base_image();
        let run = |out: &str| {
            project.run(&format!("run m.toml --engine {engine} --json --out {out}")).exits(0).json()
        };
        let outputs = std::thread::scope(|scope| {
            ["a", "b"].map(|out| scope.spawn(move || run(out))).map(|thread| thread.join().unwrap())
        });
        for output in outputs {
            project
                .run(&format!("report --out out --run {}", output["run"]["id"].as_str().unwrap()))
                .exits(0);
            assert_eq!(project.results().verdicts(), ["pass"; 8]);
        }
    }
}

/// A small file system of its own, which only root may mount.
struct SmallDisk(std::path::PathBuf);

impl SmallDisk {
    fn at(path: std::path::PathBuf, size: &str) -> SmallDisk {
        std::fs::create_dir_all(&path).unwrap();
        as_root(&["mount", "-t", "tmpfs", "-o", &format!("size={size},mode=777"), "tmpfs"], &path).exits(0);
        SmallDisk(path)
    }

    fn grow(&self) {
        as_root(&["mount", "-o", "remount,size=500m"], &self.0).exits(0);
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        as_root(&["umount", "--lazy"], &self.0);
    }
}

fn as_root(words: &[&str], path: &std::path::Path) -> Ran {
    Ran::of(
        Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" }).args(words).arg(path),
    )
}

#[test]
fn a_full_cache_blames_nothing_and_leaves_nothing_half_built() {
    for engine in ENGINES {
        let project = Project::new();
        let disk = SmallDisk::at(project.path("cache"), "200m");
        let volume = format!("gfxmatrix-test-{}-full", std::process::id());
        docker(&format!("volume create -o type=none -o o=bind -o device={} {volume}", disk.0.display()))
            .exits(0);
        let run = |flags: &str| {
            let mut command = project.run_command(engine, flags);
            Ran::of(if engine == "local" {
                command.env("GFXMATRIX_CACHE", &disk.0)
            } else {
                command.env("GFXMATRIX_VOLUME", &volume)
            })
        };
        publish_fresh_releases(&project, "index");
        project.write("m.toml", eight_cells("index"));
        run("--only gm-many=1").exits(0);
        // Each amount of free space stops the next environment at another step.
        for free_kib in [0, 150, 400, 700] {
            let _ = std::fs::remove_file(project.path("cache/filler"));
            let space = rustix::fs::statvfs(&disk.0).unwrap();
            project.write(
                "cache/filler",
                vec![0; (space.f_bavail * space.f_frsize) as usize - (free_kib << 10)],
            );
            run("").exits(3).says("No space left");
            assert_nothing_is_blamed(&project);
        }
        disk.grow();
        run("--resume").exits(0);
        assert_eq!(project.results().verdicts(), ["pass"; 8]);
        docker(&format!("volume rm {volume}")).exits(0);
    }
}

#[test]
fn a_full_store_stops_the_run_and_keeps_what_it_had() {
    let project = Project::new();
    let disk = SmallDisk::at(project.path(".gfxmatrix"), "900k");
    let probe = "[probes.p]\ncommand = ['python3', '-c', 'print(\"x \" * 5000)']";
    project.write("m.toml", format!("[axes.env]\nX = {:?}\n{probe}", Vec::from_iter(0..40)));
    let stopped = project.run_matrix("local", "").exits(3).says(".gfxmatrix");
    let passed = stopped.stderr.matches("] pass ").count();
    assert!(passed > 0 && !stopped.stderr.contains("] fail"), "{}", stopped.stderr);
    disk.grow();
    project.run_matrix("local", "--resume").exits(0).says(&format!("{passed} of 40 cells are done"));
    assert_eq!(project.results().verdicts(), ["pass"; 40]);
}

#[test]
fn a_store_from_a_newer_version_is_refused_and_left_alone() {
    let project = Project::new();
    project.write("m.toml", "[probes.p]\ncommand = ['true']").run_matrix("local", "").exits(0);
    let path = project.path(".gfxmatrix/store.sqlite");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = std::fs::read(&path).unwrap();
    project.run_matrix("local", "").exits(2).says("a newer gfxmatrix").says("999");
    project.run("report --out out").exits(2).says("upgrade gfxmatrix");
    assert_eq!(std::fs::read(&path).unwrap(), before);
}

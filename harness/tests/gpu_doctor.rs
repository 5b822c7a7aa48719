//! `gfxmatrix doctor`.

use std::process::Command;

use serde_json::Value;

use crate::support::gpu::host_with;
use crate::support::server::{Answer, Server};
use crate::support::wheels::Wheel;
use crate::support::{ENGINES, Project, Ran, docker};

/// With `server` as the host's only index.
fn doctor(project: &Project, server: &Server, flags: &str) -> Command {
    docker::ensure_base_image();
    let mut command = project.command(&format!("doctor {flags}"));
    let names = std::env::vars().map(|(name, _)| name);
    names
        .filter(|name| name.starts_with("PIP_") || name.starts_with("UV_"))
        .for_each(|name| _ = command.env_remove(name));
    command.env("PIP_CONFIG_FILE", "/dev/null").env("UV_CONFIG_FILE", "/dev/null");
    command.env("PIP_INDEX_URL", format!("{}/simple", server.url.replace("://", "://me:opensesame@")));
    command
}

#[track_caller]
fn check<'a>(report: &'a Value, name: &str, found: &str) -> &'a Value {
    let matches = |check: &&Value| check["name"] == name && check["found"].as_str().unwrap().contains(found);
    report["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(matches)
        .unwrap_or_else(|| panic!("no {name}: {found} in {report:#}"))
}

#[test]
fn a_sound_host_is_ready_on_both_engines() {
    let project = host_with(&["gfx1201", "gfx1036"], "");
    let server = Server::of(project.path("www"));
    for engine in ENGINES {
        let ran = Ran::of(&mut doctor(&project, &server, &format!("--json --engine {engine}"))).exits(0);
        assert!(!ran.stdout.contains("opensesame"));
        let report = ran.json();
        for (name, found) in [
            ("engine", engine),
            ("python", "3."),
            ("devices", "gfx1036 at renderD129, firmware 2140, integrated, simulated"),
            ("driver", "amdgpu 6.16.13"),
            ("permissions", "can open"),
            ("indexes", "/simple"),
        ] {
            assert_eq!(check(&report, name, found)["status"], "ok", "{report:#}");
        }
        check(&report, "disk", "GiB free for the store");
        check(
            &report,
            "disk",
            if engine == "docker" { "GiB free for the engine's" } else { "GiB free for the cache" },
        );
    }
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn each_fault_is_named_with_its_cure_and_none_hides_another() {
    let project = Project::new();
    let server = Server::of(project.path("www"));
    server.answer(|_| Answer::Status(401));
    let mut command = doctor(project.write("file", ""), &server, "--store file/store");
    command.env("DOCKER_HOST", format!("unix://{}", project.path("absent.sock").display()));
    let text = Ran::of(&mut command).exits(3).stdout;
    assert!(text.contains("FAILED   engine") && text.contains("hint: start Docker"), "{text}");
    let report = Ran::of(command.arg("--json")).exits(3).json();
    for (name, found, status, mend) in [
        ("devices", "no AMD GPU", "warning", "lspci"),
        ("driver", "no /dev/kfd", "warning", "modprobe"),
        ("disk", "file/store cannot be written", "failed", "--store"),
        ("indexes", "401", "failed", "login"),
    ] {
        let check = check(&report, name, found);
        assert!(check["status"] == status && check["mend"].as_str().unwrap().contains(mend), "{check}");
    }
}

#[test]
fn a_matrix_brings_its_own_gpus_images_and_indexes() {
    let project = host_with(&["gfx1100"], "");
    let server = Server::of(project.path("www"));
    Wheel::new("torch", "2.9.1+rocm7.14").publish(&project.path("www/gfx110X-all"));
    let matrix = |targets| {
        let (url, registry) = (&server.url, server.url.trim_start_matches("http://"));
        format!(
            "[axes]\ngfx = {targets}\nimage = ['{registry}/absent']\n[install]\nindex = '{url}/own'\n\
             [axes.packages]\ntorch = [{{ index = '{url}/{{{{ gfx_family }}}}/' }}]"
        )
    };
    let report =
        Ran::of(&mut doctor(project.write("m.toml", matrix("['gfx1100']")), &server, "m.toml --json"))
            .exits(0)
            .json();
    assert_eq!(check(&report, "indexes", "has torch")["status"], "ok");
    assert_eq!(check(&report, "python", "no image")["status"], "warning");
    check(&report, "disk", "GiB free for the engine's");
    let mut asked: Vec<String> =
        server.requests().iter().map(|head| head.split(' ').nth(1).unwrap().to_owned()).collect();
    asked.sort();
    assert_eq!(asked, ["/gfx110X-all/torch/", "/own/pip/"]);

    let report =
        Ran::of(&mut doctor(project.write("m.toml", matrix("['gfx942']")), &server, "m.toml --json"))
            .exits(3)
            .json();
    assert_eq!(check(&report, "matrix", "no gfx942 GPU")["status"], "failed");
    assert_eq!(check(&report, "indexes", "has no torch")["status"], "failed");
    Ran::of(&mut doctor(project.write("m.toml", "[axes"), &server, "m.toml")).exits(2);
}

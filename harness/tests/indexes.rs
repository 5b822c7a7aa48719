//! Indexes as they really answer, no network at all, and a uv other than the pinned one.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::support::server::{Answer, Server};
use crate::support::wheels::Wheel;
use crate::support::{ENGINES, Project, Ran};

/// `URL` stands for a server, whose `main` has two releases of `gm-app`.
fn served(matrix: &str) -> (Project, Server) {
    let project = Project::new();
    let server = Server::of(project.path("www"));
    for version in ["1.0", "2.0"] {
        Wheel::new("gm-app", version).requires("gm-dep").publish(&project.path("www/main"));
    }
    Wheel::new("gm-dep", "1.0").publish(&project.path("www/main"));
    let probe = "[probes.p]\ncommand = ['python', '-c', 'import gm_app, gm_dep']";
    project.write("m.toml", format!("{matrix}\n{probe}").replace("URL", &server.url));
    (project, server)
}

const RANGE: &str = "[axes.packages]\ngm-app = { range = '*' }\n[install]\nindex = 'URL/main'";

#[test]
fn a_403_is_an_error_only_where_no_other_index_has_the_package() {
    let (project, server) = served(&format!("{RANGE}\nextra-index = ['URL/private']"));
    server.answer(|head| if head.contains("/private/") { Answer::Status(403) } else { Answer::Normally });
    project.run_matrix("local", "").exits(0);
    assert_eq!(project.results().verdicts(), ["pass"; 2]);

    std::fs::remove_dir_all(project.path("www/main/gm-dep")).unwrap();
    project.run_matrix("local", "").exits(3).says("private/gm-dep/ answered 403");
    assert_eq!(project.results().verdicts(), ["error"; 2]);
    std::fs::remove_dir_all(project.path("www/main/gm-app")).unwrap();
    project.run("plan m.toml").exits(3).says("private/gm-app/ answered 403");
}

#[test]
fn an_index_that_asks_for_a_wait_gets_it() {
    let (project, server) = served(RANGE);
    let first = OnceLock::new();
    server.answer(move |_| match first.get_or_init(Instant::now).elapsed() < Duration::from_secs(3) {
        true => Answer::RetryAfter(3),
        false => Answer::Normally,
    });
    project.run("plan m.toml").exits(0);
    assert_eq!(server.requests().len(), 2);

    server.answer(|_| Answer::RetryAfter(86400));
    project.run("plan m.toml").exits(3).says("answered 429");
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_range_takes_only_releases_that_a_python_of_the_matrix_can_have() {
    let (project, _server) = served(&format!("[axes]\npython = ['3.10', '3.11']\n{RANGE}"));
    let page = "<a href='gm_app-1-cp39-cp39-linux_x86_64.whl'></a><a href='gm_app-2-cp310-cp310-linux_x86_64.whl'></a>\
        <a href='gm_app-3.tar.gz' data-requires-python='&gt;=3.11'></a><a href='gm_app-4.tar.gz' data-requires-python='&gt;=3.12'></a>";
    project.write("www/main/gm-app/index.html", page);
    let plan = project.run("plan m.toml --json --only python=3.11").exits(0).json();
    let releases: Vec<_> =
        plan["cells"].as_array().unwrap().iter().map(|cell| &cell["axes"]["gm-app"]).collect();
    assert_eq!(releases, ["2", "3"]);
}

#[test]
fn a_source_archive_with_no_hash_is_built_with_tools_that_have_none() {
    let (project, _server) = served("[axes.packages]\ngm-app = ['3.0']\n[install]\nindex = 'URL/main'");
    let built = Wheel::new("gm-app", "3.0").requires("gm-dep").write(&project.path("gm_app-3.0"));
    let name = built.file_name().unwrap();
    let backend = format!(
        "import shutil\ndef build_wheel(into, *_, **__):\n    shutil.copy({name:?}, into)\n    return {name:?}"
    );
    Wheel::new("gm-backend", "1.0").code(&backend).publish(&project.path("www/main"));
    project.write(
        "gm_app-3.0/pyproject.toml",
        "[build-system]\nrequires = ['gm-backend']\nbuild-backend = 'gm_backend'",
    );
    let pack = ["czf", "www/main/gm-app/gm_app-3.0.tar.gz", "gm_app-3.0"];
    Ran::of(Command::new("tar").args(pack).current_dir(project.path(""))).exits(0);
    project.run_matrix("local", "").exits(0);
    let results = project.results();
    let sha256 = Ran::of(Command::new("sha256sum").arg(project.path(pack[1]))).stdout;
    assert_eq!(results.package(&results.cells()[0], "gm-app")["sha256"], sha256[..64]);
}

#[test]
fn a_matrix_that_has_run_runs_again_offline() {
    for engine in ENGINES {
        let (project, server) = served(RANGE);
        project.run_matrix(engine, "").exits(0);
        let (online, requests) = (project.results(), server.requests().len());
        let offline = || Ran::of(project.run_command(engine, "").env("UV_OFFLINE", "1"));
        offline().exits(0);
        assert_eq!(project.results().0["environments"], online.0["environments"]);

        // Another set of the same packages is resolved from the pages that were kept.
        let matrix = project.read("m.toml");
        project.write("m.toml", matrix.replace("[install]", "gm-dep = ['latest']\n[install]"));
        offline().exits(0);
        project.write("m.toml", matrix.replace("[install]", "gm-new = ['latest']\n[install]"));
        offline().exits(3).says("UV_OFFLINE");
        assert_eq!(project.results().verdicts(), ["error"; 2]);
        assert_eq!(server.requests().len(), requests);
    }
}

#[test]
fn a_uv_that_is_too_old_or_is_not_uv_is_named_as_the_cause() {
    let (project, _server) = served(RANGE);
    for (says, message) in [
        ("uv 0.11.20 (x86_64-unknown-linux-gnu)", "is uv 0.11.20, and gfxmatrix needs 0.12.5 or newer"),
        ("pip 25.0", "does not run as uv"),
    ] {
        project.write("old-uv", format!("#!/bin/sh\necho '{says}'\n"));
        std::fs::set_permissions(project.path("old-uv"), PermissionsExt::from_mode(0o755)).unwrap();
        Ran::of(project.run_command("local", "").env("GFXMATRIX_UV", project.path("old-uv")))
            .exits(3)
            .says(message);
        assert_eq!(project.results().verdicts(), ["error"; 2]);
    }
}

//! A failure is given to the software or to its surroundings by the step that failed, and by how that ended.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::docker::BASE_IMAGE;
use crate::support::server::{Answer, Server};
use crate::support::{ENGINES, Project, Ran};

const PROBE: &str = "[probes.p]\nscript = 'probe.py'\n";

fn download(url: &str) -> String {
    format!("import urllib.request as u; u.build_opener(u.ProxyHandler({{}})).open('{url}')")
}

#[test]
fn a_set_up_step_is_judged_by_the_error_that_it_ended_on() {
    let project = Project::new();
    let server = Server::of(project.path("empty"));
    server.answer(|request| Answer::Status(if request.contains("busy") { 503 } else { 404 }));
    let get = |path: &str| format!("python -c \"{}\"", download(&format!("{}/{path}", server.url)));
    let steps = [
        (get("busy"), "error"),
        ("python -c \"raise ConnectionRefusedError(111, 'Connection refused')\"".to_owned(), "error"),
        (get("mistyped"), "uninstallable"),
        (format!("{} || echo the patch does not apply; false", get("busy")), "uninstallable"),
        ("false # Connection refused, timed out".to_owned(), "uninstallable"),
    ];
    let values = steps
        .iter()
        .enumerate()
        .map(|(at, (step, _))| format!("[[axes.custom.step]]\nlabel = 's{at}'\nsetup = [{}]\n", json!(step)));
    project.write("m.toml", values.collect::<String>() + PROBE).write("probe.py", "").run_matrix("local", "");
    assert_eq!(project.results().verdicts(), steps.map(|(_, verdict)| verdict));
}

#[test]
fn a_compilers_words_and_a_mistyped_revision_are_no_harness_error() {
    let project = Project::new();
    let said = "filler\\n' * 40000 + 'k.cpp:3: error: no foo\\n    3 | foo(\"timed out\", SIGKILL);";
    project
        .write("repo/backend.py", format!("import sys\ndef build_wheel(*a, **k): sys.exit('{said}')"))
        .write("repo/pyproject.toml", "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n[project]\nname = 'gm-app'\nversion = '1'");
    let commit = "cd repo && git init -qb trunk && git add . && git -c user.name=test -c user.email=test@example.org commit -qm one";
    Ran::of(project.program("sh").args(["-c", commit])).exits(0);
    let values = ["trunk", "trnuk"]
        .map(|branch| format!("{{ label = '{branch}', git = 'repo', branch = '{branch}' }}"));
    let matrix =
        format!("[axes.packages]\ngm-app = [{}]\n[install]\nno-index = true\n{PROBE}", values.join(", "));
    project.write("m.toml", matrix).write("probe.py", "").run_matrix("local", "").exits(1);
    let results = project.results();
    assert_eq!(results.verdicts(), ["uninstallable"; 2]);
    assert_eq!(results.cell("gm-app=trunk")["kind"], "build-failed");
    assert!(results.cell("gm-app=trnuk")["error"].as_str().unwrap().contains("trnuk"));
}

#[test]
fn a_probe_is_judged_by_the_error_that_it_ended_on() {
    let project = Project::new();
    let no_name = "socket.gaierror: [Errno -3] Temporary failure in name resolution";
    let endings = ["assert 1 + 1 == 3, 'wrong sum'", "exit('wrong sum')", "exit(1)"];
    let probe = format!("import os\nprint({no_name:?})\nexec({}[int(os.environ['N'])])", json!(endings));
    project.write("m.toml", format!("[axes.env]\nN = [0, 1, 2]\n{PROBE}")).write("probe.py", probe);
    project.run_matrix("local", "");
    let results = project.results();
    assert_eq!(results.verdicts(), ["fail", "fail", "error"]);
    assert_eq!(
        [&results.cell("N=0")["error"], &results.cell("N=1")["error"]],
        ["AssertionError: wrong sum", "wrong sum"]
    );
}

#[test]
fn an_image_that_cannot_be_made_as_written_is_uninstallable() {
    let project = Project::new();
    let apt_get = "case $* in *hello=9) echo \"E: Version '9' for 'hello' was not found\"; exit 100; esac";
    project.write("apt-get", format!("#!/bin/sh\n{apt_get}\n")).write("probe.py", "");
    let steps = [
        ("apt", "COPY apt-get /usr/local/bin/\nRUN chmod 755 /usr/local/bin/apt-get"),
        ("own", "RUN echo no luck; false"),
        ("network", "RUN echo 'curl: (6) Could not resolve host: a'; exit 6"),
    ];
    let images = steps.map(|(label, steps)| {
        project.write(label, format!("FROM {BASE_IMAGE}\n{steps}\n"));
        format!("{{ label = '{label}', dockerfile = '{label}' }}")
    });
    let matrix = format!(
        "[axes]\nimage = [{}]\npython = ['3.11', '3.12']\n[install]\napt = ['hello=9']\n{PROBE}",
        images.join(", ")
    );
    project.write("m.toml", matrix).run_matrix("docker", "");
    let results = project.results();
    for (image, verdict, words) in [
        ("apt", "uninstallable", "Version '9'"),
        ("own", "uninstallable", "no luck"),
        ("network", "error", "resolve host"),
    ] {
        for python in ["3.11", "3.12"] {
            let cell = results.cell(&format!("image={image} python={python}"));
            assert!(cell["verdict"] == verdict && cell["error"].as_str().unwrap().contains(words), "{cell}");
        }
    }
}

#[test]
fn python_starts_in_a_cell_that_installs_nothing() {
    for engine in ENGINES {
        let project = Project::new();
        let same = "test \"$(python -c 'import sys; print(sys.prefix)')\" = {{ venv }}";
        let matrix = format!(
            "[probes.a]\ncommand = ['python', '-V']\n[probes.b]\ncommand = ['sh', '-c', {}]",
            json!(same)
        );
        project.write("m.toml", matrix).run_matrix(engine, "").exits(0);
    }
}

#[test]
fn a_hash_or_a_temporary_name_does_not_split_a_fault() {
    let project = Project::new();
    let probe = "import hashlib, os, tempfile\nname = tempfile.mkdtemp(prefix='build-')\n\
                 raise RuntimeError(f'kernel {hashlib.sha256(name.encode()).hexdigest()} failed in {name}')";
    project.write("m.toml", format!("[axes.env]\nN = [1, 2, 3, 4]\n{PROBE}")).write("probe.py", probe);
    project.run_matrix("local", "").exits(1);
    let results = project.results();
    let signatures: BTreeSet<&str> =
        results.cells().iter().map(|cell| cell["signature"].as_str().unwrap()).collect();
    assert_eq!(signatures.len(), 1, "{signatures:?}");
}

#[test]
fn a_pasted_or_unmarked_log_is_explained_like_the_clean_one() {
    let project = Project::new();
    let log = "Traceback (most recent call last):\n  File \"a.py\", line 3, in f\n    f()\nRuntimeError: HIP error: invalid device function\n";
    let explain = |bytes: Vec<u8>| project.write("log", bytes).run("explain log --json").json();
    let clean = explain(log.into());
    assert!(clean["kind"].is_string(), "{clean}");
    assert_eq!(explain(log.replace(' ', "\u{a0}").into()), clean);
    assert_eq!(explain(log.encode_utf16().flat_map(u16::to_le_bytes).collect()), clean);
    assert_eq!(explain(log.encode_utf16().flat_map(u16::to_be_bytes).collect()), clean);
}

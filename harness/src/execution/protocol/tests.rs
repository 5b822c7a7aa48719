//! Sends every message to the real script, and reads every answer. So a key that is renamed, added or
//! dropped on one side alone fails here.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use serde_json::json;

use super::builder::*;
use super::cell_shell::{Input, Open, Output};
use super::supervise::Task;
use super::*;
use crate::domain::model::{Glue, Library, QueueOwner};
use crate::execution::index::HostSettings;
use crate::execution::install::builder::Builder;
use crate::execution::install::tools;
use crate::execution::runtime::faulty::Faulty;
use crate::execution::runtime::{Base, Chunk, Launch, Process, Role, Runtime};

const PATIENCE: Duration = Duration::from_secs(120);
/// Does just enough to lead the builder to each of its answers.
const UV: &str = r#"#!/usr/bin/env python3
import base64, http.client, os, sys, urllib.parse
if sys.argv[1] == "venv":
    if "broken" in sys.argv[-1]:
        sys.exit(2)
    os.makedirs(sys.argv[-1] + "/lib/python3/site-packages")
    os.makedirs(sys.argv[-1] + "/bin")
    os.symlink(sys.executable, sys.argv[-1] + "/bin/python")
elif sys.argv[1] == "get":
    url = urllib.parse.urlsplit(open("index").read())
    login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    gateway = http.client.HTTPConnection(url.hostname, url.port)
    gateway.request("GET", url.path, headers={"Authorization": "Basic " + login})
    print(gateway.getresponse().read().decode(), end="")
elif "broken" not in sys.argv:
    print("--hash=sha256:" + "0" * 64)
"#;

struct Scripts {
    builder: Builder,
    runtime: Faulty,
    base: Base,
    dir: tempfile::TempDir,
}

impl Scripts {
    fn start() -> Scripts {
        let (dir, network) = (tempfile::tempdir().unwrap(), HostSettings::default());
        let runtime = Faulty::new(dir.path(), None);
        let base = runtime.image(&Default::default(), &[], &network, &|_| {}).unwrap();
        Scripts { builder: Builder::start(&runtime, &base, &network).unwrap(), runtime, base, dir }
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    fn spawn(&self, argv: Vec<String>) -> Process {
        self.runtime.spawn(&Launch { base: &self.base, argv, role: Role::Builder }).unwrap()
    }

    fn worker(&self, module: &str) -> Process {
        self.spawn(tools::worker(module, &self.builder.python.executable, &self.runtime.system().cache))
    }

    fn inline(&self, script: &str) -> Process {
        self.spawn(["python3", "-I", "-c", script].map(String::from).to_vec())
    }

    fn task(&self, script: &str) -> Task {
        let argv = ["sh", "-c", script].map(String::from).to_vec();
        Task { argv, seconds: 60.0, scratch: self.path(""), ..Default::default() }
    }
}

#[test]
fn the_builder_and_the_gateway_take_and_answer_each_message() {
    let scripts = Scripts::start();
    let (builder, uv) = (&scripts.builder, &*scripts.path("fake-uv"));
    let (python, files, seconds) = (&*builder.python.executable, &Files::new(), 60.0);
    let mut called = BTreeSet::from([Put::NAME, Resolve::NAME]);
    fn noted<O: Operation>(called: &mut BTreeSet<&str>, builder: &Builder, request: &O) -> O::Answer {
        called.insert(O::NAME);
        builder.call(request, PATIENCE).unwrap_or_else(|error| panic!("{}: {error:#}", O::NAME))
    }
    macro_rules! call {
        ($request:expr) => {
            noted(&mut called, builder, &$request)
        };
    }

    assert_eq!(call!(FindMissing { paths: vec![uv] }), [uv]);
    builder.put(uv, UV.len() as u64, &mut UV.as_bytes()).unwrap();
    let (tree, linked) = (scripts.path("tree"), BTreeMap::from([("a/uv".to_owned(), uv.to_owned())]));
    call!(LinkTree { path: &tree, folders: &["a".to_owned()], files: &linked });
    let (wanted, folders) = ("{{ venv }}/a/uv".to_owned(), BTreeMap::from([("venv", vec![&*tree])]));
    let present = call!(FindPresent { wanted: [&wanted].into(), folders, env: &scripts.base.env });
    assert!(present.contains(&wanted));
    assert_eq!(call!(DescribePython { executable: python }).version, builder.python.version);
    assert_eq!(call!(RunUv { argv: vec![uv, "--version"], files, seconds }).code, Some(0));
    call!(UseImage { name: "image" });
    assert!(call!(FindAptVersions { names: vec!["no-such-package"] }).is_empty());
    let (out, workshop, env) = (&*scripts.path("built"), &*scripts.path("broken"), &BTreeMap::new());
    let (archives, requires, backend_path) = (&[], &[], &[]);
    let build = BuildWheel {
        out,
        workshop,
        archives,
        subdirectory: "",
        requires,
        backend: "",
        backend_path,
        env,
        uv,
        python,
        files,
        seconds,
    };
    assert_eq!(call!(build).code, Some(2));

    let index = Files::from([("index", "http://gateway.invalid/simple/".to_owned())]);
    let resolve = Resolve { argv: vec![uv, "get"], files: &index, seconds, offline: false };
    let echo =
        |asked: gateway::Question| gateway::Reply { status: 200, body: asked.path, ..Default::default() };
    assert_eq!(builder.call_replying(&resolve, PATIENCE, echo).unwrap().stdout, "/simple/");
    for (name, is_found) in [("a", true), ("broken", false)] {
        let downloaded = call!(DownloadFile { uv, python, name, url: "file:///a.whl", files, seconds });
        assert_eq!(downloaded.download.is_some(), is_found);
    }

    for (key, is_installed) in [("whole", true), ("broken", false)] {
        assert!(call!(FindSealed { key }).is_none());
        let installed = call!(Install { key, uv, python, files, wheels: &[], inherited: &[], seconds });
        assert_eq!(installed.site_packages.is_some(), is_installed);
    }
    call!(Abandon { key: "broken" });
    call!(Detach { key: "whole" });
    let rocm_setup = &[Glue::default()];
    assert_eq!(call!(Seal { key: "whole", uv, protect: false, rocm_setup }).rocm_setup, rocm_setup);
    assert_eq!(call!(FindSealed { key: "whole" }).unwrap().rocm_setup, rocm_setup);
    assert_eq!(called, OPERATIONS.iter().copied().collect());
}

#[test]
fn the_supervisor_reports_an_ending_with_what_the_probe_had_loaded() {
    let scripts = Scripts::start();
    let mut task = Task { gpu: true, ..scripts.task("exit 3") };
    let linker = scripts.path("rocm/llvm/bin/ld.lld");
    let script = "#!/bin/sh\necho AMD LLD 19.0.0";
    scripts.builder.put(&linker, script.len() as u64, &mut script.as_bytes()).unwrap();
    task.path.push(scripts.path("rocm/llvm/bin"));
    task.env.insert("ROCM_PATH".to_owned(), Some(scripts.path("rocm")));
    let ending = supervise::run(scripts.worker("supervise"), &task, &mut |_| Ok(())).unwrap();
    assert_eq!(ending.exit_code, Some(3));
    assert!(ending.runtime.lld.unwrap().path.ends_with("ld.lld"));

    let nowhere = Task { scratch: scripts.path("absent"), ..scripts.task("true") };
    let error = supervise::run(scripts.worker("supervise"), &nowhere, &mut |_| Ok(())).unwrap_err();
    assert!(error.to_string().contains("FileNotFoundError"), "{error:#}");
}

/// Only a GPU or a HIP runtime makes the observer write these.
#[test]
fn the_observer_describes_a_library_and_a_queue_as_they_are_read() {
    let scripts = Scripts::start();
    let folder = format!("{}/worker", tools::folder(&scripts.runtime.system().cache));
    let script = format!(
        "import json, sys; sys.path.insert(0, {folder:?}); import observe
print(json.dumps([observe.library_facts('/a', None), observe.queue_facts(7, None)]))"
    );
    let line = duct::cmd!("python3", "-I", "-c", script).read().unwrap();
    let (library, queue): (Library, QueueOwner) = decode(line.as_bytes()).unwrap();
    assert_eq!((&*library.path, queue.gpu_id), ("/a", 7));
}

#[test]
fn the_shell_carries_each_kind_of_frame() {
    let scripts = Scripts::start();
    let run = |script: &str, window, inputs: &[Input]| {
        let mut shell = scripts.worker("cell_shell");
        shell.send_line(&Open { task: &scripts.task(script), probe: "exit 4", window }).unwrap();
        shell.input.write_all(&inputs.iter().flat_map(Input::frame).collect::<Vec<_>>()).unwrap();
        let (mut pending, mut stdout, mut stderr) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            match Output::take(&mut pending).unwrap() {
                Some(Output::Stdout(bytes)) => stdout.extend(bytes),
                Some(Output::Stderr(bytes)) => stderr.extend(bytes),
                Some(Output::Exit(status)) => return (String::from_utf8(stdout).unwrap(), stderr, status),
                None => match shell.output.next(Some(Instant::now() + PATIENCE)).unwrap().unwrap() {
                    Chunk::Stdout(bytes) => pending.extend(bytes),
                    Chunk::Stderr(bytes) => panic!("{}", String::from_utf8_lossy(&bytes)),
                },
            }
        }
    };
    let piped = run("cat; printf e >&2; exit 4", None, &[Input::Bytes(b"o"), Input::End]);
    assert_eq!(piped, ("o".to_owned(), b"e".to_vec(), 4));
    let (shown, ..) =
        run("read line; stty size", Some((1, 1)), &[Input::Resize((30, 90)), Input::Bytes(b"\n")]);
    assert!(shown.contains("30 90"), "{shown}");
}

#[test]
fn a_folder_is_streamed_under_the_name_that_was_asked_for() {
    let scripts = Scripts::start();
    scripts.builder.put(&scripts.path("lib/a.so"), 1, &mut &b"x"[..]).unwrap();
    let mut process = scripts.worker("stream_folder");
    process
        .send_line(&stream_folder::StreamFolder { folder: &scripts.path("lib"), shown_as: "shown" })
        .unwrap();
    let mut archive = tar::Archive::new(process.output.stdout());
    assert_eq!(*archive.entries().unwrap().next().unwrap().unwrap().path_bytes(), *b"shown/a.so");
}

#[test]
fn the_keeper_grants_a_gpu_once_until_it_is_released() {
    let scripts = Scripts::start();
    let mut process = scripts.inline(keeper::SCRIPT);
    let start = keeper::Start {
        patterns: &["/absent"],
        parents: vec![scripts.path("")],
        folder: "leases".into(),
        silence: 120,
    };
    assert!(process.ask(&start, PATIENCE).unwrap().unwrap().files.is_empty());
    let acquire = |lease| keeper::Acquire { lease, minors: &[128], slots: 1 };
    assert!(process.ask(&acquire("a"), PATIENCE).unwrap().unwrap());
    process.send_line(&keeper::Notice::Heartbeat).unwrap();
    assert!(!process.ask(&acquire("b"), PATIENCE).unwrap().unwrap());
    process.send_line(&keeper::Notice::Release { lease: "a" }).unwrap();
    assert!(process.ask(&acquire("b"), PATIENCE).unwrap().unwrap());
}

#[test]
fn freeing_a_cache_names_what_goes() {
    let scripts = Scripts::start();
    std::fs::create_dir(scripts.path("images")).unwrap();
    std::fs::write(scripts.path("images/old"), "").unwrap();
    for (cache, expected) in [(scripts.path(""), &["old"][..]), (scripts.path("unused"), &[])] {
        let mut process = scripts.inline(free_cache::SCRIPT);
        let start = free_cache::Start { cache: &cache, max_bytes: 0, dry_run: true, current_tools: &[] };
        let images = process.ask(&start, PATIENCE).unwrap().unwrap();
        let sizes = free_cache::ImageSizes(images.into_iter().map(|name| (name, 9)).collect());
        let removed = process.ask(&sizes, PATIENCE).unwrap().unwrap().removed;
        let images = removed.iter().filter(|item| item.kind == "image");
        assert_eq!(images.map(|item| &*item.name).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn python_refuses_a_missing_or_unknown_key() {
    let scripts = Scripts::start();
    let complaint = |mut process: Process, message: Value| {
        process.send_line(&message).unwrap();
        std::io::read_to_string(process.output.stdout()).unwrap_err().to_string()
    };
    let task = serde_json::to_value(scripts.task("true")).unwrap();
    let (mut lacking, mut added) = (task.clone(), task);
    lacking.as_object_mut().unwrap().remove("venv");
    added["colour"] = true.into();
    assert!(
        complaint(scripts.worker("supervise"), json!({"task": lacking, "end_mark": ""})).contains("'venv'")
    );
    assert!(
        complaint(scripts.worker("supervise"), json!({"task": added, "end_mark": ""})).contains("'colour'")
    );
}

#[test]
fn rust_refuses_a_missing_or_unknown_key_at_any_depth() {
    let problem = |ended: Value| {
        let decoded = decode_value::<Installed>(&json!({"ended": ended, "site_packages": null}));
        decoded.err().map(|error| error.root_cause().to_string())
    };
    assert_eq!(problem(json!({"code": null, "stdout": "", "stderr": ""})), None);
    assert_eq!(problem(json!({"stdout": "", "stderr": ""})).unwrap(), "missing field `code`");
    assert_eq!(
        problem(json!({"code": 0, "stdout": "", "stderr": "", "more": 1})).unwrap(),
        "unknown field `more`"
    );
    assert!(decode::<Glue>(b"{}").is_err() && decode::<bool>(b"{").is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_frame_is_taken_whole_or_left_alone(bytes in prop::collection::vec(prop::sample::select(&b"\0\0\0\0\x01oex"[..]), 0..12)) {
        let mut pending = bytes.clone();
        let taken = match Output::take(&mut pending) {
            Ok(Some(Output::Stdout(data) | Output::Stderr(data))) => 5 + data.len(),
            Ok(Some(Output::Exit(_))) => 6,
            Ok(None) | Err(_) => 0,
        };
        prop_assert_eq!(pending, &bytes[taken..]);
    }
}

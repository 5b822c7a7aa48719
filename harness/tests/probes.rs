//! Probes that misbehave get the right verdict on both engines, and leave nothing behind.

use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::docker::containers_of;
use crate::support::{ENGINES, Project, Ran, is_running, wait_until};

/// A number of seconds to sleep that no other test's process has in its command line.
fn unique_sleep(project: &Project) -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("900.{}", RandomState::new().hash_one(project.path("")) % 1_000_000_000)
}

fn start(project: &Project, engine: &str, flags: &str) -> Child {
    project.run_command(engine, flags).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

#[test]
fn every_way_to_end_gets_its_verdict() {
    for engine in ENGINES {
        let project = Project::new();
        let nap = unique_sleep(&project);
        project.write("hang.py", format!("import subprocess\nsubprocess.Popen(['sleep', '{nap}'], start_new_session=True)\nprint('waiting')\nsubprocess.run(['sleep', '{nap}'])"));
        project.write("flood.py", "import sys\nprint('first')\nfor _ in range(2000): sys.stdout.write(('x' * 99 + '\\n') * 1000)\nraise ValueError('last')");
        project.write("m.toml", format!(r#"
            [probes.e125]
            command = ["sh", "-c", "exit 125"]
            [probes.e134]
            command = ["sh", "-c", "exit 134"]
            [probes.abort]
            command = ["python3", "-c", "import os; print('[gfxmatrix] stage launch', flush=True); os.abort()"]
            [probes.hang]
            script = "hang.py"
            timeout = "6s"
            [probes.daemon]
            command = ["sh", "-c", "setsid sleep {nap} &"]
            [probes.flood]
            script = "flood.py"
            [probes.bytes]
            command = ["sh", "-c", "printf 'RuntimeError: \\377\\376\\000 bad\\n'; exit 1"]
            [probes.html]
            command = ["sh", "-c", "echo 'RuntimeError: </script><img src=x onerror=alert(1)>'; exit 1"]
            [probes.absent]
            command = ["no-such-program"]
        "#));
        let mut harness = start(&project, engine, "");
        assert_eq!(harness.wait().unwrap().code(), Some(1), "{engine}");
        let results = project.results();
        assert_eq!(
            results.verdicts(),
            ["fail", "fail", "crash", "timeout", "pass", "fail", "fail", "fail", "fail"],
            "{engine}"
        );
        let cell = |probe: &str| results.cell(&format!("probe={probe}"));
        assert_eq!(
            (&cell("e125")["exit_code"], &cell("e134")["signal"]),
            (&125.into(), &serde_json::Value::Null)
        );
        assert_eq!(
            (&cell("abort")["signal"], &cell("abort")["stage"]),
            (&"SIGABRT".into(), &"launch".into())
        );
        assert!(project.log(cell("hang")).contains("waiting"));
        let flood = project.log(cell("flood"));
        assert!(flood.starts_with("first\n") && flood.len() < 2 << 20 && flood.contains("left out"));
        assert_eq!(cell("flood")["error"], "ValueError: last");
        assert!(cell("bytes")["error"].as_str().unwrap().contains('\u{fffd}'));
        assert!(cell("absent")["error"].as_str().unwrap().contains("cannot start no-such-program"));
        let page = project.read("out/index.html");
        assert!(page.contains("&lt;img src=x") && !page.contains("<img src=x"));
        assert!(!is_running(&nap), "{engine}");
        assert_eq!(containers_of(harness.id()), [""; 0]);
    }
}

#[test]
fn a_stop_signal_ends_the_whole_tree_and_keeps_what_had_finished() {
    for (engine, signal) in
        [("local", Signal::INT), ("local", Signal::TERM), ("docker", Signal::INT), ("docker", Signal::TERM)]
    {
        let project = Project::new();
        let nap = unique_sleep(&project);
        let slow = format!(
            "[probes.slow]\ncommand = ['sh', '-c', 'setsid sleep {nap} & trap \"\" TERM INT; sleep {nap}']"
        );
        project.write("m.toml", format!("[probes.quick]\ncommand = ['true']\n{slow}"));
        let log = std::fs::File::create(project.path("stderr")).unwrap();
        let mut harness =
            project.run_command(engine, "--jobs 2").stdout(Stdio::null()).stderr(log).spawn().unwrap();
        wait_until("one cell done and one running", || {
            project.read("stderr").contains("] pass") && is_running(&format!("sleep\0{nap}"))
        });
        kill_process(Pid::from_child(&harness), signal).unwrap();
        assert_eq!(harness.wait().unwrap().code(), Some(130), "{engine}: {}", project.read("stderr"));
        assert_eq!(project.results().verdicts(), ["pass", "skipped"]);
        assert!(!is_running(&nap), "{engine}");
        assert_eq!(containers_of(harness.id()), [""; 0]);

        project.write("m.toml", "[probes.quick]\ncommand = ['true']\n[probes.slow]\ncommand = ['true']");
        project.run_matrix(engine, "--resume").exits(0).says("1 of 2 cells are done");
        assert_eq!(project.results().verdicts(), ["pass", "pass"]);
    }
}

#[test]
fn a_killed_harness_leaves_no_probe_running_and_the_next_start_sweeps_up() {
    for engine in ENGINES {
        let project = Project::new();
        let nap = unique_sleep(&project);
        project.write(
            "m.toml",
            format!("[probes.slow]\ncommand = ['sh', '-c', 'setsid sleep {nap} & sleep {nap}']"),
        );
        let mut harness = start(&project, engine, "");
        wait_until("the probe", || is_running(&format!("sleep\0{nap}")));
        harness.kill().unwrap();
        harness.wait().unwrap();
        wait_until("the probe end", || !is_running(&nap));
        project.write("m.toml", "[probes.quick]\ncommand = ['true']").run_matrix(engine, "").exits(0);
        wait_until("its containers gone", || containers_of(harness.id()).is_empty());
    }
}

#[test]
fn a_probe_gets_its_cells_variables_a_fresh_home_and_nothing_of_the_hosts() {
    let script = "import json, os\nhome = os.listdir(os.environ['HOME'])\nopen(os.environ['HOME'] + '/mark', 'w')\nprint(json.dumps([home, dict(os.environ)]))";
    for engine in ENGINES {
        let project = Project::new();
        project.write("p.py", script).write(
            "m.toml",
            "[axes.env]\nX = ['unset', '', '$(id) `id` \"; {{ 7*7 }}']\n[probes.p]\nscript = 'p.py'",
        );
        Ran::of(
            project
                .run_command(engine, "--jobs 1")
                .env("X", "host")
                .env("MY_TOKEN", "host-secret")
                .env("NO_PROXY", "host-proxy"),
        )
        .exits(0);
        let results = project.results();
        let seen: Vec<serde_json::Value> =
            results.cells().iter().map(|cell| serde_json::from_str(&project.log(cell)).unwrap()).collect();
        let values: Vec<_> = seen.iter().map(|seen| seen[1]["X"].as_str()).collect();
        assert_eq!(values, [None, Some(""), Some("$(id) `id` \"; {{ 7*7 }}")]);
        // It holds only the hook that prints Python's stack when the time runs out.
        let fresh_home = serde_json::json!([".local"]);
        assert!(
            seen.iter().all(|seen| seen[0] == fresh_home && !seen.to_string().contains("host-")),
            "{seen:?}"
        );
    }
}

#[test]
fn only_the_foreseen_failure_is_expected_and_a_rerun_command_runs_its_cell() {
    let project = Project::new();
    let matrix = |error: &str| {
        format!(
            "[axes.env]\nA = ['1', \"it's 2\"]\nB = ['1', '2']\n[probes.p]\ncommand = ['sh', '-c', '[ \"$A\" = 1 ] || {{ echo \"OSError: broken\"; exit 1; }}']\n\
                 [[expect]]\nwhen = {{ A = \"it's 2\" }}\nerror = '{error}'\nreason = 'known'"
        )
    };
    project.write("m.toml", matrix("other")).run_matrix("local", "").exits(1);
    project.write("m.toml", matrix("broken")).run_matrix("local", "").exits(0);
    let results = project.results();
    assert_eq!(results.0["schema"], 1);
    assert_eq!(results.0["causes"][0]["when"], serde_json::json!({"A": ["it's 2"]}));
    let cell = &results.cells()[3];
    assert_eq!((&cell["verdict"], &cell["expected"]), (&"fail".into(), &"known".into()));
    let again = project
        .run(&format!("{} --json", cell["rerun"].as_str().unwrap().strip_prefix("gfxmatrix ").unwrap()))
        .exits(0)
        .json();
    assert_eq!((again["cells"].as_array().unwrap().len(), &again["cells"][0]["id"]), (1, &cell["id"]));
}

#[test]
fn in_a_container_a_probe_can_harm_only_itself() {
    let project = Project::new();
    crate::support::wheels::Wheel::new("gm-victim", "1.0").write(&project.path("wheels"));
    project.write("memory.py", "hoard = []\nwhile True: hoard.append(bytearray(b'x') * (20 << 20))");
    project.write(
        "forks.py",
        "import os, time\nwhile True:\n    try: os.fork()\n    except OSError: time.sleep(0.5)",
    );
    project.write("write.py", "import gm_victim\nopen(gm_victim.__file__, 'a').write('VERSION = 0')");
    project.write("look.py", "import gm_victim, os, socket\nassert gm_victim.VERSION == '1.0'\n\
        assert [name for _, name in socket.if_nameindex() if name.startswith(('eth', 'en', 'docker'))] == []\n\
        assert os.listdir('/gfxmatrix/uv') == [] and not os.path.exists('/var/run/docker.sock')\nsocket.gethostbyname('localhost')");
    project.write(
        "m.toml",
        "[install]\nrequirements = ['gm-victim']\nfind-links = ['wheels']\nno-index = true\n\
        [probes.memory]\nscript = 'memory.py'\ncontainer = { memory = '200M' }\n\
        [probes.forks]\nscript = 'forks.py'\ntimeout = '3s'\ncontainer = { pids = 64 }\n\
        [probes.write]\nscript = 'write.py'\n[probes.look]\nscript = 'look.py'",
    );
    let mut harness = start(&project, "docker", "--jobs 1");
    assert_eq!(harness.wait().unwrap().code(), Some(1));
    let results = project.results();
    assert_eq!(results.verdicts(), ["crash", "timeout", "fail", "pass"], "{:#}", results.0["cells"]);
    assert_eq!(results.cell("probe=memory")["kind"], "out-of-memory");
    assert!(results.cell("probe=write")["error"].as_str().unwrap().contains("Read-only file system"));
    assert_eq!(containers_of(harness.id()), [""; 0]);
}

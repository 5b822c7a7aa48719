//! A container that is started early, or kept for another cell, is as good as a new one.

use std::collections::BTreeSet;
use std::process::Stdio;

use serde_json::Value;

use crate::support::docker::{BASE_IMAGE, containers_of, docker};
use crate::support::engines::OwnEngine;
use crate::support::gpu::host_with;
use crate::support::{Project, Ran, wait_until};

/// Says where it runs and all that it finds there, then runs its cell's `LEAVE`.
const LOOK_THEN_LEAVE: &str = r#"
import json, os, socket, sys
def read(path):
    return open(path).read() if os.path.isfile(path) else os.path.exists(path)
own = os.path.basename(os.path.dirname(os.environ['HOME']))
found = {
    'folders': [sorted(set(os.listdir(folder)) - {own}) for folder in (
        os.environ['HOME'], os.environ['TMPDIR'], '.', '/', '/tmp', '/var/tmp', '/dev', '/dev/shm', '/dev/mqueue',
        '/usr/share/doc', '/volume') if os.path.exists(folder)],
    'files': [read(path) for path in ('/etc/debian_version', '/usr/share/base-files/motd', '/etc/resolv.conf')],
    'modes': [os.stat(path).st_mode for path in ('/tmp', '/usr/bin/tac')],
    'ipc': [read('/proc/sysvipc/' + kind) for kind in ('shm', 'sem', 'msg')],
    'connections': read('/proc/net/tcp'),
    'processes': sum(name.isdigit() for name in os.listdir('/proc')),
    'variables': {name: value.replace(own, '') for name, value in os.environ.items() if name not in ('HOME', 'TMPDIR', 'HOSTNAME', 'LEAVE', 'N')},
    'inherited': [read('/proc/self/limits'), os.nice(0), os.umask(0o22), os.get_blocking(1), os.listdir('/proc/self/fd')],
}
print(json.dumps({'container': socket.gethostname(), 'found': found}), flush=True)
exec(os.environ['LEAVE'])
"#;

/// What is removed, or ends with its process.
const SCRUBBED: [&str; 4] = [
    "for folder in os.environ['HOME'], os.environ['TMPDIR'], '.': open(folder + '/left', 'w')",
    "os.makedirs('/tmp/a/b'); open('/tmp/a/b/left', 'w'); os.symlink('/usr/share', '/tmp/link'); open('/dev/shm/left', 'w')",
    "os.environ['LEFT'] = '1'; os.umask(0); os.nice(1); os.chdir('/')",
    "print('no line end', end='')",
];
const LASTING: [&str; 17] = [
    "open('/left', 'w')",
    "open('/var/tmp/left', 'w')",
    "open('/usr/share/base-files/motd', 'r+').write('X')",
    "open('/etc/debian_version', 'r+').write('X')",
    "open('/etc/resolv.conf', 'a').write('X')",
    "os.unlink('/usr/share/base-files/motd')",
    "os.chmod('/usr/bin/tac', 0o700)",
    "os.chmod('/tmp', 0o700)",
    "open('/dev/left', 'w')",
    "open('/dev/mqueue/left', 'w')",
    "open('/volume/left', 'w')",
    "import ctypes; assert ctypes.CDLL(None).shmget(7, 4096, 0o1600) >= 0",
    "server = socket.create_server(('127.0.0.1', 7000)); socket.create_connection(('127.0.0.1', 7000))",
    "os.set_blocking(1, False)",
    "import resource; resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (99, 99))",
    "sys.exit(1)",
    "os.abort()",
];

/// Runs a cell for each of `leaves`. Returns each one's `LEAVE`, container and findings, in order of start.
fn look(project: &Project, leaves: &[&str], more: &str, flags: &str) -> Vec<(String, String, Value)> {
    let value = |(at, leave)| format!("{{ label = '{at}', env = {{ LEAVE = {leave:?} }} }}");
    let values: Vec<String> = leaves.iter().enumerate().map(value).collect();
    let matrix = format!(
        "[axes]\nimage = [{{ dockerfile = 'image/Dockerfile' }}]\n[axes.custom]\nleave = [{}]\n[probes.p]\nscript = 'look.py'\n{more}",
        values.join(", ")
    );
    project.write("image/Dockerfile", format!("FROM {BASE_IMAGE}\nVOLUME /volume"));
    let ran = project
        .write("look.py", LOOK_THEN_LEAVE)
        .write("m.toml", matrix)
        .run_matrix("docker", &format!("--jobs 1 {flags}"));
    assert!(matches!(ran.code, Some(0 | 1)), "{ran:?}");
    let results = project.results();
    let mut cells: Vec<&Value> = results.cells().iter().collect();
    cells.sort_by_key(|cell| cell["started"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    let seen = |cell: &Value| {
        let log = project.log(cell);
        let (first, rest) = log.split_once('\n').unwrap();
        let said: Value = serde_json::from_str(first).unwrap_or_else(|_| panic!("{log}"));
        let leave = leaves[cell["axes"]["leave"].as_str().unwrap().parse::<usize>().unwrap()];
        let verdict = match leave {
            "sys.exit(1)" => "fail",
            "os.abort()" => "crash",
            _ => "pass",
        };
        assert_eq!(cell["verdict"], verdict, "{leave}: {log}");
        assert_eq!(rest, if leave.contains("no line end") { "no line end" } else { "" });
        (leave.to_owned(), said["container"].as_str().unwrap().to_owned(), said["found"].clone())
    };
    cells.into_iter().map(seen).collect()
}

fn nothing_carries_over(flags: &str) {
    let daemon = "import subprocess; subprocess.Popen(['sleep', '900'], start_new_session=True)";
    let thread = "import ctypes, threading, time\nif os.fork() == 0:\n threading.Thread(target=time.sleep, args=[900]).start(); ctypes.CDLL(None).pthread_exit(0)\ntime.sleep(0.3)";
    // Two containers are up at a time, so the cells at the end give each of the others a successor.
    let leaves = [&SCRUBBED[..], &[daemon, thread], &LASTING, &["pass"; 4]].concat();
    let cells = look(&Project::new(), &leaves, "", flags);
    for (at, (leave, container, found)) in cells.iter().enumerate() {
        assert_eq!(found, &cells[0].2, "before {leave}");
        let is_reused = cells[at + 1..].iter().any(|later| later.1 == *container);
        assert!(is_reused || !SCRUBBED.contains(&&**leave), "no cell followed {leave}");
        assert!(!is_reused || !LASTING.contains(&&**leave), "a cell followed {leave}");
    }
}

#[test]
fn no_file_process_or_variable_carries_over_to_a_containers_next_cell() {
    nothing_carries_over("");
}

#[test]
#[ignore = "starts an engine of its own, on the kernel's overlay file system"]
fn nothing_carries_over_on_overlay2() {
    let engine = OwnEngine::docker_with("--storage-driver overlay2");
    assert_eq!(engine.ask("info --format {{.Driver}}"), "overlay2");
    nothing_carries_over(&format!("--host {}", engine.address()));
}

#[test]
fn container_settings_and_other_environments_get_new_containers() {
    let project = Project::new();
    let count =
        |cells: Vec<(String, String, Value)>| BTreeSet::from_iter(cells.iter().map(|cell| &cell.1)).len();
    assert_eq!(count(look(&project, &["pass"; 3], "container = { memory = '1G' }", "")), 3);

    let setups = "[[axes.custom.setup]]\nlabel = 'a'\nsetup = ['true']\n[[axes.custom.setup]]\nlabel = 'b'";
    project.write(
        "m.toml",
        format!("{setups}\n[axes.env]\nN = [1, 2, 3]\n[probes.p]\ncommand = ['uname', '-n']"),
    );
    project.run_matrix("docker", "--jobs 1").exits(0);
    let results = project.results();
    let [a, b] = ["a", "b"].map(|setup| {
        let cells = results.cells().iter().filter(|cell| cell["axes"]["setup"] == setup);
        BTreeSet::from_iter(cells.map(|cell| project.log(cell)))
    });
    assert!(a.is_disjoint(&b), "{a:?} {b:?}");
}

#[test]
fn a_kill_for_memory_is_not_held_against_the_next_cell() {
    let project = Project::new();
    let hoard = "python3 -c 'hoard = [bytearray(b\\\"x\\\") * (20 << 20) for _ in range(50)]'; true";
    let probe = |at: usize| {
        let script = if at < 2 { hoard } else { "exit 1" };
        format!("[probes.p{at}]\ncommand = ['sh', '-c', \"{script}\"]\ncontainer = {{ memory = '100M' }}\n")
    };
    project.write("m.toml", (0..4).map(probe).collect::<String>()).run_matrix("docker", "--jobs 1").exits(1);
    let results = project.results();
    assert!(project.log(&results.cells()[0]).contains("Killed"));
    assert_eq!(results.verdicts(), ["pass", "pass", "fail", "fail"]);
    assert!(results.cells().iter().all(|cell| cell["kind"] != "out-of-memory"));
}

/// The running containers of a harness that have a GPU. The limit tells them from that of the GPU's check.
fn gpu_containers(harness: u32) -> BTreeSet<String> {
    let has_gpu = |id: &String| {
        let facts =
            docker(&format!("inspect --format '{{{{.State.Running}}}} {{{{.HostConfig.PidsLimit}}}} {{{{.HostConfig.Devices}}}}' {id}"))
                .stdout;
        facts.starts_with("true 777 ") && facts.contains("renderD")
    };
    containers_of(harness)
        .iter()
        .map(|line| line.split_once(' ').unwrap().1.to_owned())
        .filter(has_gpu)
        .collect()
}

#[test]
fn the_next_container_is_up_while_the_gpu_is_busy_and_runs_nothing_until_it_is_free() {
    let matrix = "[axes]\ngfx = ['gfx1100']\n[axes.env]\nN = [1, 2, 3]\n[probes.p]\nneeds-gpu = false\ncontainer = { pids = 777 }\n\
        command = ['sh', '-c', 'uname -n; touch /tmp/began; until [ -e /tmp/end ]; do sleep 0.05; done']";
    let project = host_with(&["gfx1100"], matrix);
    let mut harness =
        project.run_command("docker", "").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let pid = harness.id();
    let has_begun = |id: &String| docker(&format!("exec {id} test -e /tmp/began")).code == Some(0);
    let busy_and_spare = |ended: &[&String]| {
        let (mut busy, mut idle) = (Vec::new(), Vec::new());
        wait_until("a probe and a spare", || {
            (busy, idle) =
                gpu_containers(pid).into_iter().filter(|id| !ended.contains(&id)).partition(has_begun);
            assert!(busy.len() <= 1, "two probes are on one GPU");
            (busy.len(), idle.len()) == (1, 1)
        });
        (busy.remove(0), idle.remove(0))
    };
    let end = |id: &str| docker(&format!("exec {id} touch /tmp/end"));
    let (first, first_spare) = busy_and_spare(&[]);
    end(&first);
    let (second, second_spare) = busy_and_spare(&[&first]);
    assert_eq!(second, first_spare);

    // A spare that is gone by its turn costs no result.
    docker(&format!("rm --force {second_spare}")).exits(0);
    end(&second);
    wait_until("the last cell's end", || {
        gpu_containers(pid).iter().for_each(|id| _ = end(id));
        harness.try_wait().unwrap().is_some()
    });
    let results = project.results();
    assert_eq!(results.verdicts(), ["pass"; 3]);
    let names: Vec<String> = results.cells().iter().map(|cell| project.log(cell).trim().to_owned()).collect();
    assert_eq!(names[..2], [first, second]);
    assert_eq!(containers_of(pid), [""; 0]);
}

#[test]
fn a_spare_goes_only_to_a_cell_with_its_gpu_and_its_settings() {
    let matrix = "[axes]\ngfx = ['gfx1100', 'gfx1201']\n[axes.env]\nN = [1, 2, 3]\n\
        [[axes.custom.shm]]\nlabel = '64'\ncontainer = { shm-size = '64M' }\n\
        [[axes.custom.shm]]\nlabel = '96'\ncontainer = { shm-size = '96M' }\n\
        [probes.p]\nneeds-gpu = false\n\
        command = ['sh', '-c', 'echo $(uname -n) /dev/dri/* $(df -m --output=size /dev/shm | tail -1)']";
    let project = host_with(&["gfx1100", "gfx1100", "gfx1201"], matrix);
    Ran::of(&mut project.run_command("docker", "")).exits(0);
    let (results, mut names) = (project.results(), BTreeSet::new());
    for cell in results.cells() {
        let log = project.log(cell);
        let (name, seen) = log.trim().split_once(' ').unwrap();
        let (minor, shm) = (&cell["gpus"][0]["render_minor"], cell["axes"]["shm"].as_str().unwrap());
        assert_eq!(seen, format!("/dev/dri/renderD{minor} {shm}"));
        assert!(names.insert(name.to_owned()), "two GPU cells shared a container");
    }
    assert_eq!(names.len(), 12);
}

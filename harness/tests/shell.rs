use std::fs::File;
use std::process::{Command, Stdio};

use crate::support::docker::containers_of;
use crate::support::topology::write_sysroot;
use crate::support::wheels::Wheel;
use crate::support::{ENGINES, Project, Ran, is_running, repository, wait_until};

const MATRIX: &str = r#"
[axes]
gfx = ["gfx1100"]
[axes.packages]
shelled = ["latest"]
[axes.env]
WORD = ["it's"]
[install]
find-links = ["wheels"]
no-index = true
[probes.own]
script = "own.py"
"#;

/// The project and its cell's id. A newer release has come out since the run.
fn after_a_run(engine: &str) -> (Project, String) {
    let project = Project::new();
    write_sysroot(&project.path("sysroot"), &["gfx1030", "gfx1100"]);
    Wheel::new("shelled", "1.0").write(&project.path("wheels"));
    project.write("own.py", "import shelled\nprint('release', shelled.VERSION)\nraise SystemExit(5)");
    project.write("m.toml", MATRIX).run_matrix(engine, "").exits(1);
    Wheel::new("shelled", "2.0").write(&project.path("wheels"));
    let id = project.results().cell("")["id"].as_str().unwrap().to_owned();
    (project, id)
}

#[test]
fn piped_lines_run_in_the_locked_cell_and_leave_nothing() {
    for engine in ENGINES {
        let (project, id) = after_a_run(engine);
        let sleep = format!("9{}1", std::process::id());
        let gpu = if engine == "docker" { "ls /dev/dri" } else { "echo $ROCR_VISIBLE_DEVICES" };
        project.write(
            "lines",
            format!("echo \"$WORD\"; ls; {gpu}; echo aside >&2\nsetsid sleep {sleep} &\ncd /; probe\n"),
        );
        std::fs::create_dir(project.path("tmp")).unwrap();
        let mut command = project.command(&format!("shell {id}"));
        command.env("TMPDIR", project.path("tmp")).stdin(File::open(project.path("lines")).unwrap());
        let ran = Ran::of(&mut command).exits(5).says("aside").says("type `probe`");
        assert_eq!(
            ran.stdout,
            format!("it's\nown.py\n{}\nrelease 1.0\n", if engine == "docker" { "renderD129" } else { "1" })
        );
        assert!(!is_running(&format!("sleep\0{sleep}")));
        assert_eq!(project.path("tmp").read_dir().unwrap().count(), 0);

        project.write("bytes", (0..=255).cycle().take(3 << 20).collect::<Vec<u8>>());
        let mut cat = project.command(&format!("shell {id} -- cat"));
        let copied = cat.stdin(File::open(project.path("bytes")).unwrap()).output().unwrap().stdout;
        assert!(copied == std::fs::read(project.path("bytes")).unwrap());
        project.run(&format!("shell {id} -- sh -c 'kill -ABRT $$'")).exits(134);
        project.run(&format!("shell {id} -- no-such-program")).exits(127).says("no-such-program");
    }
}

#[test]
fn the_gpu_is_leased_until_the_shell_is_stopped() {
    let (project, id) = after_a_run("docker");
    let start = |script: &str, log: &str| {
        let mut command = project.command(&format!("shell {id} -- sh -c '{script} >&2; cat'"));
        command.stdin(Stdio::piped()).stderr(File::create(project.path(log)).unwrap()).spawn().unwrap()
    };
    let mut first = start("echo inside", "first");
    wait_until("the first shell", || project.read("first").contains("inside"));
    let mut second = start("echo inside", "second");
    wait_until("the second one wait", || project.read("second").contains("waiting for a gfx1100"));
    assert!(!project.read("second").contains("inside"));
    let _open = first.stdin.take();
    Ran::of(Command::new("sh").args(["-c", &format!("kill {}", first.id())])).exits(0);
    assert_eq!(first.wait().unwrap().code(), Some(130));
    assert_eq!(second.wait().unwrap().code(), Some(0));
    assert!(containers_of(first.id()).is_empty() && containers_of(second.id()).is_empty());

    std::fs::remove_dir_all(project.path("sysroot")).unwrap();
    project.run(&format!("shell {id}")).exits(3).says("--simulate gfx1100");
    project.run(&format!("shell {id} --simulate gfx1100 -- probe")).exits(5);
}

/// A tmux server of the test's own.
struct Tmux<'a>(&'a Project);

impl Tmux<'_> {
    fn run(&self, arguments: &[&str]) -> Ran {
        let mut command = self.0.program("tmux");
        Ran::of(command.args(["-f", "/dev/null", "-S", "tmux.socket"]).args(arguments))
    }

    fn type_and_see(&self, line: &str, text: &str) {
        self.run(&["send-keys", line, "Enter"]).exits(0);
        wait_until(text, || self.run(&["capture-pane", "-p", "-J"]).stdout.contains(text));
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
    }
}

#[test]
fn a_terminal_has_its_size_and_ctrl_c_and_is_restored() {
    Ran::of(Command::new(repository().join("scripts/apt-ensure")).arg("tmux")).exits(0);
    for engine in ENGINES {
        let (project, id) = after_a_run(engine);
        let tmux = Tmux(&project);
        tmux.run(&["new-session", "-d", "-x", "120", "-y", "50", "sh"]).exits(0);
        let binary = env!("CARGO_BIN_EXE_gfxmatrix");
        let line =
            format!("a=$(stty -g); '{binary}' shell {id}; s=$?; [ $a = $(stty -g) ] && echo restored $s");
        tmux.type_and_see(&line, &format!("({id}) work"));
        tmux.type_and_see("probe", "release 1.0");
        tmux.run(&["resize-window", "-x", "100", "-y", "40"]).exits(0);
        tmux.type_and_see(
            "until [ \"$(stty size)\" = '40 100' ]; do sleep 0.1; done; echo size $((1+1))",
            "size 2",
        );
        tmux.type_and_see("sh -c 'echo asleep $((2+2)); exec sleep 999'", "asleep 4");
        tmux.run(&["send-keys", "C-c"]).exits(0);
        tmux.type_and_see("echo status $?", "status 130");
        tmux.type_and_see("exit 9", "restored 9");
    }
}

//! Exported folders, built and run with plain `docker`.

use std::process::Command;

use serde_json::Value;

use crate::support::docker::{BASE_IMAGE, docker};
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

/// An export in the project's `repro`, whose images go with it.
struct Export<'a> {
    project: &'a Project,
    tag: String,
}

impl<'a> Export<'a> {
    fn of(project: &'a Project, cell: &Value) -> Export<'a> {
        let id = cell["id"].as_str().unwrap();
        project.run(&format!("repro {} --out repro", &id[..6])).exits(0);
        Ran::of(Command::new("shellcheck").args(["run.sh", "probe.sh"]).current_dir(project.path("repro")))
            .exits(0);
        Export { project, tag: format!("repro-{id}") }
    }

    fn sh(&self, script: &str) -> Ran {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.project.path("repro")).env("DOCKER_BUILDKIT", "0");
        Ran::of(command.env("API_TOKEN", "given-at-run-time"))
    }
}

impl Drop for Export<'_> {
    fn drop(&mut self) {
        docker(&format!("rmi {0} {0}-base", self.tag));
    }
}

fn project() -> Project {
    Ran::of(Command::new(crate::support::repository().join("scripts/apt-ensure")).arg("shellcheck")).exits(0);
    Project::new()
}

#[test]
#[ignore = "heavy: builds an image"]
fn a_real_crash_from_the_local_engine_comes_back_under_docker() {
    let project = project();
    crate::support::docker::ensure_base_image();
    let matrix = "[axes.packages]\nquadrants = ['1.3.0']\n[axes.env]\nQD_ARCH = ['cpu']\n[probes.exported]\nbuiltin = 'quadrants'";
    project.write("m.toml", matrix).run_matrix("local", "").exits(1);
    let cell = project.results().cell("").clone();
    assert_eq!(cell["signal"], "SIGABRT");
    let export = Export::of(&project, &cell);
    let locked = project.read("repro/requirements.txt");
    assert!(locked.lines().all(|line| line.starts_with('#') || line.contains("--hash=sha256:")), "{locked}");

    let ran = export.sh("./run.sh").exits(134);
    project.write("seen.log", ran.stdout + &ran.stderr[ran.stderr.rfind("Successfully tagged").unwrap()..]);
    let explained = project.run("explain seen.log --json").json();
    assert_eq!(explained["kind"], cell["kind"]);
    assert!(project.read("seen.log").contains("Unknown architecture name"));
    assert_eq!(project.read("repro/host-ca-certificates.crt"), "");
}

const HOSTILE: &str = "it's $(touch /tmp/ran) `id` \"$HOME\" \\\nRUN false";
const SHOW: &str = r#"
import json, os, sys, deskapp, desklib, of_image
names = ["HOSTILE", "OF_IMAGE", "GROWN", "EMPTY"]
print("seen", json.dumps([desklib.VERSION, desklib.NOTE, os.getuid(), sys.argv[1:], open("data file's.txt").read(),
    [os.environ.get(name) for name in names], os.path.isdir(os.environ["SITE"] + "/desklib"), os.listdir("/sys/class/net")]))
print("token", os.environ["API_TOKEN"])
sys.exit(7)
"#;

#[test]
fn an_off_pin_cell_keeps_its_image_set_up_variables_and_user() {
    let project = project();
    Wheel::new("deskapp", "1.0").requires("desklib==1.0").write(&project.path("wheels"));
    for version in ["1.0", "2.0"] {
        Wheel::new("desklib", version).write(&project.path("wheels"));
    }
    let dockerfile = format!(
        "FROM {BASE_IMAGE}\nARG WORD\nENV OF_IMAGE=1 GROWN=$WORD\nCOPY site /usr/lib/python3/dist-packages\nUSER 1234\n"
    );
    let step = format!(
        "echo 'NOTE = \"set up\"' >> {{{{ site_packages }}}}/desklib/__init__.py\ntest -n {}",
        shlex::try_quote(HOSTILE).unwrap()
    );
    let matrix = format!(
        r#"
        [axes]
        image = [{{ label = "own", dockerfile = "image/Dockerfile", build-args = {{ WORD = "it's" }} }}]
        [axes.packages]
        deskapp = ["1.0"]
        desklib = ["2.0"]
        of-image = ["image"]
        [axes.env]
        HOSTILE = [{{ label = "hostile", value = {HOSTILE:?} }}]
        OF_IMAGE = ["unset"]
        EMPTY = [{{ label = "empty", value = "" }}]
        GROWN = ["a:{{{{ inherited }}}}:"]
        SITE = ["{{{{ site_packages }}}}"]
        API_TOKEN = ["opensesame"]
        [install]
        find-links = ["wheels"]
        no-index = true
        apt = ["hostname"]
        setup = [{step:?}]
        [probes.show]
        script = "show.py"
        files = ["data file's.txt"]
        args = [{HOSTILE:?}]
        "#
    );
    project.write("image/Dockerfile", dockerfile).write("image/site/of_image.py", "");
    project.write("image/site/of_image-1.0.dist-info/METADATA", "Name: of-image\nVersion: 1.0\n");
    project.write("show.py", SHOW).write("data file's.txt", "data").write("m.toml", matrix);
    project.run_matrix("docker", "").exits(1);
    let cell = project.results().cell("").clone();
    let seen = |text: &str| {
        text.lines().find(|line| line.starts_with("seen ")).unwrap_or_else(|| panic!("{text}")).to_owned()
    };
    let first = seen(&project.log(&cell));
    assert!(
        first.starts_with(r#"seen ["2.0", "set up", 1234, ["it's $(touch"#)
            && first.contains(r#"null, "a:it's", ""]"#),
        "{first}"
    );

    let export = Export::of(&project, &cell);
    assert!(project.read("repro/requirements.txt").contains("# Off-pin: deskapp requires desklib==1.0"));
    for private in ["opensesame", project.path("").to_str().unwrap()] {
        assert_eq!(project.files_holding(&["repro"], private), [] as [std::path::PathBuf; 0]);
    }
    std::fs::remove_dir_all(project.path("wheels")).unwrap();
    let ran = export.sh("./run.sh").exits(7);
    assert_eq!(seen(&ran.stdout), first);
    assert!(ran.stdout.contains("token given-at-run-time"));
    let readme = project.read("repro/README.md");
    assert_eq!(
        seen(
            &export.sh(readme.lines().find(|line| line.contains("    docker run")).unwrap()).exits(7).stdout
        ),
        first
    );
    export.sh("./run.sh test ! -e /tmp/ran").exits(0);
}

#[test]
fn a_cell_with_no_gpu_here_is_exported_for_someone_who_has_one() {
    let project = project();
    let matrix = "[axes]\ngfx = ['gfx90a']\n[container]\nshm-size = '1GiB'\n[probes.hip]\nbuiltin = 'hip'";
    project.write("m.toml", matrix).run_matrix("docker", "").exits(3);
    let cell = project.results().cell("").clone();
    let export = Export::of(&project, &cell);
    let script = project.read("repro/run.sh");
    for part in ["--init", "--device /dev/kfd", "--group-add", "v == 90010", "--shm-size 1073741824"] {
        assert!(script.contains(part), "{part} in {script}");
    }
    // With no package to install, the plain command needs neither a network nor a certificate.
    export.sh(&format!("docker build --network none --tag {} .", export.tag)).exits(0);
    let ran = docker(&format!("run --rm --init {}", export.tag)).exits(1);
    assert!((ran.stdout + &ran.stderr).contains("libamdhip64"));

    let again = format!("repro {} --out", cell["id"].as_str().unwrap());
    project.run(&format!("{again} repro")).exits(2).says("--force");
    project.run(&format!("{again} repro --force")).exits(0);
    project.run(&format!("{again} out --force")).exits(2).says("is not empty");
    project.run("repro nonsense").exits(2).says("no cell `nonsense`");
}

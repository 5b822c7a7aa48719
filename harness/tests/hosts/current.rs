//! The engines that users install today, which `scripts/current-engines` unpacks.

use std::os::unix::fs::PermissionsExt;

use base64::prelude::*;
use serde_json::json;

use super::*;
use crate::support::Ran;
use crate::support::docker::{BASE_IMAGE, docker};
use crate::support::engines::{Registry, current_engines, sh};

const RENDER_GROUP: u32 = 991;

/// An engine, its registry, and a project whose `docker` command is the current one, with buildx.
struct Lab {
    project: Project,
    registry: Registry,
    engine: OwnEngine,
}

impl Lab {
    fn new(engine: OwnEngine) -> Lab {
        let (project, registry) = (with_wheels(), Registry::beside(&engine, PASSWORD));
        let login =
            json!({"auths": {&registry.address: {"auth": BASE64_STANDARD.encode(format!("me:{PASSWORD}"))}}});
        project.write("docker/config.json", login.to_string());
        project.write("bin/docker", format!("#!/bin/sh\nexec {} docker \"$@\"\n", current_engines()));
        // A rootless engine must be able to reach the made-up devices.
        sh(&project.path(""), "chmod 755 . bin/docker");
        Lab { project, registry, engine }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.project.command(arguments);
        command.env("DOCKER_HOST", self.engine.address()).env("DOCKER_CONFIG", self.project.path("docker"));
        command.env(
            "PATH",
            format!("{}:{}", self.project.path("bin").display(), std::env::var("PATH").unwrap()),
        );
        command
    }

    fn run(&self, flags: &str) -> Ran {
        Ran::of(&mut self.command(&format!("run m.toml --out out {flags}")))
    }

    fn docker(&self, arguments: &str) -> String {
        self.engine.ask(&format!("--config {} {arguments}", self.project.path("docker").display()))
    }

    /// Points `tag` at a new image in which `EDITION` has this value.
    fn make(&self, tag: &str, edition: &str) {
        let container = self.docker(&format!("create {BASE_IMAGE} true"));
        self.docker(&format!("commit --change 'ENV EDITION={edition}' {container} {tag}"));
        self.docker(&format!("rm {container}"));
    }

    fn ask_for(&self, image: &str) {
        write_matrix(&self.project, &format!("[axes]\nimage = [{image}]"), "echo $EDITION");
    }

    fn log(&self) -> String {
        self.project.log(self.project.results().cell("")).trim().to_owned()
    }

    fn image(&self) -> Value {
        let results = self.project.results();
        results.environment(results.cell(""))["image"].clone()
    }

    /// Runs a matrix with apt packages and a set-up step, finds the release that broke it, and replays its lock.
    fn does_the_main_job(&self) {
        // The engine has no network, so this stands for Debian's archive.
        self.project.write("image/apt-get", "#!/bin/sh\ntouch /installed\n");
        self.project.write("image/Dockerfile", format!("FROM {BASE_IMAGE}\nCOPY apt-get /usr/local/bin/\n"));
        sh(&self.project.path(""), "chmod 755 image/apt-get");
        self.project.write(
            "m.toml",
            r#"name = "main"
            [axes]
            image = [{ dockerfile = "image/Dockerfile" }]
            [axes.packages]
            gfxmatrix-toy = ["1", "2", "3", "4"]
            [install]
            find-links = ["wheels"]
            no-index = true
            apt = ["hello"]
            setup = ["touch {{ venv }}/set-up"]
            [probes.p]
            command = ["sh", "-ec", """test -e /installed -a -e {{ venv }}/set-up; test ! -w /gfxmatrix
              python -c 'import importlib.metadata as m, os; m.version("gfxmatrix-toy") < "3" or os.abort()'"""]
            "#,
        );
        self.run("").exits(1);
        let verdicts = self.project.results().verdicts().join(" ");
        assert_eq!(verdicts, "pass pass fail fail");
        let search =
            Ran::of(&mut self.command("bisect m.toml --good gfxmatrix-toy=1 --bad gfxmatrix-toy=4 --json"))
                .exits(0)
                .json();
        assert_eq!([&search["culprits"][0]["good"], &search["culprits"][0]["bad"]], ["2", "3"], "{search}");
        self.project.write("lock.json", self.project.read("out/lock.json"));
        self.run("--lock lock.json").exits(1);
        assert_eq!(self.project.results().verdicts().join(" "), verdicts);
        assert_eq!(self.docker("ps --all --quiet"), "");

        assert!(self.docker("images").contains("gfxmatrix-apt"));
        Ran::of(&mut self.command("gc --max-size 0")).exits(0);
        let left = self.docker("images");
        assert!(
            left.contains("gfxmatrix-base") && !left.contains("-apt") && !left.contains("-build"),
            "{left}"
        );
    }

    fn refreshes_only_what_a_registry_holds(&self) {
        let name = format!("{}/team/base:latest", self.registry.address);
        let publish = |edition| {
            self.make(&name, edition);
            self.docker(&format!("push {name}"));
            self.docker(&format!("rmi {name}"));
        };
        self.ask_for(&format!("'{name}'"));
        publish("first");
        self.run("").exits(0).says("pulling");
        let first = self.image();
        assert!(first["digest"].as_str().unwrap().contains("@sha256:"));
        self.project.write("first.json", self.project.read("out/lock.json"));

        publish("second");
        self.docker(&format!("pull {}", first["digest"]));
        self.docker(&format!("tag {} {name}", first["digest"]));
        // With no memory of the pull, as on another machine, the registry is asked.
        let mut forgetful = self.command("run m.toml --out out");
        Ran::of(forgetful.env("GFXMATRIX_CACHE", self.project.path("cache")))
            .exits(0)
            .says("has moved in its registry");
        assert_eq!(self.log(), "second");

        self.make(&name, "rebuilt");
        self.run("").exits(0).says("as it is on the engine");
        assert_eq!((self.log().as_str(), &self.image()["digest"]), ("rebuilt", &Value::Null));

        self.docker(&format!("rmi --force {}", first["id"]));
        self.run("--lock first.json").exits(0).says("pulling");
        assert_eq!(self.log(), "first");
        self.run("--pull never").exits(0);
        assert_eq!(self.log(), "rebuilt");
    }

    fn keeps_a_local_name_to_itself(&self) {
        self.make("gfxmatrix-mine:1", "mine");
        self.ask_for("'gfxmatrix-mine:1'");
        let said = self.run("").exits(0).says("as it is on the engine").stderr;
        assert!(!said.contains("refreshed"), "{said}");
        assert_eq!((self.log().as_str(), &self.image()["digest"]), ("mine", &Value::Null));
    }

    /// A lock and a store from the machine's own engine, which gives the same image another id or digest.
    fn knows_an_image_from_another_engine(&self) {
        self.ask_for(&format!("'{BASE_IMAGE}'"));
        self.project.run_matrix("docker", "--store both").exits(0);
        let there = self.image();
        self.project.write("lock.json", self.project.read("out/lock.json"));
        self.run("--lock lock.json").exits(0);
        self.run("--store both").exits(0);
        assert_eq!(self.image()["content"].as_str().unwrap(), there["content"]);
    }

    /// The base comes from the registry, so the build needs the login too.
    fn builds_a_heredoc(&self) {
        let base = format!("{}/team/private:1", self.registry.address);
        self.make(&base, "private");
        self.docker(&format!("push {base}"));
        self.docker(&format!("rmi {base}"));
        let dockerfile = |body| format!("FROM {base}\nARG A_TOKEN\nARG WORD\nRUN <<EOF\n{body}\nEOF\n");
        self.project.write("here/Dockerfile", dockerfile("echo $WORD ${#A_TOKEN} >/made"));
        let image = "{ dockerfile = 'here/Dockerfile', build-args = { WORD = 'made', A_TOKEN = 'sesame' } }";
        write_matrix(&self.project, &format!("[axes]\nimage = [{image}]"), "cat /made");
        self.run("").exits(0);
        assert_eq!((self.log().as_str(), &self.image()["digest"]), ("made 6", &Value::Null));
        let inputs = || self.project.results().cell("")["inputs"].as_str().unwrap().to_owned();
        let before = inputs();
        self.run("").exits(0);
        assert_eq!(inputs(), before);

        self.project.write("here/Dockerfile", dockerfile("echo no $WORD today; false"));
        self.run("").exits(1);
        assert_eq!(self.project.results().verdicts(), ["uninstallable"]);
        assert!(self.project.results().cell("")["error"].as_str().unwrap().contains("no made today"));
    }
}

#[test]
#[ignore = "heavy: unpacks Debian unstable's engines, about 700 MB"]
fn docker_with_the_containerd_store() {
    let lab = Lab::new(OwnEngine::current_docker("--feature containerd-snapshotter=true"));
    lab.does_the_main_job();
    lab.refreshes_only_what_a_registry_holds();
    lab.keeps_a_local_name_to_itself();
    lab.knows_an_image_from_another_engine();
    let id_there = docker(&format!("inspect --format {{{{.Id}}}} {BASE_IMAGE}")).exits(0).stdout;
    assert!(lab.image()["id"] != id_there.trim() || docker("info").stdout.contains("containerd.snapshotter"));
    lab.builds_a_heredoc();
    Ran::of(lab.command("run m.toml --out out").env("DOCKER_BUILDKIT", "0"))
        .exits(3)
        .says("line 4 starts a heredoc");
    let engine_log = std::fs::read_to_string(lab.engine.dir.path().join("log")).unwrap();
    assert!(!engine_log.contains("registry-1.docker.io"), "{engine_log}");
}

#[test]
#[ignore = "heavy: unpacks Debian unstable's engines, about 700 MB"]
fn docker_with_remapped_users() {
    let lab =
        Lab::new(OwnEngine::current_docker("--userns-remap tester --feature containerd-snapshotter=false"));
    lab.does_the_main_job();
    write_sysroot(&lab.project.path("sysroot"), &["gfx1100"]);
    write_matrix(
        &lab.project,
        "[axes]\ngfx = ['cpu', 'gfx1100']",
        "read _ outside _ </proc/self/uid_map; echo $outside",
    );
    lab.run("").exits(0);
    let results = lab.project.results();
    let is_remapped = |cell| lab.project.log(results.cell(cell)) != "0\n";
    assert_eq!(["gfx=cpu", "gfx=gfx1100"].map(is_remapped), [true, false]);
}

#[test]
#[ignore = "heavy: unpacks Debian unstable's engines, about 700 MB"]
fn rootless_podman() {
    let lab = Lab::new(OwnEngine::rootless_podman(RENDER_GROUP));
    lab.does_the_main_job();
    lab.refreshes_only_what_a_registry_holds();
    lab.keeps_a_local_name_to_itself();
    lab.knows_an_image_from_another_engine();
    lab.builds_a_heredoc();
}

#[test]
#[ignore = "heavy: unpacks Debian unstable's engines, about 700 MB"]
fn a_rootless_cell_gets_every_node_and_a_filter_and_a_denial_is_an_error() {
    let lab = Lab::new(OwnEngine::rootless_podman(RENDER_GROUP));
    write_sysroot(&lab.project.path("sysroot"), &["gfx1201", "gfx1036"]);
    let give_to = |group| {
        for node in ["kfd", "dri/renderD128", "dri/renderD129"] {
            let node = lab.project.path(&format!("sysroot/dev/{node}"));
            std::os::unix::fs::chown(&node, None, Some(group)).unwrap();
            std::fs::set_permissions(node, PermissionsExt::from_mode(0o660)).unwrap();
        }
    };
    let script = "exec 3<>/dev/kfd; echo /dev/dri/* $ROCR_VISIBLE_DEVICES";
    write_matrix(&lab.project, "[axes]\ngfx = ['gfx1201', 'gfx1036']", script);
    give_to(RENDER_GROUP);
    lab.run("").exits(0);
    let results = lab.project.results();
    for (cell, number) in [("gfx=gfx1201", 0), ("gfx=gfx1036", 1)] {
        assert_eq!(
            lab.project.log(results.cell(cell)),
            format!("/dev/dri/renderD128 /dev/dri/renderD129 {number}\n")
        );
    }
    give_to(RENDER_GROUP + 1);
    lab.run("").exits(3).says("a cell may not open /dev/");
    assert_eq!(lab.project.results().verdicts(), ["error"; 2]);
}

#[test]
fn the_classic_builder_is_given_its_platform_and_no_heredoc() {
    let project = with_wheels();
    write_matrix(&project, "[axes]\nimage = [{ dockerfile = 'Dockerfile' }]", "cat /made");
    let run = |steps: &str| {
        project.write("Dockerfile", format!("FROM {BASE_IMAGE}\n{steps}\n"));
        Ran::of(project.run_command("docker", "").env("DOCKER_BUILDKIT", "0"))
    };
    run("RUN <<EOF\ntouch /made\nEOF").exits(3).says("line 2 starts a heredoc");
    assert_eq!(project.results().verdicts(), ["error"]);
    run("ARG TARGETOS\nRUN echo $TARGETOS >/made").exits(0);
    assert_eq!(project.log(project.results().cell("")), "linux\n");
}

//! Each way to reach an engine, and an engine's way to reach a registry.

use base64::prelude::*;

use super::*;
use crate::support::Ran;
use crate::support::engines::{Registry, ensure_packages, sh};

const MAKE_CERTIFICATES: &str = r#"
key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
mkdir tls stranger; cd tls
openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.pem
leaf="openssl req -x509 $key -subj /CN=leaf -addext basicConstraints=CA:FALSE"
$leaf -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.pem
$leaf -CA ca.pem -CAkey ca.key -addext extendedKeyUsage=clientAuth -keyout key.pem -out cert.pem
cp ca.pem ../stranger; $leaf -keyout ../stranger/key.pem -out ../stranger/cert.pem
"#;
const TLS: &str = "tcp://127.0.0.1:2376";

#[test]
fn a_mistyped_host_is_bad_input() {
    let project = Project::new();
    write_matrix(&project, "", "true");
    project.write("wheels/none", "");
    for (host, cause) in [("gpu1", "no Docker context"), ("tcp://gpu1", "port"), ("ssh://me:pw@gpu1", "key")]
    {
        Ran::of(
            project
                .command(&format!("run m.toml --out out --host {host}"))
                .env("DOCKER_CONFIG", project.path("docker")),
        )
        .exits(2)
        .says(cause);
    }
}

#[test]
#[ignore = "heavy: starts an engine and a registry"]
fn an_engine_is_reached_by_tls_context_or_ssh_and_logs_in_to_a_registry() {
    let project = with_wheels();
    ensure_packages("openssl");
    sh(&project.path(""), MAKE_CERTIFICATES);
    let tls = project.path("tls").display().to_string();
    let engine = OwnEngine::docker_with(&format!(
        "--host {TLS} --tlsverify --tlscacert {tls}/ca.pem --tlscert {tls}/server.pem --tlskey {tls}/server.key"
    ));
    write_matrix(&project, "", "true");
    by_tls_and_context(&project, &engine);
    by_ssh(&project, &engine);
    with_a_registry(&project, &engine);
}

fn run(project: &Project, flags: &str) -> Command {
    let mut command = project.command(&format!("run m.toml --out out {flags}"));
    command
        .env("DOCKER_CONFIG", project.path("docker"))
        .env_remove("DOCKER_HOST")
        .env_remove("DOCKER_CONTEXT");
    command
}

fn by_tls_and_context(project: &Project, engine: &OwnEngine) {
    let with_certificates = |folder: &str| {
        Ran::of(
            &mut engine
                .beside(run(project, &format!("--host {TLS}")).env("DOCKER_CERT_PATH", project.path(folder))),
        )
    };
    let ran = with_certificates("tls").exits(0);
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    assert_eq!(host_name(project, project.results().cell("")), "127.0.0.1:2376");
    with_certificates("stranger").exits(3).says("no Docker engine answers at tcp://127.0.0.1:2376");
    with_certificates("nowhere").exits(3).says("ca.pem");

    let context = format!("host={TLS},ca=tls/ca.pem,cert=tls/cert.pem,key=tls/key.pem");
    sh(&project.path(""), &format!("docker --config docker context create lab --docker {context}"));
    Ran::of(&mut engine.beside(&run(project, "--host lab"))).exits(0);
    assert_eq!(host_name(project, project.results().cell("")), "lab");
}

fn by_ssh(project: &Project, engine: &OwnEngine) {
    let sshd = Sshd::before(engine, "");
    let use_box = format!("docker context create box --docker host={FAR}; docker context use box");
    sh(&project.path(""), &format!("export DOCKER_CONFIG=docker; {use_box}"));
    write_matrix(project, "", "test -e /gfxmatrix/this-engine");
    std::fs::write(engine.in_cache("this-engine"), "").unwrap();
    Ran::of(run(project, "").env("PATH", sshd.path())).exits(0);
    let stranger = "--host ssh://no-such-user@gpu-box";
    Ran::of(run(project, stranger).env("PATH", sshd.path())).exits(3).says("Permission denied");

    let strict = Sshd::before(engine, "DisableForwarding yes");
    Ran::of(run(project, "").env("DOCKER_HOST", FAR).env("PATH", strict.path())).exits(0);
    wait_until("the end of ssh", || strict.clients().is_empty());
}

fn with_a_registry(project: &Project, engine: &OwnEngine) {
    let registry = Registry::beside(engine, PASSWORD);
    let (folder, image) = (project.path(""), format!("{}/team/base:latest", registry.address));
    let docker = format!("docker --config docker --host {}", engine.address());
    sh(
        &folder,
        &format!("echo '{PASSWORD}' | {docker} login --username me --password-stdin {}", registry.address),
    );
    let publish = |edition: u32, then: &str| {
        let commit = format!(
            "commit --change 'ENV EDITION={edition}' $({docker} create gfxmatrix-base:bookworm true)"
        );
        sh(
            &folder,
            &format!(
                "id=$({docker} {commit} {image}); {docker} push {image}; {docker} rmi --force $id; {then}"
            ),
        );
    };
    write_matrix(project, &format!("[axes]\nimage = ['{image}']"), "echo edition $EDITION");
    let attempt = |flags: &str| Ran::of(&mut run(project, &format!("--host {} {flags}", engine.address())));
    let edition = || project.log(project.results().cell(""));

    publish(1, "");
    let (saved, encoded) =
        (project.read("docker/config.json"), |password| BASE64_STANDARD.encode(format!("me:{password}")));
    project.write("docker/config.json", saved.replace(&encoded(PASSWORD), &encoded("wrong-horse")));
    let mut said = attempt("").exits(3).says("cannot be pulled").stderr;
    assert_eq!(project.results().verdicts(), ["error"]);
    project.write("docker/config.json", saved);
    said += &attempt("").exits(0).says("pulling").stderr;
    assert!(edition().contains("edition 1"));

    let first = engine.ask(&format!("inspect --format {{{{.Id}}}} {image}"));
    publish(2, &format!("{docker} tag {first} {image}"));
    attempt("--pull missing").exits(0);
    assert!(edition().contains("edition 1"));
    said += &attempt("").exits(0).says("has moved in its registry").stderr;
    assert!(edition().contains("edition 2"));

    drop(registry);
    said += &attempt("").exits(0).says("could not be refreshed").stderr;
    for secret in [PASSWORD, "wrong-horse", &encoded(PASSWORD), &encoded("wrong-horse")] {
        assert!(!said.contains(secret));
        assert_eq!(project.files_holding(&["out", ".gfxmatrix"], secret), [] as [PathBuf; 0]);
    }
}

#[test]
#[ignore = "heavy: loads the images into Podman"]
fn a_matrix_runs_on_podman() {
    let (project, engine) = (with_wheels(), OwnEngine::podman());
    write_sysroot(&project.path("root"), &["gfx1100"]);
    project.write(
        "m.toml",
        r#"name = "m"
        [axes]
        gfx = ["gfx1100"]
        [axes.packages]
        gfxmatrix-toy = ["1"]
        [[axes.custom.step]]
        label = "set-up"
        setup = ["touch {{ venv }}/set-up"]
        [install]
        find-links = ["wheels"]
        no-index = true
        apt = ["hello"]
        [probes.sound]
        needs-gpu = false
        command = ["sh", "-exc", """python -c 'import gfxmatrix_toy'; hello; test -e {{ venv }}/set-up
          test -c /dev/dri/renderD128; test -z "$(ls /gfxmatrix/uv)"; test ! -w /gfxmatrix"""]
        [probes.aborts]
        command = ["python", "-c", "import os; os.abort()"]
        [probes.waits]
        command = ["sh", "-c", "sleep 600 # waits"]
        "#,
    );
    let command = |probes: &str| {
        let mut command = run(&project, &format!("--host {} {probes}", engine.address()));
        command.env(
            "GFXMATRIX_HOST_SYSROOTS",
            format!("{}={}", engine.address(), project.path("root").display()),
        );
        command
    };
    Ran::of(&mut command("--only probe=sound --only probe=aborts")).exits(1);
    let results = project.results();
    let sound = results.cell("probe=sound");
    assert_eq!(sound["verdict"], "pass", "{}", project.log(sound));
    assert_eq!(results.cell("probe=aborts")["signal"], "SIGABRT");
    assert!(
        results.0["hosts"][sound["host"].as_str().unwrap()]["engine"]
            .as_str()
            .unwrap()
            .starts_with("podman ")
    );
    assert_eq!(engine.ask("ps --all --quiet"), "");

    let mut killed = start(&project, command("--only probe=waits"));
    wait_for(&project, &mut killed, "the probe", || engine.process_with("# waits").is_some());
    killed.signal(rustix::process::Signal::KILL);
    wait_until("the containers' end", || engine.ask("ps --quiet").is_empty());
}

//! An installed binary does the main job away from the checkout, for a user who is not root.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crate::support::docker::{BASE_IMAGE, ensure_base_image};
use crate::support::{Project, Ran, repository};

const NOBODY: u32 = 65534;

/// Builds with a copy of the dependencies that are already built, which saves minutes.
fn cargo(project: &Project, arguments: &str) {
    let target = project.path("target");
    if !target.exists() {
        let built = Path::new(env!("CARGO_BIN_EXE_gfxmatrix")).parent().unwrap();
        let copy = "mkdir -p \"$1\" && tar -c --exclude '*gfxmatrix-*' --exclude 'cli-*' .fingerprint build deps | tar -x -C \"$1\"";
        Ran::of(Command::new("sh").args(["-c", copy, "sh"]).arg(target.join("debug")).current_dir(built))
            .exits(0);
    }
    let mut command = Command::new(env!("CARGO"));
    command
        .args(shlex::split(arguments).unwrap())
        .env("CARGO_TARGET_DIR", target)
        .env("CARGO_INCREMENTAL", "0");
    Ran::of(command.current_dir(project.path(""))).exits(0);
}

fn runs_the_main_job_as_nobody(project: &Project, root: &str, engine: &str) {
    let home = project.path(&format!("{root}/home"));
    std::fs::create_dir(&home).unwrap();
    std::fs::set_permissions(&home, PermissionsExt::from_mode(0o777)).unwrap();
    std::fs::set_permissions(project.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let run = |arguments: &str| {
        let mut command = Command::new(project.path(&format!("{root}/bin/gfxmatrix")));
        command.args(arguments.split(' ')).current_dir(&home).env("HOME", &home).env("PATH", "/usr/bin:/bin");
        command
            .env_remove("XDG_CACHE_HOME")
            .env_remove("GFXMATRIX_CACHE")
            .env("GFXMATRIX_VOLUME", "gfxmatrix-test-cache");
        if rustix::process::geteuid().is_root() {
            let docker_group =
                std::os::unix::fs::MetadataExt::gid(&std::fs::metadata("/var/run/docker.sock").unwrap());
            command.uid(NOBODY).gid(docker_group);
        }
        Ran::of(&mut command).exits(0)
    };
    run("init");
    let results = run(&format!(
        "run matrix.toml --only quadrants=1.3.3 --engine {engine} --default-image {BASE_IMAGE} --json"
    ))
    .json();
    assert_eq!(crate::support::results::Results(results).verdicts(), ["pass", "pass"]);
    assert!(home.join("report/index.html").is_file());
}

#[test]
fn the_package_holds_every_file_that_the_source_embeds() {
    let list = ["package", "--list", "--locked", "--allow-dirty"];
    let listed = Ran::of(Command::new(env!("CARGO")).args(list).current_dir(repository())).exits(0).stdout;
    let embeds = regex::Regex::new(r#"include_(?:str|bytes)!\("([^"]+)"\)"#).unwrap();
    let mut checked = 0;
    for source in listed.lines().filter(|name| name.ends_with(".rs") && !name.contains("tests")) {
        let source = repository().join(source);
        for embedded in embeds.captures_iter(&std::fs::read_to_string(&source).unwrap()) {
            let file = source.with_file_name(&embedded[1]).canonicalize().unwrap();
            let name = file.strip_prefix(repository().canonicalize().unwrap()).unwrap();
            assert!(listed.lines().any(|line| Path::new(line) == name), "`include` lacks {}", name.display());
            checked += 1;
        }
    }
    assert!(checked > 10, "{listed}");
}

#[test]
#[ignore = "heavy: builds the crate twice"]
fn the_package_and_the_git_url_both_install() {
    ensure_base_image();
    let project = Project::new();
    let checkout = repository().display();
    let crate_name = concat!("gfxmatrix-", env!("CARGO_PKG_VERSION"));
    cargo(
        &project,
        &format!("package --manifest-path '{checkout}/Cargo.toml' --locked --no-verify --allow-dirty"),
    );
    Ran::of(
        Command::new("tar")
            .args(["-xf", &format!("target/package/{crate_name}.crate")])
            .current_dir(project.path("")),
    )
    .exits(0);
    cargo(&project, &format!("install --debug --locked --path {crate_name} --root from-package"));
    std::fs::remove_dir_all(project.path(crate_name)).unwrap();
    runs_the_main_job_as_nobody(&project, "from-package", "local");

    cargo(&project, &format!("install --debug --locked --git 'file://{checkout}' --root from-git"));
    runs_the_main_job_as_nobody(&project, "from-git", "docker");
}

#[test]
fn a_release_archive_holds_the_binary_of_its_tag() {
    let project = Project::new();
    let pack = |tag: &str| {
        let mut script = Command::new(repository().join("scripts/release-archive"));
        Ran::of(
            script
                .args([env!("CARGO_BIN_EXE_gfxmatrix"), tag, "linux"])
                .arg(project.path("dist"))
                .env("GZIP", "-1"),
        )
    };
    pack("v99.0.0").exits(2).says("the binary is");
    pack(concat!("v", env!("CARGO_PKG_VERSION"))).exits(0);
    let listed = Ran::of(
        Command::new("sh")
            .args(["-c", "sha256sum -c *.sha256 && tar -tf *.gz"])
            .current_dir(project.path("dist")),
    )
    .exits(0);
    for file in ["/gfxmatrix\n", "/LICENSE", "/completions/gfxmatrix.zsh", "/matrices/quickstart.toml"] {
        assert!(listed.stdout.contains(file), "{file}");
    }
}

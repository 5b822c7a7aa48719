//! Folders, globs of wheels and commits as the values of a package.

use serde_json::Value;

use crate::support::repository::Repository;
use crate::support::slurm::Cluster;
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

mod ci_wheels;

const LOOK: &str = "import importlib.util, shutil, mylib\nfrom mylib import built\n\
    print(f'[gfxmatrix] fact seen={built.FLAVOUR} {built.HELLO} {built.DESCRIBED}')\n\
    assert not importlib.util.find_spec('mylib.ignored') and not shutil.which('hello')\n";

fn matrix(value: &str, more: &str) -> String {
    format!(
        "[install]\nno-index = true\n[probes.p]\nscript = 'look.py'\n[axes.packages]\nmylib = {value}\n{more}"
    )
}

fn builds(ran: &Ran) -> usize {
    ran.stderr.lines().filter(|line| line.starts_with("building mylib")).count()
}

/// The matrix, its store and its report all lie in the folder that is built.
fn checkout<'a>(project: &'a Project, value: &str) -> Repository<'a> {
    let repository = Repository::new(project, ".");
    repository.write(".gitignore", "ignored.py\n").write("mylib/ignored.py", "").write("look.py", LOOK);
    repository.write("m.toml", &matrix(value, "[axes.env]\nN = ['1', '2']")).commit("first");
    repository
}

#[test]
fn a_folder_is_built_as_it_is_on_disk_once_for_each_content() {
    let project = Project::new();
    let value =
        "{ label = 'tree', path = '.', build-env = { FLAVOUR = 'for {{ gfx }}', A_TOKEN = 'opensesame' } }";
    let repository = checkout(&project, value);
    assert_eq!(builds(&project.run_matrix("local", "").exits(0)), 1);
    let cell = project.results().cell("N=1").clone();
    assert_eq!(
        (&cell["facts"]["seen"], &cell["versions"]["mylib"]),
        (&"for cpu False None".into(), &"1.0".into())
    );
    assert!(project.files_holding(&["out", ".gfxmatrix"], "opensesame").is_empty());

    repository.write("mylib/ignored.py", "edited");
    assert_eq!(builds(&project.run("lock m.toml --engine local").exits(0)), 0);
    assert_eq!(builds(&project.run_matrix("local", "--changed --lock lock.json").exits(0)), 0);
    assert_eq!(project.results().cell("N=1")["reused"], true);

    repository
        .write("mylib/__init__.py", "from . import new")
        .write("mylib/new.py", "raise ValueError('uncommitted')");
    project.run_matrix("local", "--lock lock.json").exits(2).says("a folder that it names");
    let ran = project.run_matrix("local", "--changed --bisect").exits(1);
    assert_eq!(builds(&ran), 1);
    assert_eq!(project.results().cell("N=2")["error"], "ValueError: uncommitted");
    assert_eq!(project.results().0["searches"][0]["culprits"][0]["axis"], "mylib");
    project.run(&format!("repro {} --out export", cell["id"].as_str().unwrap())).exits(0);
    assert!(project.path("export/wheels/mylib-1.0-py3-none-any.whl").exists());

    repository.write("broken", "");
    project.run_matrix("local", "").exits(1);
    let cell = project.results().cell("N=1").clone();
    assert_eq!([&cell["verdict"], &cell["stage"], &cell["kind"]], ["uninstallable", "build", "build-failed"]);
    assert!(project.log(&cell).contains("this does not compile"));
}

#[test]
fn another_machine_replays_a_lock_and_a_build_sees_its_tags() {
    let (project, other) = (Project::new(), Project::new());
    let repository = checkout(&project, "{ path = '.' }");
    repository.git("tag --annotate v1.0 --message v1.0");
    let head = repository.write("setup.cfg", "[setuptools_scm]").commit("second");
    project.run("lock m.toml --engine local").exits(0);
    repository.git(&format!("clone --quiet . {}", other.path("").display()));
    // Without the wheel, as in a cache that has never seen this project.
    let lock: Value = serde_json::from_str(&project.read("lock.json")).unwrap();
    let built = &lock["environments"].as_object().unwrap().values().next().unwrap()["packages"][0]["built"];
    let wheel =
        format!("{}/cache/uploads/{}.wheel", env!("CARGO_TARGET_TMPDIR"), built["key"].as_str().unwrap());
    std::fs::remove_dir_all(wheel).unwrap();
    other.write("lock.json", project.read("lock.json"));
    assert_eq!(builds(&other.run_matrix("local", "--lock lock.json").exits(0)), 1);
    assert_eq!(other.results().cell("N=1")["facts"]["seen"], format!("None False v1.0-1-g{}", &head[..7]));
}

#[test]
#[ignore = "heavy: makes an image with apt"]
fn in_an_image_only_the_build_has_its_apt_packages() {
    let project = Project::new();
    checkout(&project, "{ path = '.', build-apt = 'hello' }");
    assert_eq!(builds(&project.run_matrix("docker", "--only N=1").exits(0)), 1);
    assert_eq!(project.results().cell("N=1")["facts"]["seen"], "None True None");
}

#[test]
#[ignore = "heavy: starts a Slurm cluster"]
fn on_slurm_a_node_builds_the_folder() {
    let (cluster, project, site) = (Cluster::start(), Project::new(), Project::new());
    checkout(&project, "{ path = '.' }");
    site.write("site.toml", format!("spool = 'spool'\n{}", cluster.setup()));
    let flags = format!("--site {}", site.path("site.toml").display());
    assert_eq!(builds(&Ran::of(&mut cluster.aim(project.run_command("slurm", &flags))).exits(0)), 1);
    assert_eq!(project.results().verdicts(), ["pass", "pass"]);
}

#[test]
fn a_git_value_warns_that_it_leaves_out_what_is_uncommitted() {
    let project = Project::new();
    let repository = checkout(&project, "{ git = '.' }");
    repository.git("tag old");
    repository.write("notes.txt", "").commit("second");
    let warns = |value: &str| {
        project.write("other.toml", matrix(value, ""));
        project
            .run("plan other.toml")
            .exits(0)
            .stderr
            .contains("uncommitted changes in `.` (mylib/__init__.py)")
    };
    assert!(!warns("{ git = '.' }"));
    repository.write("mylib/__init__.py", "broken");
    assert!(warns("{ git = '.' }") && warns("{ git = '.', branch = 'main' }"));
    assert!(!warns("{ git = '.', tag = 'old' }") && !warns("{ path = '.' }"));
}

#[test]
fn a_glob_gives_each_python_its_own_wheel_of_the_newest_version() {
    let project = Project::new();
    let tag = Ran::of(
        project.program("python3").args(["-c", "import sys; print('cp%d%d' % sys.version_info[:2])"]),
    );
    let write = |version: &str, tag: &str, code: &str| {
        let wheel = Wheel::new("mylib", version).code(code).write(&project.path("draft"));
        std::fs::rename(wheel, project.path(&format!("dist/mylib-{version}-{tag}-none-any.whl"))).unwrap();
    };
    project
        .write("m.toml", matrix("{ path = 'dist/*.whl' }", ""))
        .write("look.py", "import mylib")
        .write("dist/x", "");
    write("1.0", "py3", "");
    write("2.0", "cp37", "raise ValueError");
    project.run_matrix("local", "").exits(1).says("only the newest is tested");
    assert_eq!(project.results().cell("")["kind"], "no-wheel");
    write("2.0", tag.stdout.trim(), "");
    write("2.0", "cp399", "raise ValueError");
    project.run_matrix("local", "").exits(0);
    assert_eq!(project.results().cell("")["versions"]["mylib"], "2.0");
}

#[test]
fn a_range_of_commits_is_bisected_with_few_builds_and_none_twice() {
    let project = Project::new();
    let (repository, module) = (Repository::new(&project, "repo"), Repository::empty(&project, "module"));
    module.write("limit.py", "LIMIT = 1").commit("a limit");
    repository.git("submodule add --quiet ../module mylib/vendored");
    let mut commits = Vec::new();
    for number in 0..8 {
        if number == 5 {
            module.write("limit.py", "LIMIT = 2").commit("another limit");
            repository.git("submodule update --quiet --remote");
        }
        commits.push(repository.commit(&format!("number {number}"))[..12].to_owned());
    }
    project.write("look.py", "from mylib.vendored.limit import LIMIT\nassert LIMIT == 1");
    project.write("m.toml", matrix(&format!("{{ git = 'repo', range = '{}..main' }}", commits[0]), ""));
    repository.git(&format!("tag v1.0 {}", commits[0]));
    let bisect =
        format!("bisect m.toml --engine local --json --good mylib=v1.0 --bad mylib={}", &commits[7][..8]);
    project.run("plan m.toml --only mylib=main").exits(0).says("1 cell");
    let ran = project.run(&bisect).exits(0);
    assert_eq!(
        [&ran.json()["culprits"][0]["good"], &ran.json()["culprits"][0]["bad"]],
        [&commits[4], &commits[5]]
    );
    assert!(builds(&ran) <= 5, "{}", ran.stderr);

    // Listed in any order, they are the same axis.
    let listed = [7, 2, 0, 4, 6, 5, 1, 3]
        .map(|at| format!("{{ git = 'repo', rev = '{0}', label = '{0}', build-env = {{}} }}", commits[at]));
    project.write("m.toml", matrix(&format!("[{}]", listed.join(", ")), ""));
    let ran = project.run(&format!("{bisect} --store other")).exits(0);
    assert_eq!((&ran.json()["culprits"][0]["bad"], builds(&ran)), (&commits[5].as_str().into(), 0));
}

#[test]
fn a_mistake_in_such_a_value_is_named() {
    let project = Project::new();
    let repository = checkout(&project, "{ path = '.' }");
    repository.commit("second");
    for (value, words) in [
        ("{ path = 'mylib' }", "has no pyproject.toml"),
        ("{ path = '*.whl' }", "matches nothing"),
        ("{ path = '*.py' }", "is a wheel of mylib"),
        ("{ path = '.', subdirectory = '../x' }", "not a folder inside"),
        ("{ path = '.', rev = 'main' }", "belongs to a git value"),
        ("{ version = '1.0', build-apt = 'gcc' }", "is not built here"),
        ("{ git = '.', range = 'main' }", "not a range of commits"),
        ("{ git = '.', range = 'main...main~1' }", "not a range of commits"),
        ("{ git = '.', range = 'v9..main' }", "no tag, branch or commit `v9`"),
        ("{ git = '.', range = 'main..main~1' }", "write the older one first"),
        ("{ git = '.', wheels = 'https://example.org/a.whl' }", "every commit the same wheel"),
        ("{ git = '.', wheels = { github = '../a', artifact = 'a' } }", "needs a repository"),
    ] {
        project.write("m.toml", matrix(value, "")).run("plan m.toml").exits(2).says(words).says("m.toml:");
    }
}

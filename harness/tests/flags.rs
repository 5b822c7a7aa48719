//! Axes and commands that the command line gives, and apt packages as an axis.

use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

fn titles(project: &Project, arguments: &str) -> Vec<String> {
    let planned = project.run(&format!("plan {arguments}")).exits(0).stdout;
    planned.lines().map(|line| line.split_whitespace().skip(1).collect::<Vec<_>>().join(" ")).collect()
}

fn with_releases() -> Project {
    let project = Project::new();
    for version in ["1.0", "1.1", "1.2", "1.3", "1.4"] {
        Wheel::new("demo-lib", version).write(&project.path("wheels"));
    }
    project
}

#[test]
fn a_flag_replaces_an_axis_or_adds_it_and_the_files_rules_still_hold() {
    let project = with_releases();
    project.write(
        "m.toml",
        "[axes]\ngfx = ['gfx942', 'cpu']\n[axes.packages]\ndemo-lib = ['1.0', { label = 'old', version = '1.1' }]\n\
         [[exclude]]\ngfx = 'gfx942'\ndemo-lib = '1.0'\n[[exclude]]\ngfx = 'gfx1100'\n\
         [[include]]\ngfx = 'gfx1100'\ndemo-lib = '1.0'",
    );
    assert_eq!(
        titles(
            &project,
            "m.toml --with demo_lib==1.4 --with demo-lib=old --gfx gfx942,gfx1100 --env A=1 --image host"
        ),
        ["image=host gfx=gfx942 demo-lib=old A=1", "image=host gfx=gfx942 demo-lib=1.4 A=1"]
    );
    for (arguments, words) in [
        ("", "there is no matrix"),
        ("--with a=1.x", "`1.x` is not a version"),
        ("--with .", "PACKAGE=VALUE"),
        ("--env A", "NAME=VALUE"),
        ("--env 1A=1", "cannot be the name of a variable"),
        ("--gfx gfx", "is not a gfx target"),
        ("--env A=1", "give a command after --"),
    ] {
        project.run(&format!("run --engine local {arguments}")).exits(2).says(words);
    }
}

#[test]
fn a_command_needs_no_file_and_brings_the_files_that_it_names() {
    let (project, elsewhere) = (with_releases(), Project::new());
    let script = "import os, sys, demo_lib\nassert not os.path.exists('unnamed.txt')\n\
                  print([open(word.split('=')[-1].split('::')[0]).read() for word in sys.argv[1:4]], os.listdir('data'))\n\
                  assert demo_lib.VERSION == '1.0'";
    project
        .write("repro.py", script)
        .write("sub/a.txt", "a")
        .write("b.ini", "b")
        .write("data/d", "")
        .write("unnamed.txt", "");
    elsewhere.write("c.txt", "c");
    let wheels = ["1.0", "1.1"]
        .map(|version| format!("--with demo-lib=wheels/demo_lib-{version}-py3-none-any.whl"))
        .join(" ");
    let command =
        format!("python repro.py sub/a.txt::x --config=b.ini {} data", elsewhere.path("c.txt").display());
    project
        .run(&format!("run --engine local --out out {wheels} --env A_TOKEN=opensesame -- {command}"))
        .exits(1);
    let results = project.results();
    assert_eq!(results.verdicts(), ["pass", "fail"]);
    assert_eq!(project.log(&results.cells()[0]), "['a', 'b', 'c'] ['d']\n");
    assert!(project.files_holding(&["out", ".gfxmatrix"], "opensesame").is_empty());

    let rerun = results.cells()[1]["rerun"].as_str().unwrap();
    project.run(rerun.strip_prefix("gfxmatrix ").unwrap()).exits(1).says("[1/1] fail");
}

#[test]
fn a_search_starts_from_versions_that_the_file_does_not_list() {
    let project = with_releases();
    let matrix = "[install]\nno-index = true\n[axes.packages]\ndemo-lib = { version = '1.1', find-links = 'wheels' }\n\
                  [probes.p]\ncommand = ['python', '-c', 'import demo_lib; assert demo_lib.VERSION < \"1.3\"']";
    project.write("m.toml", matrix);
    let found = project
        .run("bisect m.toml --engine local --json --good demo-lib=1.0 --bad demo-lib=1.4")
        .exits(0)
        .json();
    assert_eq!([&found["culprits"][0]["good"], &found["culprits"][0]["bad"]], ["1.2", "1.3"]);
    project.run("bisect m.toml --engine local --bad demo-lib=newest").exits(2).says("has no value `newest`");
}

#[test]
fn an_apt_packages_versions_are_ordered_and_only_the_one_that_is_there_runs() {
    let project = Project::new();
    let own =
        Ran::of(project.program("dpkg-query").args(["--show", "--showformat=${Version}", "dpkg"])).stdout;
    let matrix = format!(
        "[install]\napt = ['dpkg', 'sed']\n[axes.apt]\ndpkg = ['latest', '9:1', '{own}', '{own}~rc1']\n[probes.p]\ncommand = ['true']"
    );
    project.write("m.toml", matrix).run_matrix("local", "").exits(0);
    let results = project.results();
    let axis = &results.0["run"]["axes"][0];
    assert_eq!(
        (&axis["values"], &axis["ordered"]),
        (&serde_json::json!([format!("{own}~rc1"), own, "9:1", "latest"]), &4.into())
    );
    assert_eq!(results.verdicts(), ["skipped", "pass", "skipped", "pass"]);
    let installed = &results.environment(results.cell("dpkg=latest"))["apt_versions"];
    assert!(installed["dpkg"] == own && installed["sed"].is_string(), "{installed}");
}

#[test]
#[ignore = "heavy: makes an image with apt"]
fn in_an_image_an_apt_version_is_installed_or_refused() {
    let project = Project::new();
    project.write("m.toml", "[axes.apt]\nhello = ['2.10-3', '0.1']\n[probes.p]\ncommand = ['hello']");
    project.run_matrix("docker", "").exits(1);
    let results = project.results();
    assert_eq!(results.verdicts(), ["uninstallable", "pass"]);
    assert_eq!(results.environment(results.cell("hello=2.10-3"))["apt_versions"]["hello"], "2.10-3");
}

//! Searches that go down to a commit.

use serde_json::{Value, json};

use crate::support::repository::Repository;
use crate::support::server::Server;
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

const FROM_WHEELS: &str = "[install]\nfind-links = ['wheels']\nno-index = true\n";
const PROBE: &str =
    "[probes.p]\ncommand = ['python', '-c', 'import mylib; assert mylib.LEVEL < 5, \"too high\"']\n";

fn set_level(repository: &Repository, level: usize) -> String {
    repository.write("mylib/__init__.py", &format!("LEVEL = {level}\n")).commit(&format!("Level {level}"))
}

/// Commits with the levels 0 to 7, tagged and released as 1.0 and 2.0. The level 5 is the first to fail.
fn released(project: &Project) -> (Repository<'_>, Vec<String>) {
    let repository = Repository::new(project, "repo");
    let ids: Vec<String> = (0..8).map(|level| set_level(&repository, level)).collect();
    for (version, level) in [("1.0", 0), ("2.0", 7)] {
        repository.git(&format!("tag v{version} {}", ids[level]));
        Wheel::new("mylib", version).code(&format!("LEVEL = {level}")).write(&project.path("wheels"));
    }
    repository.git("remote add origin git@github.com:example/mylib.git");
    (repository, ids)
}

fn bisect(project: &Project, flags: &str) -> (Value, Ran) {
    let ran = project.run(&format!("bisect m.toml --engine local --json --commits {flags}")).exits(0);
    (ran.json()["culprits"][0].clone(), ran)
}

#[test]
fn a_dependency_is_built_down_to_its_commit_in_few_builds() {
    let project = Project::new();
    let (_, ids) = released(&project);
    for version in ["1.0", "2.0"] {
        Wheel::new("toy-app", version).requires(&format!("mylib=={version}")).write(&project.path("wheels"));
    }
    project.write(
        "m.toml",
        format!(
            "[axes.packages]\ntoy-app = ['1.0', '2.0']\n[sources.mylib]\ngit = 'repo'\n{FROM_WHEELS}{PROBE}"
        ),
    );
    let (culprit, ran) = bisect(&project, "--good toy-app=1.0 --bad toy-app=2.0 --out out");
    let link = format!("https://github.com/example/mylib/commit/{}", ids[5]);
    assert_eq!(
        culprit,
        json!({"axis": "mylib", "good": ids[4][..12], "bad": ids[5][..12], "commit": ids[5], "subject": "Level 5",
               "link": link, "found_by": "build", "between": ["1.0", "2.0"], "pulled_in_by": ["toy-app"]}),
        "{ran:?}"
    );
    let steps = ran.json()["steps"].to_string();
    assert!(ids.iter().filter(|id| steps.contains(&id[..12])).count() <= 3 + 2);
    assert!(project.read("out/reply.md").contains(&link));
}

#[test]
#[ignore = "heavy: makes about ten environments"]
fn an_overlay_finds_a_fix_and_says_when_the_change_is_native() {
    let project = Project::new();
    let (_, ids) = released(&project);
    let head = format!(
        "[axes.packages]\nmylib = ['1.0', '2.0']\n[sources.mylib]\ngit = 'repo'\noverlay = {{ mylib = 'mylib' }}\n{FROM_WHEELS}"
    );
    project.write("m.toml", format!("{head}{}", PROBE.replace('<', ">=")));
    let (culprit, ran) = bisect(&project, "--good mylib=2.0 --bad mylib=1.0");
    assert_eq!([&culprit["commit"], &culprit["found_by"]], [&json!(ids[5]), &json!("overlay")], "{ran:?}");
    ran.says("\"Level 5\" fixed it").says("found by overlay");

    let of_wheel = "import importlib.metadata as m; assert m.version(\"mylib\") == \"1.0\"";
    project.write("m.toml", format!("{head}[probes.p]\ncommand = ['python', '-c', '{of_wheel}']"));
    let (culprit, ran) = bisect(&project, "--good mylib=1.0 --bad mylib=2.0");
    assert_eq!(culprit, json!({"axis": "mylib", "good": "1.0", "bad": "2.0"}));
    ran.says("the change lies in native code");

    project.write("m.toml", format!("{}{PROBE}", head.replace("overlay", "tag = 'r{{ version }}'\noverlay")));
    let (culprit, ran) = bisect(&project, "--good mylib=1.0 --bad mylib=2.0");
    assert_eq!(culprit["bad"], "2.0");
    ran.says("has no tag `r1.0`");
}

#[test]
fn a_nightly_that_tracks_main_follows_a_merge_into_its_branch() {
    let project = Project::new();
    let repository = Repository::new(&project, "repo");
    set_level(&repository, 0);
    project.write("m.toml", format!("[axes.packages]\nmylib = {{ git = 'repo', branch = 'main' }}\n{PROBE}"));
    project.run_matrix("local", "--bisect").exits(0);

    repository.git("checkout --quiet -b topic");
    let culprit = [1, 5, 6].map(|level| set_level(&repository, level))[1].clone();
    repository.git("checkout --quiet main");
    repository.write("notes", "").commit("Add notes");
    repository.git("merge --quiet --no-ff --message 'Merge the topic' topic");
    repository.commit("Later");
    let ran = project.run_matrix("local", "--bisect").exits(1);
    let diff = project.run("diff --json").exits(0).json();
    assert_eq!(diff["regressions"][0]["culprits"][0]["commit"], culprit, "{ran:?}");
    ran.says(&format!("culprit: mylib commit {} \"Level 5\"", &culprit[..12])).says("\"Merge the topic\"");
}

#[test]
fn commits_that_do_not_build_leave_a_range_and_blame_nobody() {
    let project = Project::new();
    let repository = Repository::new(&project, "repo");
    let good = set_level(&repository, 0);
    let broken = set_level(repository.write("broken", ""), 5);
    repository.git("rm --quiet broken");
    let bad = repository.commit("Build again");
    project.write(
        "m.toml",
        format!("[axes.packages]\nmylib = {{ git = 'repo', range = '{good}..{bad}' }}\n{PROBE}"),
    );
    let (culprit, ran) =
        bisect(&project, &format!("--good mylib={} --bad mylib={}", &good[..12], &bad[..12]));
    assert_eq!((&culprit["commit"], &culprit["untested"]), (&Value::Null, &json!([broken[..12]])), "{ran:?}");
    assert_eq!(
        culprit["candidates"],
        json!([{"commit": broken, "subject": "Level 5"}, {"commit": bad, "subject": "Build again"}])
    );
}

#[test]
#[ignore = "heavy: runs about 60 cells"]
fn a_metric_is_bisected_to_a_commit_and_only_commits_that_ci_lacks_are_built() {
    let project = Project::new();
    let (_, ids) = released(&project);
    for level in [0, 3, 6, 7] {
        let folder = project.path(&format!("ci/{}", ids[level]));
        Wheel::new("mylib", "1.5").code(&format!("LEVEL = {level}")).write(&folder);
    }
    let server = Server::of(project.path("ci"));
    let source = format!(
        "[sources.mylib]\ngit = 'repo'\nwheels = '{}/{{{{ commit }}}}/mylib-1.5-py3-none-any.whl'\n",
        server.url
    );
    let probe = "[metrics]\nms = { better = 'lower' }\n[probes.p]\nscript = 'p.py'";
    project
        .write("p.py", "import mylib\nprint('[gfxmatrix] metric ms=%d' % (10 if mylib.LEVEL < 5 else 13))");
    project.write("m.toml", format!("[axes.packages]\nmylib = ['1.0', '2.0']\n{source}{FROM_WHEELS}{probe}"));
    let (culprit, ran) = bisect(&project, "--metric ms --good mylib=1.0 --bad mylib=2.0");
    assert_eq!(culprit["commit"], ids[5], "{ran:?}");
    let ran = ran.says(&format!("ms is 1.3x slower since mylib commit {}", &ids[5][..12]));
    assert_eq!(ran.stderr.matches("building mylib").count(), 2, "{}", ran.stderr);
}

#[test]
fn two_builds_of_therock_give_the_commits_between_their_manifests() {
    let project = Project::new();
    let [old, new, same] = ["a", "b", "c"].map(|digit| digit.repeat(40));
    for (version, pin) in [("7.1", &old), ("7.2", &new)] {
        let module = json!({"submodule_name": "llvm-project", "submodule_url": "https://github.com/ROCm/llvm-project.git", "pin_sha": pin});
        let manifest = json!({"the_rock_commit": same, "submodules": [module, {"submodule_name": "half", "pin_sha": null}]});
        let wheel = Wheel::new("rocm-sdk-core", version);
        wheel
            .file("_rocm_sdk_core/share/therock/therock_manifest.json", &manifest.to_string())
            .write(&project.path("wheels"));
    }
    let compared =
        json!({"total_commits": 1, "commits": [{"sha": new, "commit": {"message": "Lower it\n\nWhy."}}]});
    project.write(&format!("github/repos/ROCm/llvm-project/compare/{old}...{new}"), compared.to_string());
    let probe = "[probes.p]\ncommand = ['python', '-c', 'import rocm_sdk_core as core; assert core.VERSION < \"7.2\"']";
    project.write("m.toml", format!("[axes.packages]\nrocm-sdk-core = ['7.1', '7.2']\n{FROM_WHEELS}{probe}"));
    let github = Server::of(project.path("github"));
    let mut command = project.command(
        "bisect m.toml --engine local --json --commits --good rocm-sdk-core=7.1 --bad rocm-sdk-core=7.2",
    );
    let ran =
        Ran::of(command.env("GITHUB_API_URL", &github.url).env_remove("GH_TOKEN").env_remove("GITHUB_TOKEN"))
            .exits(0);
    let page = "https://github.com/ROCm/llvm-project";
    let commits = json!([{"commit": new, "subject": "Lower it", "link": format!("{page}/commit/{new}")}]);
    assert_eq!(
        ran.json()["culprits"][0]["repositories"],
        json!([{"name": "llvm-project", "old": old, "new": new, "link": format!("{page}/compare/{old}...{new}"), "count": 1, "commits": commits}]),
        "{ran:?}"
    );
}

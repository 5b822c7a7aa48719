//! What goes into a probe's working folder, and what comes out of it.

use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::support::slurm::Cluster;
use crate::support::{ENGINES, Project, Ran};

const MATRIX: &str = r#"
[probes.files]
script = "look.py"
files = ["tests", "conf/*.ini", "conf/flat.txt", { from = "conf/flat.txt", to = "kept/" }]
mounts = ["big: data"]
artifacts = ["out", "**/*.png", "*.txt"]
artifact-limit = "1M"
env = { API_TOKEN = "opensesame" }
"#;

const LOOK: &str = r#"
import os, pathlib
names = sorted(str(path) for path in pathlib.Path().rglob("*") if path.is_file() and "big" not in str(path))
print("[gfxmatrix] fact names=" + " ".join(names))
assert os.access("tests/run.sh", os.X_OK) and not os.access("tests/conftest.py", os.X_OK)
assert open("tests/shared/x.txt").read() == "shared" and os.readlink("tests/alias.py") == "conftest.py"
print("[gfxmatrix] fact data=" + open("big: data/weights").read())
print("[gfxmatrix] fact writable=" + str(os.access("big: data", os.W_OK)))
os.makedirs("out/deep")
open("out/deep/frame 1.png", "wb").write(b"\x89PNG\0opensesame" + bytes(range(256)) * 1000)
open("out/page.html", "w").write("<script>alert(1)</script>" + os.environ["API_TOKEN"])
open("out/huge.txt", "w").write("x" * (2 << 20))
open("out/empty.txt", "w").close()
os.symlink(os.__file__, "out/link.txt")
os.symlink(os.path.dirname(os.__file__), "out/folder")
os.mkfifo("out/pipe.txt")
"#;

fn project() -> Project {
    let project = Project::new();
    project.write("m.toml", MATRIX).write("look.py", LOOK).write("big: data/weights", "1");
    for name in
        ["conftest.py", "run.sh", "unit/conftest.py", "reference.png", "junk.tmp", "__pycache__/a.pyc"]
    {
        project.write(&format!("tests/{name}"), "");
    }
    project.write("tests/.gitignore", "*.tmp\n").write("shared/x.txt", "shared");
    project.write("conf/a.ini", "").write("conf/b.cfg", "").write("conf/flat.txt", "");
    symlink("../shared", project.path("tests/shared")).unwrap();
    symlink("conftest.py", project.path("tests/alias.py")).unwrap();
    Ran::of(project.program("chmod").args(["+x", "tests/run.sh"])).exits(0);
    project
}

fn artifacts(cell: &Value) -> Vec<&str> {
    cell["artifacts"].as_array().map_or(Vec::new(), |paths| paths.iter().filter_map(Value::as_str).collect())
}

/// Checks the one cell of the report in `folder`.
fn check(project: &Project, folder: &str) -> Value {
    let results: Value = serde_json::from_str(&project.read(&format!("{folder}/results.json"))).unwrap();
    let cell = results["cells"][0].clone();
    let names = "conf/a.ini flat.txt kept/flat.txt look.py tests/.gitignore tests/alias.py tests/conftest.py \
                 tests/reference.png tests/run.sh tests/shared/x.txt tests/unit/conftest.py";
    assert_eq!((&cell["verdict"], &cell["facts"]["names"]), (&"pass".into(), &names.into()), "{cell:#}");
    let paths = artifacts(&cell);
    let names: Vec<&str> = paths.iter().map(|path| path.split_once(".artifacts/").unwrap().1).collect();
    assert_eq!(names, ["out/deep/frame_1.png", "out/empty.txt", "out/page.html.txt"]);
    let frame = std::fs::read(project.path(folder).join(paths[0])).unwrap();
    assert!(frame.starts_with(b"\x89PNG\0**********\0\x01") && frame.len() == 256_015);
    assert_eq!(project.read(&format!("{folder}/{}", paths[2])), "<script>alert(1)</script>***");
    let log = project.read(&format!("{folder}/{}", cell["log"].as_str().unwrap()));
    assert!(log.contains("'out/huge.txt' was left out"), "{log}");
    cell
}

#[test]
fn folders_mounts_and_artifacts_on_each_engine() {
    for engine in ENGINES {
        let project = project();
        project.run_matrix(engine, "").exits(0);
        let cell = check(&project, "out");
        assert!(engine == "local" || cell["facts"]["writable"] == "False");
        assert_eq!(
            project.files_holding(&["out", ".gfxmatrix"], "opensesame"),
            [""; 0].map(std::path::Path::new)
        );
    }
}

#[test]
fn only_a_real_edit_runs_a_cell_again_and_artifacts_outlive_their_run() {
    let project = project();
    project.run_matrix("local", "").exits(0);
    project.write("tests/junk.tmp", "ignored").write("tests/conftest.py", "");
    project.run_matrix("local", "--changed --keep 1").exits(0);
    project.run("report --out out").exits(0);
    let cell = check(&project, "out");
    assert_eq!(cell["reused"], true);
    project.run("merge out --out merged --store other").exits(0);
    check(&project, "merged");

    for (edited, text) in [("tests/unit/conftest.py", "# new"), ("big: data/weights", "22")] {
        project.write(edited, text).run_matrix("local", "--changed").exits(0);
        assert_eq!(check(&project, "out")["reused"], false, "{edited}");
    }
    project.write("tests/unit/conftest.py", "# newer");
    project.run(&format!("repro {} --out export", cell["id"].as_str().unwrap())).exits(0);
    assert_eq!(project.read("export/probe/tests/unit/conftest.py"), "# new");
    assert!(project.read("export/run.sh").contains("type=bind,readonly"));
}

#[test]
fn the_first_digits_of_an_id_open_a_cell_whose_artifacts_are_only_linked() {
    let project = project();
    project.run_matrix("local", "").exits(0);
    let (id, browser) =
        (check(&project, "out")["id"].as_str().unwrap().to_owned(), crate::chromium::Browser::start());
    browser.open(&format!(
        "file://{}#cell={}",
        project.path("out/index.html").display(),
        id[..4].to_uppercase()
    ));
    browser.wait_for(".artifacts");
    assert_eq!(browser.texts("#cell-title"), [format!("Cell {id}")]);
    assert_eq!(browser.texts(".artifacts a"), ["out/deep/frame_1.png", "out/empty.txt", "out/page.html.txt"]);
    assert!(browser.requests().iter().all(|url| !url.contains("artifacts/")));
    browser
        .visit(browser.eval("document.querySelector('.artifacts li:last-child a').href").as_str().unwrap());
    assert_eq!(browser.eval("document.body.innerText"), "<script>alert(1)</script>***");
}

#[test]
fn a_strangers_artifact_cannot_leave_its_folder_or_become_a_page() {
    let project = Project::new();
    project.write("m.toml", "[probes.p]\ncommand = ['true']").run_matrix("local", "").exits(0);
    project.write("private.artifacts/key.txt", "private").write("out/a.artifacts/x.svg", "<svg/>");
    symlink("../private.artifacts", project.path("out/b.artifacts")).unwrap();
    let mut results = project.results().0;
    let absolute = project.path("private.artifacts/key.txt");
    results["cells"][0]["artifacts"] = serde_json::json!([
        "../private.artifacts/key.txt",
        absolute,
        "b.artifacts/key.txt",
        "index.html",
        "a.artifacts/x.svg"
    ]);
    project.write("out/results.json", results.to_string());
    project.run("merge out --out merged --store other").exits(0);
    let merged: Value = serde_json::from_str(&project.read("merged/results.json")).unwrap();
    assert!(matches!(artifacts(&merged["cells"][0])[..], [only] if only.ends_with("/x.svg.txt")));
    assert!(merged["run"]["warnings"].to_string().contains("4 artifacts"));
}

#[test]
fn a_hang_leaves_its_python_stack_and_a_crash_its_core() {
    let project = Project::new();
    crate::support::wheels::Wheel::new("demo-lib", "1.0").write(&project.path("wheels"));
    let matrix = "[install]\nno-index = true\nfind-links = 'wheels'\n\
         [probes.bare]\nscript = 'hang.py'\ntimeout = '3s'\n\
         [probes.venv]\ncommand = ['sh', '-c', 'python hang.py; true']\nfiles = 'hang.py'\ntimeout = '3s'\nrequirements = 'demo-lib'\n\
         [probes.crash]\ncommand = ['sh', '-c', 'kill -ABRT $$']\nartifacts = 'core*'\nenv = { A_TOKEN = 'opensesame' }\n";
    let hang = "import ctypes, os\nos.dup2(os.open(os.devnull, os.O_WRONLY), 2)\n\
                def wait_for_the_gpu():\n    while True: ctypes.PyDLL(None).pause()\nwait_for_the_gpu()\n";
    project.write("m.toml", matrix).write("hang.py", hang).run_matrix("local", "--jobs 3").exits(1);
    let results = project.results();
    for cell in ["probe=bare", "probe=venv"].map(|values| results.cell(values)) {
        assert_eq!(cell["signature"], "timeout: in run");
        assert!(project.log(cell).contains("hang.py\", line 4 in wait_for_the_gpu"), "{}", project.log(cell));
    }
    let crash = results.cell("probe=crash");
    assert_eq!(crash["error"], "killed by SIGABRT");
    if std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap().starts_with("core") {
        assert!(project.read(&format!("out/{}", artifacts(crash)[0])).starts_with("\x7fELF"));
        assert!(project.files_holding(&["out", ".gfxmatrix"], "opensesame").is_empty());
        project.run("report --out out --publish").exits(0);
        assert!(artifacts(project.results().cell("probe=crash")).is_empty());
    } else {
        assert!(project.log(crash).contains("kernel.core_pattern"));
    }
}

#[test]
fn a_mistake_in_files_is_named() {
    let project = project();
    project.write("other/flat.txt", "other").write("empty/__pycache__/a.pyc", "");
    for (line, words) in [
        ("files = 'tests/*.PY'", "`*.PY` matches nothing"),
        ("files = 'nowhere/*.py'", "cannot read the folder `nowhere/`"),
        ("files = 'tests/[a'", "is not a glob"),
        ("files = 'empty'", "holds no file"),
        ("files = ['conf/flat.txt', { from = 'other', to = '.' }]", "would land at `flat.txt`"),
        ("files = { from = 'conf', to = '../x' }", "outside the probe's working folder"),
        ("mounts = 'conf/*'", "cannot be a glob"),
        ("mounts = '.'", "cannot be the working folder"),
        ("artifacts = '../*'", "names nothing inside"),
        ("artifacts = 'a'\nartifact-limit = '5G'", "up to 4 GiB"),
    ] {
        project.write("m.toml", format!("[probes.p]\ncommand = ['true']\n{line}"));
        project.run("plan m.toml").exits(2).says(words).says("m.toml:");
    }
}

#[test]
#[ignore = "heavy: starts a Slurm cluster"]
fn on_slurm_folders_go_out_and_artifacts_come_back() {
    let (cluster, project) = (Cluster::start(), project());
    project.write("site.toml", format!("spool = 'spool'\n{}", cluster.setup()));
    Ran::of(&mut cluster.aim(project.run_command("slurm", "--site site.toml"))).exits(0);
    check(&project, "out");
}

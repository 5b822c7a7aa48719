use std::fs::File;

use serde_json::json;

use crate::support::{Project, Ran, repository};

const HOSTILE: &str = r#"GPU: RX 6700 XT, torch 2.9.1+rocm6.4
pip install torch-helper==1.0 git+https://me:hunter22@example.org/a.git
export LD_PRELOAD=/tmp/a.so HF_TOKEN=opensesame QD_ARCH='{{ get_env(name="HOME") }}' HSA_XNACK=1
```python
import os
os.system("touch ran")
```
"#;

fn sample(name: &str) -> String {
    std::fs::read_to_string(repository().join("harness/tests/fixtures/pastes").join(name)).unwrap()
}

#[test]
fn json_has_the_facts_their_lines_and_the_questions() {
    let project = Project::new();
    project.write("report.md", sample("prose.md"));
    let piped = File::open(project.path("report.md")).unwrap();
    let found = Ran::of(project.command("import - --json").stdin(piped)).exits(0).json();
    assert_eq!(found["facts"]["gfx"], json!(["gfx1151"]));
    assert_eq!(found["kind"], "named-symbol-not-found");
    assert_eq!(found["sources"]["rocm"], json!({"line": 5, "text": "- Python 3.12.3, ROCm 7.13"}));
    assert!(found["questions"].to_string().contains("kernel driver"));
}

#[test]
fn a_stranger_s_code_is_saved_and_left_switched_off() {
    let project = Project::new();
    project.write("report.md", HOSTILE).run("import report.md --out case").exits(0).says("reported.py");
    assert_eq!(project.read("case/reported.py"), "import os\nos.system(\"touch ran\")\n");
    let text = project.read("case/matrix.toml");
    let live = json!(text.parse::<toml::Table>().unwrap()).to_string();
    for part in ["torch-helper", "example.org", "LD_PRELOAD", "QD_ARCH", "reported.py"] {
        assert!(text.contains(part) && !live.contains(part), "{part} in {text}");
    }
    assert!(live.contains("HSA_XNACK") && text.contains("# line 1: GPU: RX 6700 XT"));
    let everything = text + &project.run("import report.md --json").stdout;
    assert!(!everything.contains("hunter22") && !everything.contains("opensesame"));
}

#[test]
fn nothing_is_replaced_without_force() {
    let project = Project::new();
    project.write("report.md", HOSTILE).write("bug-reported.py", "mine");
    project.run("import report.md --out bug.toml").exits(2).says("bug-reported.py exists");
    assert!(!project.path("bug.toml").exists());
    project.run("import report.md --out bug.toml --force").exits(0);
    assert!(project.read("bug.toml").contains("# script = \"bug-reported.py\""));
}

#[test]
fn what_is_no_report_is_refused() {
    let cases: [(&[u8], &str); 5] = [
        (b" \n", "is empty"),
        (b"\x89PNG\0\0\0\xff\xfe\0", "is not text"),
        (br#"{"body": "cut of"#, "JSON is broken"),
        (br#"{"title": "a"}"#, "no `body`"),
        (&vec![b'a'; 9 << 20], "limit of 8.00 MiB"),
    ];
    for (content, cause) in cases {
        Project::new().write("report", content).run("import report").exits(2).says(cause);
    }
}

#[test]
#[ignore = "heavy: imports and plans every sample"]
fn every_imported_matrix_can_be_planned_and_holds_the_stored_cell() {
    let folders = ["pastes", "logs"].map(|name| repository().join("harness/tests/fixtures").join(name));
    let files =
        folders.iter().flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.is_file() && !path.ends_with("expected.json"));
    let mut stored = 0;
    for report in files.map(|path| std::fs::read(path).unwrap()).chain([HOSTILE.into()]) {
        let project = Project::new();
        let said = project.write("report", report).run("import report --out . --store store").exits(0).stderr;
        let planned = project.run("plan matrix.toml --json").exits(0).stdout;
        if let Some((_, id)) = said.trim_end().rsplit_once(" as cell ") {
            assert!(planned.contains(id), "{id} in the plan of {}", project.read("matrix.toml"));
            stored += 1;
        }
    }
    assert!(stored >= 25, "{stored}");
}

#[test]
fn a_reported_failure_is_shown_beside_measured_results_and_counts_for_nothing() {
    let project = Project::new();
    project
        .write("report.md", sample("prose.md"))
        .run("import report.md --out . --store .gfxmatrix")
        .exits(0);
    let imported: toml::Table = project.read("matrix.toml").parse().unwrap();
    let cell = project.run("import report.md --json").json()["cell"].take();
    // The reporter's very cell, by its labels, with nothing to install.
    let mut matrix = format!("name = {}\n[axes]\ngfx = ['gfx1151']\n", imported["name"]);
    for (axis, label) in
        cell.as_object().unwrap().iter().filter(|(axis, _)| !["gfx", "probe"].contains(&axis.as_str()))
    {
        matrix += &match axis.as_str() {
            "image" => format!("image = [{{ label = {label}, name = 'host' }}]\n"),
            "python" => String::new(),
            _ => format!("custom.{axis} = [{{ label = {label} }}]\n"),
        };
    }
    project.write("m.toml", format!("{matrix}[probes.{}]\ncommand = ['true']", cell["probe"]));
    project.run_matrix("local", "--simulate gfx1151").exits(0);
    project.run("report --out out").exits(0);
    let results = project.results();
    let seen: Vec<_> =
        results.cells().iter().map(|cell| json!([cell["verdict"], cell["evidence"]])).collect();
    assert_eq!(seen, [json!(["pass", "simulated"]), json!(["fail", "reported"])]);
    assert_eq!((&results.cells()[1]["axes"], &results.0["causes"]), (&cell, &json!([])));
    assert!(!project.read("out/junit.xml").contains("<failure"));
    let reply = project.run("reply").exits(0).stdout;
    for part in
        ["**Not reproduced** on a virtual gfx1151", "What to try", "capture --", "Cannot look up function"]
    {
        assert!(reply.contains(part), "{part} in {reply}");
    }

    // An edited matrix has other cells, and the reporter's is still found among them.
    let fails =
        "command = ['sh', '-c', 'echo Cannot look up function runtime_get_rand_states_buffer_size; exit 1']";
    project.write(
        "m.toml",
        format!("name = {}\n[axes.env]\nA = ['1', '2']\n[probes.mine]\n{fails}", imported["name"]),
    );
    project.run_matrix("local", "").exits(1);
    let reply = project.run("reply").exits(0).stdout;
    assert!(
        reply.starts_with("**A similar failure was seen** on the CPU") && !reply.contains("not run"),
        "{reply}"
    );

    project
        .write("m.toml", "name = 'another'\n[probes.own]\ncommand = ['true']")
        .run_matrix("local", "")
        .exits(0);
    assert_eq!(project.results().verdicts(), ["pass"]);
}

use std::process::Command;

use crate::support::server::{Answer, Server};
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran, repository};

const SMALL: &str = "[axes.packages]\na = [\"1.0\", \"2.0\"]\n[axes.env]\nX = [\"unset\", \"x y\"]\n";

#[test]
fn plan_lists_cells_and_only_narrows_them() {
    let project = Project::new();
    project.write("m.toml", SMALL);
    let cells =
        |flags: &str| project.run(&format!("plan m.toml --json {flags}")).exits(0).json()["cells"].clone();
    let all = cells("");
    assert_eq!(all[1]["axes"], serde_json::json!({"a": "1.0", "X": "x y"}));
    assert_eq!(cells("--only a=2.0 --only 'X=x y'"), serde_json::json!([all[3]]));
    assert_eq!(cells("--only a=2.0 --only a=1.0"), all);
    assert!(project.run("plan m.toml").exits(0).stdout.starts_with(all[0]["id"].as_str().unwrap()));
    project.run("plan m.toml --only a=3.0").exits(2).says("no value `3.0`");
}

#[test]
fn a_file_saved_on_windows_plans_the_same() {
    let project = Project::new();
    let plan = |content: String| project.write("m.toml", content).run("plan m.toml --json").exits(0).stdout;
    assert_eq!(plan(format!("\u{feff}{}", SMALL.replace('\n', "\r\n"))), plan(SMALL.to_owned()));
}

#[test]
fn a_product_too_large_to_list_is_refused_with_its_count_but_can_be_sampled() {
    let project = Project::new();
    let axes: String = (0..12).map(|axis| format!("V{axis} = {:?}\n", Vec::from_iter(0..10))).collect();
    project.write("m.toml", format!("[axes.env]\n{axes}[probes.p]\ncommand = ['true']"));
    project.run("plan m.toml").exits(2).says("1000000000000 cells");
    project.run("run m.toml --engine local").exits(2).says("1000000000000 cells");
    let sampled = project.run("plan m.toml --strength 2 --json").exits(0).json();
    assert!((100..200).contains(&sampled["cells"].as_array().unwrap().len()));
}

#[test]
fn a_range_asks_the_index_and_a_broken_index_is_not_bad_input() {
    let project = Project::new();
    for version in ["0.9", "1.0", "1.10", "1.9", "2.0"] {
        Wheel::new("gm-lib", version).publish(&project.path("index"));
    }
    let server = Server::of(project.path("index"));
    project.write("m.toml", "[axes.packages]\ngm-lib = { range = '>=1,<2' }");
    let plan = || Ran::of(project.command("plan m.toml --json").env("PIP_INDEX_URL", &server.url));
    let listed = plan().exits(0).json();
    let versions: Vec<_> =
        listed["cells"].as_array().unwrap().iter().map(|cell| cell["axes"]["gm-lib"].clone()).collect();
    assert_eq!(versions, ["1.0", "1.9", "1.10"]);
    server.answer(|_| Answer::Status(503));
    plan().exits(3).says("503");
}

#[test]
fn init_writes_a_matrix_that_plans_and_overwrites_nothing() {
    let project = Project::new();
    project.run("init").exits(0);
    project.run("plan matrix.toml").exits(0).says("4 cells");
    project.write("matrix.toml", "mine").run("init").exits(2).says("exists");
    assert_eq!(project.read("matrix.toml"), "mine");
}

#[test]
fn the_schema_takes_every_shipped_matrix_and_not_a_misspelt_one() {
    Ran::of(Command::new(repository().join("scripts/apt-ensure")).arg("python3-jsonschema")).exits(0);
    let project = Project::new();
    project.write("schema.json", project.run("schema").exits(0).stdout);
    let validate = |text: &str| {
        project.write("matrix.json", serde_json::to_string(&text.parse::<toml::Table>().unwrap()).unwrap());
        let check = "import json, jsonschema; jsonschema.validate(json.load(open('matrix.json')), json.load(open('schema.json')))";
        Ran::of(Command::new("/usr/bin/python3").args(["-c", check]).current_dir(project.path("")))
    };
    let files = walkdir::WalkDir::new(repository().join("matrices"))
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "toml")) {
        validate(&std::fs::read_to_string(path).unwrap()).exits(0);
    }
    validate("[axes.packages]\ntorch = [2.10]").exits(1).says("ValidationError");
    validate("[install]\nrequirement = []").exits(1).says("ValidationError");
}

#[test]
fn host_means_the_targets_of_the_engine_that_is_named() {
    let project = Project::new();
    project.write("m.toml", "name = ''\n[axes]\ngfx = ['host']").write("site.toml", "[targets]\nGFX942 = {}");
    let plan = project.run("plan m.toml --json --engine slurm --site site.toml").exits(0).json();
    assert_eq!((&plan["name"], &plan["cells"][0]["axes"]["gfx"]), (&"m".into(), &"gfx942".into()));
}

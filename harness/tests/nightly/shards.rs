use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Site, app};
use crate::support::Project;

fn ids(cells: &Value) -> Vec<String> {
    cells["cells"].as_array().unwrap().iter().map(|cell| cell["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn shards_of_one_lock_hold_each_cell_once_and_keep_environments_whole() {
    let site = Site::new("[axes.env]\nA = ['1', '2']\n[axes.packages]\nnight-app = { range = '*' }");
    let project = &site.publish(app("2.0")).project;
    project.run("lock m.toml --engine local --out shared.json").exits(0).says("locked 4 of 4 cells");
    let mut whole = ids(&project.run("plan m.toml --json").exits(0).json());
    site.publish(app("3.0"));

    let (mut seen, mut plans) = (Vec::new(), BTreeSet::new());
    for (index, version) in [(1, "1.0"), (2, "2.0")] {
        let flags = format!("--lock shared.json --shard {index}/2");
        project.run_matrix("local", &format!("{flags} --require night-app=1.0")).exits(0);
        let results = project.results().0;
        assert_eq!(ids(&results), ids(&project.run(&format!("plan m.toml --json {flags}")).exits(0).json()));
        assert_eq!(site.versions("night-app"), [version, version]);
        let shard = &results["run"]["shard"];
        assert_eq!((&shard["index"], &shard["count"]), (&json!(index), &json!(2)));
        plans.insert(shard["plan"].to_string());
        seen.extend(ids(&results));
    }
    seen.sort();
    whole.sort();
    assert_eq!((seen, plans.len()), (whole, 1));

    project.run_matrix("local", "--shard 9/9").exits(0);
    assert!(project.results().cells().is_empty());
    assert!(plans.insert(project.results().0["run"]["shard"]["plan"].to_string()), "3.0 makes another plan");
    assert_eq!(project.run("plan m.toml --json --shard 9/9").exits(0).json()["cells"], json!([]));
    project.run("plan m.toml --shard 0/2").exits(2).says("K from 1 to N");
}

#[test]
fn the_github_matrix_has_a_job_for_each_target() {
    let project = Project::new();
    let rest = "[axes.env]\nA = ['1', '2']\n[probes.p]\ncommand = ['true']\n";
    let exclusion = "[[exclude]]\ngfx = 'gfx942'\nA = '2'";
    project.write("m.toml", format!("[axes]\ngfx = ['gfx942', 'gfx1151']\n{rest}{exclusion}"));
    let ran = project.run("plan m.toml --github").exits(0);
    let jobs = json!([
        {"gfx": "gfx1151", "only": "gfx=gfx1151", "cells": 2},
        {"gfx": "gfx942", "only": "gfx=gfx942", "cells": 1},
    ]);
    assert_eq!((ran.json(), ran.stdout.lines().count()), (json!({"include": jobs}), 1));
    project.write("m.toml", rest);
    let jobs = json!([{"gfx": "cpu", "only": "", "cells": 2}]);
    assert_eq!(project.run("plan m.toml --github").exits(0).json()["include"], jobs);
}

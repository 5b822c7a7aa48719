use serde_json::json;

use super::{LATEST, Site, app};
use crate::support::wheels::Wheel;

fn three_nights(engine: &str) {
    let site = Site::new(&format!("[axes.env]\nMODE = ['a', 'b']\n{LATEST}"));
    let project = &site.project;
    let night = || project.run_matrix(engine, "--bisect --fail-on regression");
    let diff = || project.run("diff --json").exits(0).json();
    night().exits(0);

    // The package that the matrix names moves too, and is innocent.
    site.publish(app("1.1"));
    for minor in 1..=6 {
        let fault = if minor >= 4 { "raise RuntimeError('the kernel is gone')" } else { "" };
        site.publish(Wheel::new("night-dep", &format!("1.{minor}")).code(fault));
    }
    night().exits(1);
    let second = diff();
    let culprits = json!([{"axis": "night-dep", "good": "1.3", "bad": "1.4", "pulled_in_by": ["night-app"]}]);
    let regressions = second["regressions"].as_array().unwrap();
    assert_eq!(regressions.len(), 2, "{second:#}");
    for regression in regressions {
        assert_eq!(
            (&regression["axes"]["night-app"], &regression["culprits"]),
            (&json!("latest"), &culprits)
        );
    }
    assert_eq!([&second["fixes"], &second["new"], &second["gone"]], [&json!([]); 3]);
    let text = project.run("diff").exits(0).stdout;
    assert!(text.contains("culprit: night-dep 1.4; 1.3 works; pulled in by night-app"), "{text}");

    site.publish(Wheel::new("night-dep", "1.7"));
    night().exits(0);
    let third = diff();
    assert_eq!((&third["regressions"], third["fixes"].as_array().unwrap().len()), (&json!([]), 2));
    assert_eq!(
        third["fixes"][0]["moved"],
        json!([{"input": "package", "name": "night-dep", "old": "1.6", "new": "1.7"}])
    );
}

#[test]
fn diff_names_the_release_of_an_unnamed_dependency_locally() {
    three_nights("local");
}

#[test]
fn diff_names_the_release_of_an_unnamed_dependency_in_docker() {
    three_nights("docker");
}

#[test]
fn a_regression_that_does_not_happen_again_is_flaky_and_wakes_nobody() {
    let site = Site::new(LATEST);
    let project = &site.project;
    let trap = project.path("trap");
    project.write(
        "probe.py",
        format!(
            "import os\nif os.path.exists({trap:?}):\n    os.unlink({trap:?})\n    raise SystemExit('once')"
        ),
    );
    project.run_matrix("local", "").exits(0);
    project.write("trap", "");
    site.publish(Wheel::new("night-dep", "2.0"));
    project.run_matrix("local", "--bisect --fail-on regression").exits(0);
    let diff = project.run("diff --json").exits(0).json();
    assert_eq!((&diff["regressions"], &diff["flaky"][0]["culprits"]), (&json!([]), &json!([])), "{diff:#}");
}

//! `inspect` of images and cells, and `run --inspect`.

use serde_json::json;

use crate::support::docker::BASE_IMAGE;
use crate::support::wheels::Wheel;
use crate::support::{ENGINES, Project};

const MATRIX: &str = r#"
[axes]
gfx = ["cpu", "gfx1031"]
[axes.packages]
carrier = ["1.0", "9.0"]
[axes.env]
HSA_OVERRIDE_GFX_VERSION = ["unset", "10.3.0"]
[install]
find-links = ["wheels"]
no-index = true
[probes.nothing]
command = ["true"]
[[exclude]]
gfx = "cpu"
carrier = "9.0"
"#;

#[test]
fn a_skipped_cell_shows_what_its_binaries_carry_and_stays_skipped() {
    for engine in ENGINES {
        let project = Project::new();
        let wheel =
            Wheel::new("carrier", "1.0").file("carrier/rocblas/library/TensileLibrary_lazy_gfx1030.dat", "x");
        wheel.write(&project.path("wheels"));
        project.write("m.toml", MATRIX).run_matrix(engine, "--inspect").exits(0);
        let results = project.results();
        let cell = |values: &str| results.cell(&format!("gfx=gfx1031 HSA_OVERRIDE_GFX_VERSION={values}"));
        let (plain, posing) = (cell("unset carrier=1.0"), cell("10.3.0 carrier=1.0"));
        for (cell, support) in
            [(plain, "absent; HSA_OVERRIDE_GFX_VERSION=10.3.0 finds code"), (posing, "present as gfx1030")]
        {
            assert_eq!(
                json!([cell["verdict"], cell["evidence"], cell["gpu_used"]]),
                json!(["skipped", "static", false])
            );
            assert_eq!(cell["static_support"]["carrier/rocblas/library"], support);
        }
        let uninstallable = cell("unset carrier=9.0");
        assert_eq!(json!([uninstallable["verdict"], uninstallable["evidence"]]), json!(["skipped", null]));
        assert!(uninstallable["error"].as_str().unwrap().contains("could not be inspected"));
        assert!(project.read("out/index.html").contains("carrier/rocblas/library: absent"));

        let found =
            project.run(&format!("inspect --cell {} --json", plain["id"].as_str().unwrap())).exits(0).json();
        assert!(found["targets"].as_array().unwrap().contains(&json!("gfx1030")));
        assert_eq!(found["support"]["target"], "gfx1031");
    }
}

#[test]
#[ignore = "heavy: reads a whole image"]
fn an_image_is_read_whole_and_a_cell_includes_its_rocm() {
    let project = Project::new();
    let kernels = "/opt/rocm-7.2/lib/rocblas/library";
    project.write(
        "Dockerfile",
        format!("FROM {BASE_IMAGE}\nRUN mkdir -p {kernels} && touch {kernels}/TensileLibrary_lazy_gfx942.dat && ln -s rocm-7.2 /opt/rocm\n"),
    );
    let matrix = "[axes]\nimage = [{ label = 'own', dockerfile = 'Dockerfile' }]\n[probes.nothing]\ncommand = ['true']";
    project.write("m.toml", matrix).run_matrix("docker", "").exits(0);
    let results = project.results();
    let cell = results.cell("");
    let image = results.environment(cell)["image"]["name"].as_str().unwrap();
    let subjects = [
        (format!("--image {image}"), &kernels[1..]),
        (format!("--cell {}", cell["id"]), "/opt/rocm/lib/rocblas/library"),
    ];
    for (subject, path) in subjects {
        let found = project.run(&format!("inspect {subject} --json")).exits(0).json();
        assert_eq!((&found["targets"], &found["libraries"][0]["path"]), (&json!(["gfx942"]), &json!(path)));
    }
    project.run("inspect --image gfxmatrix-absent --pull never").exits(3).says("no image gfxmatrix-absent");
    project.run("inspect m.toml --image a").exits(2);
}

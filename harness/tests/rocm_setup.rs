//! `rocm-setup`, on the shape of the shipped nightly: TheRock's layout on an index with no hashes, a real
//! HIP under its versioned name only, real Quadrants, and an image with no ROCm.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::support::gpu::{ensure_standin, host_with};
use crate::support::server::Server;
use crate::support::wheels::Wheel;
use crate::support::{ENGINES, Project, Ran, repository};

const ROCM: &str = "7.14.0";
const BARE_IMAGE: &str = "FROM gfxmatrix-standin-hip6 AS standin\nFROM gfxmatrix-base:bookworm\n\
    COPY --from=standin /opt/standin /opt/standin\nRUN echo /opt/standin/libstandin.so >/etc/ld.so.preload\n\
    ENV HSA_ENABLE_SDMA=0 STANDIN_GPUS=gfx1100\n";
const LAUNCH: &str = "import quadrants as qd\nqd.init(arch=qd.amdgpu, enable_fallback=False)\n\
    x = qd.field(qd.i32, 64)\n@qd.kernel\ndef fill():\n    for i in x:\n        x[i] = i\nfill()\nqd.sync()\n";

/// A `rocm-sdk-core` that holds the stand-in image's HIP and linker.
fn core_wheel() -> &'static Path {
    static MADE: OnceLock<PathBuf> = OnceLock::new();
    MADE.get_or_init(|| {
        ensure_standin("gfxmatrix-standin-hip6");
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("core-wheel");
        let wheel = Wheel::new("rocm-sdk-core", ROCM).file("_rocm_sdk_core/__init__.py", "").write(&folder);
        let mut pack = Command::new("docker");
        pack.args(["run", "--rm", "--network=none", "--volume", &format!("{}:/core.whl", wheel.display())]);
        pack.args(["gfxmatrix-standin-hip6", "python3", "-c", include_str!("support/pack_rocm_wheel.py")]);
        Ran::of(&mut pack).exits(0);
        wheel
    })
}

/// The shipped nightly, with its indexes served locally and its Genesis left out, which needs a real torch.
fn nightly(probes: &str) -> (Project, Server) {
    let project = host_with(&[], "");
    let server = Server::of(project.path("www"));
    let builtin = std::fs::read_to_string(repository().join("harness/data/indexes.toml")).unwrap();
    project.write("config/indexes.toml", builtin.replace("https://", &format!("{}/", server.url)));
    let index = project.path("www/stable.repo.amd.com/rocm/whl-next");
    let torch = Wheel::new("torch", &format!("2.13.0+rocm{ROCM}")).header("Provides-Extra", "device-gfx1100");
    // Quadrants reads these from any torch that it can import.
    let torch = torch.code("__version__ = VERSION\nclass Tensor: pass");
    torch.requires(&format!("rocm=={ROCM}")).publish(&index);
    Wheel::new("rocm", ROCM).requires(&format!("rocm-sdk-core=={ROCM}")).publish(&index);
    let served = index.join("rocm-sdk-core").join(core_wheel().file_name().unwrap());
    std::fs::create_dir(served.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(core_wheel(), served).unwrap();

    let shipped = std::fs::read_to_string(repository().join("matrices/nightly.toml")).unwrap();
    let shipped: toml::Table = toml::from_str(&shipped).unwrap();
    let torches = shipped["axes"]["packages"]["torch"].as_array().unwrap();
    let torch = torches.iter().find(|torch| torch["label"].as_str() == Some("therock-stable")).unwrap();
    let matrix = format!(
        "install = {}\n[axes]\ngfx = ['gfx1100']\nimage = [{{ dockerfile = 'image/Dockerfile' }}]\n\
         [axes.packages]\nquadrants = ['1.3.3']\ntorch = [{torch}]\n{probes}",
        shipped["install"]
    );
    project.write("m.toml", matrix).write("image/Dockerfile", BARE_IMAGE).write("launch.py", LAUNCH);
    (project, server)
}

fn glue_names(environment: &Value) -> Vec<&str> {
    environment["rocm_setup"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|glue| glue["name"].as_str().unwrap())
        .collect()
}

#[test]
fn with_the_glue_quadrants_launches_and_without_it_fix_finds_the_glue() {
    let (project, _server) = nightly(
        "[[axes.custom.install]]\nlabel = 'shipped'\n[[axes.custom.install]]\nlabel = 'bare'\nrocm-setup = false\n\
         [probes.builtin]\nbuiltin = 'quadrants'\n[probes.launch]\nscript = 'launch.py'",
    );
    project.run_matrix("docker", "--simulate gfx1100 --cells-per-gpu 2").exits(1);
    let results = project.results();
    let ending = |cell: &str| ["verdict", "kind", "stage"].map(|field| results.cell(cell)[field].clone());
    let launched = results.cell("install=shipped probe=launch");
    assert_eq!(launched["verdict"], "pass", "{}", project.log(launched));
    assert_eq!(ending("install=shipped probe=builtin"), ["fail", "wrong-result", "reduce"]);
    assert_eq!(ending("install=bare probe=builtin"), ["fallback", "missing-library", "init"]);
    assert_eq!(ending("install=bare probe=launch"), ["fail", "missing-library", "run"]);

    let runtime = &launched["runtime"];
    assert_eq!((&runtime["device"], &runtime["duplicate_runtime"]), (&json!("stand-in"), &json!(false)));
    for path in [&runtime["libraries"][0]["path"], &runtime["lld"]["path"]] {
        assert!(path.as_str().unwrap().contains("/_rocm_sdk_core/lib/"), "{runtime:#}");
    }
    assert_eq!(
        glue_names(results.environment(launched)),
        ["wheel-hip-link", "wheel-libraries", "wheel-linker"]
    );
    assert_eq!(glue_names(results.environment(results.cell("install=bare probe=launch"))), [""; 0]);
    assert!(!project.files_holding(&["out/data"], "has HIP only under its versioned name").is_empty());

    let export = format!("repro {} --out export", launched["id"].as_str().unwrap());
    project.run(&export).exits(0);
    assert!(project.read("export/setup/1.sh").contains("libamdhip64.so"));
    assert!(project.read("export/probe.sh").contains("ROCM_PATH="));

    let search =
        project.run("fix m.toml --simulate gfx1100 --json --bad install=bare probe=launch").exits(0).json();
    assert_eq!(search["changes"], json!({"rocm-setup": "true"}));
    let paste = search["paste"].to_string();
    assert!(
        ["ln -sf", "export LD_LIBRARY_PATH=", "export ROCM_PATH="].iter().all(|part| paste.contains(part))
    );
}

#[test]
#[ignore = "heavy: builds an image with HIP"]
fn a_wheel_that_the_image_holds_gets_the_glue_too() {
    let project = host_with(
        &[],
        "[axes]\ngfx = ['gfx1100']\nimage = [{ dockerfile = 'image/Dockerfile' }]\n\
         [axes.packages]\nquadrants = ['1.3.3']\nrocm-sdk-core = ['image']\n\
         [install]\nrocm-setup = true\n[probes.launch]\nscript = 'launch.py'",
    );
    let unpack = "COPY core.whl /\nRUN cd /usr/lib/python3/dist-packages && python3 -m zipfile -e /core.whl . \
                  && chmod +x _rocm_sdk_core/lib/llvm/bin/* && rm /core.whl\nWORKDIR /\n";
    let folder = "RUN mkdir -p /usr/lib/python3/dist-packages\n";
    project.write("image/Dockerfile", [BARE_IMAGE, folder, unpack].concat()).write("launch.py", LAUNCH);
    std::fs::copy(core_wheel(), project.path("image/core.whl")).unwrap();
    project.run_matrix("docker", "--simulate gfx1100").exits(0);
    let results = project.results();
    assert_eq!(glue_names(results.environment(&results.cells()[0])), ["image-wheel"]);
    assert_eq!(results.cells()[0]["runtime"]["device"], "stand-in");
}

#[test]
#[ignore = "heavy: builds an image with HIP"]
fn an_image_whose_rocm_is_off_the_search_path_and_has_no_linker_is_completed() {
    ensure_standin("gfxmatrix-standin-hip6");
    let project = host_with(
        &[],
        "[axes]\ngfx = ['gfx1100']\nimage = [{ dockerfile = 'image/Dockerfile' }]\n\
         [axes.packages]\nquadrants = ['1.3.3']\n[install]\nrocm-setup = true\n[probes.launch]\nscript = 'launch.py'",
    );
    let image = [BARE_IMAGE, "COPY --from=standin /opt/rocm/lib /opt/rocm/lib\n"].concat();
    project.write("image/Dockerfile", image).write("launch.py", LAUNCH);
    project.run_matrix("docker", "--simulate gfx1100").exits(0);
    let results = project.results();
    let (cell, environment) = (&results.cells()[0], results.environment(&results.cells()[0]));
    assert_eq!(glue_names(environment), ["image-libraries", "system-linker"]);
    assert_eq!((&environment["apt"], &cell["runtime"]["device"]), (&json!(["lld-19"]), &json!("stand-in")));
}

#[test]
fn the_cells_own_variables_come_after_the_glue_and_devel_is_unpacked_apart_from_the_cache() {
    let matrix = "[axes]\ngfx = ['gfx1100']\n[axes.packages]\ntorch = ['2.9.1+rocm6.4']\nrocm-sdk-devel = ['7.14.0']\n\
        [axes.env]\nLD_LIBRARY_PATH = [{ label = 'added', value = '/mine:{{ inherited }}' }, '/alone', 'unset']\n\
        [[axes.custom.glue]]\nlabel = 'on'\nrocm-setup = true\n[[axes.custom.glue]]\nlabel = 'off'\n\
        [install]\nfind-links = ['wheels']\nno-index = true\n[probes.p]\nscript = 'p.py'";
    let probe = "import os, torch, rocm_sdk_devel as devel\nsite = os.path.dirname(torch.__path__[0])\n\
        print('[gfxmatrix] fact path=' + os.environ.get('LD_LIBRARY_PATH', 'none').replace(site, 'SITE'))\n\
        print('[gfxmatrix] fact unpacked=' + str(hasattr(devel, 'UNPACKED')))\n\
        print('[gfxmatrix] fact linked=' + str(os.path.exists(site + '/torch/lib/libamdhip64.so')))";
    for engine in ENGINES {
        let project = host_with(&[], matrix);
        Wheel::new("torch", "2.9.1+rocm6.4")
            .file("torch/lib/libamdhip64.so.6", "")
            .write(&project.path("wheels"));
        Wheel::new("rocm-sdk-devel", ROCM)
            .code("def init():\n    with open(__file__, 'a') as own:\n        own.write('UNPACKED = True')")
            .file(
                "rocm_sdk_devel-7.14.0.dist-info/entry_points.txt",
                "[console_scripts]\nrocm-sdk = rocm_sdk_devel:init",
            )
            .write(&project.path("wheels"));
        project.write("p.py", probe).run_matrix(engine, "--simulate gfx1100 --cells-per-gpu 2").exits(0);
        let results = project.results();
        let facts =
            |cell: &str| ["path", "unpacked", "linked"].map(|fact| results.cell(cell)["facts"][fact].clone());
        let [path, rest @ ..] = facts("glue=on LD_LIBRARY_PATH=added");
        assert!(path.as_str().unwrap().starts_with("/mine:SITE/torch/lib"), "{path}");
        assert_eq!(rest, ["True", "True"]);
        assert_eq!(facts("glue=on LD_LIBRARY_PATH=/alone")[0], "/alone");
        assert_eq!(facts("glue=on LD_LIBRARY_PATH=unset")[0], "none");
        assert_eq!(facts("glue=off LD_LIBRARY_PATH=/alone"), ["/alone", "False", "False"]);
    }
}

#[test]
fn a_workaround_can_carry_a_step() {
    let project = Project::new();
    project.write("m.toml", "[probes.p]\ncommand = ['sh', '-c', 'test -e {{ venv }}/cured']");
    project.write(
        "config/workarounds.toml",
        "[[workaround]]\nname = 'touch'\nsetup = ['touch {{ venv }}/cured']",
    );
    let search = project.run("fix m.toml --engine local --json").exits(0).json();
    assert_eq!(search["changes"], json!({"setup": "touch"}));
    assert_eq!(search["paste"], json!(["touch ${VIRTUAL_ENV}/cured"]));
}

#[test]
fn an_override_of_another_generation_is_warned_of_and_never_tried_as_a_cure() {
    let matrix = "[axes]\ngfx = ['gfx1031', 'gfx1103', 'cpu']\n[axes.env]\nHSA_OVERRIDE_GFX_VERSION = ['unset', '11.0.0']\n\
                  [probes.p]\ncommand = ['sh', '-c', 'test \"$HSA_OVERRIDE_GFX_VERSION\" = 11.0.0']";
    let project = host_with(&[], matrix);
    let warning =
        "warning: 1 cell sets HSA_OVERRIDE_GFX_VERSION=11.0.0 on gfx1031, a GPU of another generation";
    assert_eq!(project.run("plan m.toml").exits(0).says(warning).stderr.matches("warning").count(), 1);
    assert!(!project.run("plan m.toml --only gfx=gfx1103").exits(0).stderr.contains("warning"));
    project.run_matrix("local", "--only gfx=gfx1031").says(warning);
    let fix = "fix m.toml --engine local --simulate gfx1031 --json --bad gfx=gfx1031 HSA_OVERRIDE_GFX_VERSION=unset";
    let search = project.run(fix).exits(1).json();
    assert!(!search["steps"].to_string().contains("11.0.0"), "{search:#}");
}

#[test]
fn import_turns_the_glue_on_and_makes_no_cell_that_can_hang_a_gpu() {
    for (gpus, is_tried) in
        [("gfx1103", true), ("gfx1102 and gfx1036", true), ("gfx1201", false), ("Radeon", false)]
    {
        let project = Project::new();
        let report = format!(
            "torch fails on my {gpus}\n\n$ export HSA_OVERRIDE_GFX_VERSION=11.0.0\n$ python -c 'import torch'\n"
        );
        let matrix = project.write("report.txt", report).run("import report.txt").exits(0).stdout;
        assert!(matrix.contains("\nrocm-setup = true\n") && matrix.contains("11.0.0"), "{matrix}");
        let plan =
            project.write("m.toml", &matrix).run("plan m.toml --engine local --simulate gfx942").exits(0);
        assert!(!plan.stderr.contains("warning"), "{matrix}");
        assert_eq!(plan.stdout.contains("=11.0.0"), is_tried, "{matrix}");
    }
}

#[test]
fn no_shipped_matrix_has_a_cell_that_can_hang_a_gpu() {
    let project = Project::new();
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    project.write("readme.toml", readme.split("```toml").nth(1).unwrap().split("```").next().unwrap());
    let files = walkdir::WalkDir::new(repository().join("matrices"))
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    for file in files
        .filter(|file| file.extension().is_some_and(|end| end == "toml"))
        .chain([project.path("readme.toml")])
    {
        let plan = project.run(&format!("plan {} --engine local --simulate gfx942", file.display())).exits(0);
        assert!(!plan.stderr.contains("warning"), "{}: {}", file.display(), plan.stderr);
    }
}

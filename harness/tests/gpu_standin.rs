//! Real ROCm runtimes over the stand-in driver, in Docker.

use crate::support::gpu::{ensure_standin, host_with};
use crate::support::{Project, Ran, repository};

const HIP6: &str = r#"
[axes]
image = ["gfxmatrix-standin-hip6"]
gfx = ["gfx1100"]
[axes.env]
STANDIN_GPUS = ["gfx1100"]
"#;

#[track_caller]
fn assert_all_simulated(project: &Project) {
    for cell in project.results().cells() {
        assert_eq!((&cell["evidence"], &cell["gpu_used"]), (&"simulated".into(), &false.into()), "{cell:#}");
    }
}

#[test]
fn rocrand_crashes_on_gfx1031_and_the_report_names_the_override() {
    ensure_standin("gfxmatrix-standin");
    let matrix = r#"
        [axes]
        image = ["gfxmatrix-standin"]
        gfx = ["gfx1031"]
        [axes.env]
        STANDIN_GPUS = ["gfx1031"]
        HSA_OVERRIDE_GFX_VERSION = ["unset", "10.3.0"]
        [probes.rocrand]
        command = ["python3", "/opt/standin/rocrand_uniform.py"]"#;
    let project = host_with(&[], matrix);
    project.run_matrix("docker", "--simulate gfx1031").exits(1);
    let results = project.results();
    let crashed = results.cell("HSA_OVERRIDE_GFX_VERSION=unset");
    assert_eq!((&crashed["verdict"], &crashed["kind"]), (&"crash".into(), &"no-binary-for-gpu".into()));
    assert!(crashed["error"].as_str().unwrap().contains("hipErrorNoBinaryForGpu"), "{crashed:#}");
    let library = &crashed["runtime"]["libraries"][0];
    assert!(library["version"].as_str().unwrap().starts_with("5.2"), "a crash has its facts too: {library}");
    let started = results.cell("HSA_OVERRIDE_GFX_VERSION=10.3.0");
    assert_eq!(started["verdict"], "pass");
    assert_eq!(
        (&started["gfx"], &started["runtime"]["reported_gfx"]),
        (&"gfx1031".into(), &"gfx1030".into())
    );
    assert_eq!(results.0["causes"][0]["when"], serde_json::json!({"HSA_OVERRIDE_GFX_VERSION": ["unset"]}));
    assert_all_simulated(&project);
    let page = project.read("out/index.html");
    let shown = regex::Regex::new(r"(?s)<script.*?</script>|<style.*?</style>|<[^>]*>")
        .unwrap()
        .replace_all(&page, " ");
    assert!(shown.contains("HSA_OVERRIDE_GFX_VERSION") && shown.contains("simulated"), "{shown}");
}

#[test]
fn real_quadrants_launches_then_fails_for_its_numbers_and_never_passes_without_hip() {
    ensure_standin("gfxmatrix-standin-hip6");
    let images = r#"["gfxmatrix-standin-hip6", "gfxmatrix-base:bookworm"]"#;
    let matrix = HIP6.replace(r#"["gfxmatrix-standin-hip6"]"#, images)
        + "[axes.packages]\nquadrants = ['1.3.3']\n[probes.quadrants]\nbuiltin = 'quadrants'\n[probes.hip]\nbuiltin = 'hip'\n\
           [probes.own]\nscript = 'own.py'";
    let project =
        host_with(&[], &(matrix + "\n[[exclude]]\nimage = 'gfxmatrix-standin-hip6'\nprobe = 'own'"));
    project.write("own.py", "import quadrants as qd\nqd.init(arch=qd.amdgpu)\n");
    project.run_matrix("docker", "--simulate gfx1100 --cells-per-gpu 2").exits(1);
    let results = project.results();
    let launched = results.cell("image=gfxmatrix-standin-hip6 probe=quadrants");
    let ending = ["verdict", "kind", "stage"].map(|field| launched[field].as_str().unwrap());
    assert_eq!(ending, ["fail", "wrong-result", "reduce"], "{}", project.log(launched));
    assert_eq!(
        (&launched["facts"]["backend"], &launched["runtime"]["device"]),
        (&"amdgpu".into(), &"stand-in".into())
    );
    assert!(launched["runtime"]["lld"]["version"].as_str().unwrap().starts_with("19."));
    assert_eq!(results.cell("image=gfxmatrix-standin-hip6 probe=hip")["stage"], "fill");
    for (probe, verdict) in [("quadrants", "fallback"), ("own", "fallback"), ("hip", "fail")] {
        assert_eq!(results.cell(&format!("image=gfxmatrix-base:bookworm probe={probe}"))["verdict"], verdict);
    }
    assert_all_simulated(&project);
}

#[test]
fn two_hip_runtimes_in_one_process_are_flagged() {
    ensure_standin("gfxmatrix-standin-hip6");
    let matrix = HIP6.to_owned()
        + "[probes.one]\nscript = 'load.py'\n[probes.two]\nscript = 'load.py'\nargs = ['again']";
    let project = host_with(&[], &matrix);
    let script = "import ctypes, os, shutil, sys\nctypes.CDLL('libamdhip64.so')\n\
        if sys.argv[1:]: ctypes.CDLL(os.path.abspath(shutil.copy('/opt/rocm/lib/libamdhip64.so', 'libamdhip64.so.7')))";
    project.write("load.py", script).run_matrix("docker", "--simulate gfx1100").exits(0);
    let flagged = |probe| project.results().cell(probe)["runtime"]["duplicate_runtime"].clone();
    assert_eq!([flagged("probe=one"), flagged("probe=two")], [false, true]);
}

#[test]
fn an_images_own_override_and_user_are_honoured() {
    ensure_standin("gfxmatrix-standin");
    let matrix = r#"
        [axes]
        image = [{ dockerfile = "image/Dockerfile" }]
        gfx = ["gfx1031"]
        [probes.rocrand]
        command = ["sh", "-c", "id -u; python3 /opt/standin/rocrand_uniform.py"]
        [probes.without]
        command = ["python3", "/opt/standin/rocrand_uniform.py"]
        env = { HSA_OVERRIDE_GFX_VERSION = "unset" }"#;
    let project = host_with(&["gfx1031"], matrix);
    let dockerfile =
        "FROM gfxmatrix-standin\nENV STANDIN_GPUS=gfx1031 HSA_OVERRIDE_GFX_VERSION=10.3.0\nUSER 4321\n";
    project.write("image/Dockerfile", dockerfile).run_matrix("docker", "").exits(1);
    let results = project.results();
    assert_eq!(results.verdicts(), ["pass", "crash"]);
    assert!(project.log(&results.cells()[0]).starts_with("4321\n"));
    assert_eq!(results.cells()[0]["env"], serde_json::json!({"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}));
    assert_eq!(results.cells()[1]["env"], serde_json::json!({}));
}

#[test]
fn the_hardware_check_is_not_fooled_by_the_stand_in_and_its_hang_condemns_no_gpu() {
    ensure_standin("gfxmatrix-standin-hip6");
    let shipped = std::fs::read_to_string(repository().join("matrices/gpu-check.toml")).unwrap();
    let matrix = shipped.replace("rocm/dev-ubuntu-24.04:7.2.4-complete", "gfxmatrix-standin-hip6");
    let project = host_with(&["gfx1100"], &(matrix + "[axes.env]\nSTANDIN_GPUS = ['gfx1100']"));
    let mut check = project.program(repository().join("scripts/gpu-check"));
    check.args(["--matrix", "m.toml", "--out", "out"]);
    check.args(
        ["hip", "quadrants", "idle", "overrun", "hip-afterwards"]
            .map(|probe| format!("--only=probe={probe}")),
    );
    let ran = Ran::of(&mut check).exits(1).says("checking gfx1100");
    assert_eq!(project.results().verdicts(), ["fail", "fail", "pass", "timeout", "fail"]);
    for line in [
        "FAILED  gfx1100 hip: the evidence is measured",
        "FAILED  gfx1100 hip: the GPU counts as used",
        "ok      gfx1100 hip: both runtimes have versions",
        "ok      gfx1100 hip: the cell sees one GPU",
        "ok      gfx1100 idle: the GPU counts as unused",
        "ok      gfx1100 idle: no queue was seen",
        "FAILED  gfx1100 quadrants: it had a queue on its own GPU, and on no other",
    ] {
        assert!(ran.stdout.contains(line), "no {line:?} in\n{}", ran.stdout);
    }
}

//! The check of a GPU after a hang, and the backtrace of a crash.

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::support::gpu::{apt_ensure, host_with};
use crate::support::{ENGINES, Project, Ran, wait_until};

/// A GPU that works unless its `broken-N` file exists. `hang` breaks it; with `HEALS` the next try mends it.
const GPU: &str = r#"
import os, sys, time
os.chdir(sys.argv[1])
broken = "broken-" + os.environ["ROCR_VISIBLE_DEVICES"]
open(os.environ["GFXMATRIX_STANDIN_MARK"], "w")
if os.environ["STEP"] == "hang":
    open(broken, "w")
    if os.environ.get("FAULT"):
        sys.exit(os.environ["FAULT"])
    time.sleep(600)
if os.path.exists(broken):
    if os.environ.get("HEALS"):
        os.remove(broken)
    sys.exit("hipErrorNoDevice")
"#;

fn run_with_a_hang(targets: &[&str], variables: &str, recovery: &str) -> (Project, Ran) {
    let matrix = format!(
        "timeout = '4s'\n[axes]\ngfx = ['gfx1100']\n[axes.env]\nSTEP = ['before', 'hang', 'after', 'last']\n{variables}\n\
         [probes.p]\nscript = 'gpu.py'\nargs = ['@ROOT@']"
    );
    let project = host_with(targets, &matrix);
    project.write("gpu.py", GPU);
    let ran = Ran::of(project.run_command("local", "--jobs 1").env("GFXMATRIX_GPU_RECOVERY", recovery));
    (project, ran)
}

#[test]
fn the_next_cell_waits_until_the_gpu_has_recovered() {
    let (project, ran) = run_with_a_hang(&["gfx1100"], "HEALS = ['1']", "2m");
    ran.exits(1).says("checking gfx1100 (renderD128)");
    assert_eq!(project.results().verdicts(), ["pass", "timeout", "pass", "pass"]);
}

#[test]
fn the_cells_of_a_lost_gpu_are_errors_and_nothing_is_blamed_for_them() {
    let (project, ran) =
        run_with_a_hang(&["gfx1100"], "FAULT = ['HW Exception by GPU node-1 reason :GPU Hang']", "0s");
    ran.exits(3).says("did not recover");
    let results = project.results();
    assert_eq!(results.verdicts(), ["pass", "fail", "error", "error"]);
    assert!(results.cells()[2]["error"].as_str().unwrap().contains("no gfx1100 GPU is left"));
    assert!(!results.0["causes"].to_string().contains("after"), "{}", results.0["causes"]);
}

#[test]
fn the_cells_of_a_lost_gpu_go_to_another() {
    let (project, ran) =
        run_with_a_hang(&["gfx1100"; 2], "FAULT = ['Memory access fault by GPU node-1']", "0s");
    ran.exits(1).says("renderD128) did not recover");
    let results = project.results();
    assert_eq!(results.verdicts(), ["pass", "fail", "pass", "pass"]);
    assert_eq!(results.cells()[3]["gpus"][0]["render_minor"], 129);
}

#[test]
fn a_gpu_whose_node_goes_away_in_a_hang_is_taken_out() {
    let matrix = "[axes]\ngfx = ['gfx1100']\n[probes.hang]\ncommand = ['sh', '-c', 'echo hanging; sleep 600']\n\
        timeout = '5s'\n[probes.after]\ncommand = ['true']";
    for engine in ENGINES {
        let project = host_with(&["gfx1100"], matrix);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let has_logs = || project.path(".gfxmatrix/logs").exists();
                wait_until("the hang", || {
                    has_logs() && !project.files_holding(&[".gfxmatrix/logs"], "hanging").is_empty()
                });
                std::fs::remove_file(project.path("sysroot/dev/dri/renderD128")).unwrap();
            });
            Ran::of(project.run_command(engine, "").env("GFXMATRIX_GPU_RECOVERY", "0s"))
                .exits(3)
                .says("did not recover");
        });
        assert_eq!(project.results().verdicts(), ["timeout", "error"]);
    }
}

#[test]
fn a_driver_that_is_lost_in_one_hang_takes_out_every_gpu() {
    let matrix = "[axes]\ngfx = ['gfx1100']\n[probes.hang]\n\
        command = ['sh', '-c', 'rm @ROOT@/sysroot/dev/kfd; echo GPU Hang; false']\n[probes.after]\ncommand = ['true']";
    let project = host_with(&["gfx1100"; 2], matrix);
    let mut run = project.run_command("local", "--jobs 1");
    Ran::of(run.env("GFXMATRIX_GPU_RECOVERY", "0s")).exits(3).says("renderD129) did not recover");
    assert_eq!(project.results().verdicts(), ["fail", "error"]);
}

#[test]
fn a_gpu_that_is_broken_from_the_start_runs_no_cell() {
    let project = host_with(
        &["gfx1100"; 2],
        "[axes]\ngfx = ['gfx1100']\n[axes.env]\nN = ['1', '2', '3']\n[probes.p]\nneeds-gpu = false\ncommand = ['true']",
    );
    // No device has this number, so opening it gives ENXIO.
    let node = project.path("sysroot/dev/dri/renderD128");
    std::fs::remove_file(&node).unwrap();
    mknodat(CWD, &node, FileType::CharacterDevice, Mode::RWXU, makedev(1, 200)).unwrap();
    let mut run = project.run_command("local", "--jobs 1");
    Ran::of(run.env("GFXMATRIX_GPU_RECOVERY", "0s")).exits(3).says("renderD128) does not work");
    assert_eq!(project.results().verdicts(), ["error", "pass", "pass"]);
}

#[test]
fn a_crash_is_run_again_under_a_debugger_and_keeps_its_verdict() {
    apt_ensure(&["gdb"]);
    let matrix = "[probes.crash]\nscript = 'crash.py'\nargs = ['two words; $HOME']\nenv = { LD_LIBRARY_PATH = '/kept' }\n\
        [probes.shy]\ncommand = ['sh', '-c', '[ -n \"$AMD_LOG_LEVEL\" ] || kill -ABRT $$']\n[probes.fail]\ncommand = ['false']";
    let script = "import ctypes, os, sys\nprint(os.environ.get('AMD_LOG_LEVEL'), os.environ['LD_LIBRARY_PATH'], sys.argv[1:])\n\
        ctypes.string_at(0)";
    for engine in ENGINES {
        let project = host_with(&[], matrix);
        project.write("crash.py", script).run_matrix(engine, "--backtrace").exits(1);
        let results = project.results();
        assert_eq!(results.verdicts(), ["crash", "crash", "fail"]);
        let crashed = results.cell("probe=crash");
        assert_eq!(project.log(crashed), "None /kept ['two words; $HOME']\n");
        let debug = project.read(&format!("out/{}", crashed["debug_log"].as_str().unwrap()));
        let stack = debug.split_once("The thread that crashed").map_or("", |(_, stack)| stack);
        assert!(debug.contains("4 /kept ['two words; $HOME']") && stack.contains("ffi_call"), "{debug}");
        assert!(results.cell("probe=fail")["debug_log"].is_null());
    }
}

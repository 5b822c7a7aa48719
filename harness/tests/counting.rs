//! How a result counts: by the probe's word, the GPU's use and the user's rules, also when it is reused.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::gpu::host_with;
use crate::support::wheels::Wheel;
use crate::support::{Project, Ran};

const LICENCE_RULE: &str = "[[kind]]\nname = 'licence'\npatterns = ['licence checkout failed']\n";

/// A gfx1100 cell for each of the named Python programs.
fn gpu_cells(targets: &[&str], programs: &[(&str, &str)]) -> Project {
    let probe = |(name, _): &(&str, &str)| format!("[probes.{name}]\nscript = '{name}.py'\n");
    let probes: String = programs.iter().map(probe).collect();
    let project = host_with(targets, &format!("[axes]\ngfx = ['gfx1100']\n{probes}"));
    for (name, program) in programs {
        project.write(&format!("{name}.py"), format!("import os, sys\n{program}\n"));
    }
    project
}

fn of_each(project: &Project, field: &str) -> Value {
    project.results().cells().iter().map(|cell| cell[field].clone()).collect()
}

#[test]
fn a_probes_word_is_heard_behind_a_progress_bar_and_in_the_dropped_middle() {
    let bar = "sys.stderr.write('\\r 50%|#####     | 1/2')\n";
    let filler = "print('filler\\n' * 200000)\n";
    let project = gpu_cells(
        &[],
        &[
            ("bar", &format!("{bar}print('[gfxmatrix] fail: bad sum')")),
            ("host", &format!("{bar}print('[gfxmatrix] fallback: on the host')")),
            ("big", &format!("{filler}print('[gfxmatrix] fail: bad sum')\n{filler}")),
            ("quoted", "print('[gfxmatrix] fallback: no' if 1 // 0 else '')"),
        ],
    );
    project.run_matrix("local", "--simulate gfx1100").exits(1);
    assert_eq!(project.results().verdicts(), ["fail", "fallback", "fail", "fail"]);
    let errors = of_each(&project, "error");
    assert_eq!(errors.as_array().unwrap()[..3], ["bad sum", "on the host", "bad sum"]);
    assert!(errors[3].as_str().unwrap().starts_with("ZeroDivisionError"), "{errors}");
}

#[test]
fn an_unopened_gpu_is_a_fallback_unless_none_is_needed_or_there() {
    let matrix = "[axes]\ngfx = ['gfx1100']\n[probes.idle]\ncommand = ['true']\n\
        [probes.control]\ncommand = ['true']\nneeds-gpu = false\n\
        [probes.opens]\ncommand = ['sh', '-c', ': > $GFXMATRIX_STANDIN_MARK']";
    let project = host_with(&["gfx1100"], matrix);
    project.run_matrix("local", "").exits(1);
    assert_eq!(project.results().verdicts(), ["fallback", "pass", "pass"]);
    assert!(project.read("out/junit.xml").contains("never opened its GPU"));
    project.run_matrix("local", "--simulate gfx1100").exits(0);
    assert_eq!(project.results().verdicts(), ["pass"; 3]);
}

#[test]
fn a_line_about_the_cpu_yields_to_an_error_and_to_the_users_rules() {
    let stray = "print('UserWarning: video decoder: no VAAPI, falling back to CPU decoding')";
    let project = gpu_cells(
        &[],
        &[
            ("stray", stray),
            ("broken", &format!("{stray}\nraise RuntimeError('HIP error: invalid device function')")),
            ("denial", "print('will not fall back to CPU')"),
            ("own", "print('engine: software rasteriser')"),
        ],
    );
    project.run_matrix("local", "--simulate gfx1100").exits(1);
    assert_eq!(project.results().verdicts(), ["fallback", "fail", "pass", "pass"]);
    assert_eq!(project.results().cell("probe=broken")["kind"], "no-binary-for-gpu");

    let rules =
        "harmless = ['video decoder']\n[[kind]]\nname = 'cpu-fallback'\nwarnings = ['software raster']";
    project.write("config/kinds.toml", rules);
    for (flag, reused) in [("--changed", true), ("", false)] {
        project.run_matrix("local", &format!("--simulate gfx1100 {flag} --fail-on regression")).exits(0);
        assert_eq!(project.results().verdicts(), ["pass", "fail", "pass", "fallback"]);
        assert_eq!(of_each(&project, "reused"), json!([reused, reused, reused, reused]));
    }
}

#[test]
fn a_users_rule_has_the_gpu_checked() {
    let project = gpu_cells(&["gfx1100"], &[("wedge", "sys.exit('the ring is wedged')")]);
    project
        .write("config/kinds.toml", "[[kind]]\nname = 'wedged'\ntags = ['harms-gpu']\npatterns = ['wedged']");
    project.run_matrix("local", "").exits(1).says("checking gfx1100");
}

#[test]
fn a_new_rule_neither_changes_a_failure_nor_misleads_a_search() {
    let project = Project::new();
    for minor in 1..=5 {
        let code =
            if minor >= 3 { "print('licence checkout failed')\nraise RuntimeError('boom')" } else { "" };
        Wheel::new("licensed", &format!("1.{minor}")).code(code).write(&project.path("wheels"));
    }
    let matrix = "[axes.packages]\nlicensed = ['1.1', '1.2', '1.3', '1.4', '1.5']\n\
        [install]\nfind-links = ['wheels']\nno-index = true\n[probes.p]\nscript = 'p.py'";
    let ends = "--only licensed=1.1 --only licensed=1.5";
    project.write("m.toml", matrix).write("p.py", "import licensed").run_matrix("local", ends).exits(1);
    project.write("config/kinds.toml", LICENCE_RULE);
    let bisect = "bisect m.toml --engine local --json --bad licensed=1.5 --good licensed=1.1";
    assert_eq!(crate::bisect::edges(&project.run(bisect).exits(0).json()), ["licensed 1.2 1.3"]);

    project.run_matrix("local", &format!("{ends} --fail-on new-failure")).exits(0);
    assert_eq!(project.results().cell("licensed=1.5")["kind"], "licence");
    assert_eq!(project.run("diff --json").json()["changed"], json!([]));
}

#[test]
fn a_pass_on_the_hosts_system_is_not_kept_after_rocm_or_the_command_is_edited() {
    let matrix = "[probes.rocm]\ncommand = ['sh', '-c', 'grep -q ^6 $ROCM_PATH/.info/version']\n\
        [probes.program]\ncommand = ['@ROOT@/check']\n[probes.line]\ncommand = ['sh', '-c', 'sh @ROOT@/a.sh; exit']";
    let project = host_with(&[], matrix);
    project.write("rocm/.info/version", "6.4.0").write("check", "#!/bin/sh\nexit 0").write("a.sh", "exit 0");
    std::fs::set_permissions(project.path("check"), PermissionsExt::from_mode(0o755)).unwrap();
    let run = || {
        Ran::of(project.run_command("local", "--changed").env("ROCM_PATH", project.path("rocm")));
        [of_each(&project, "verdict"), of_each(&project, "reused")]
    };
    run();
    assert_eq!(run(), [json!(["pass", "pass", "pass"]), json!([true, true, true])]);
    project.write("check", "#!/bin/sh\nexit 1").write("a.sh", "exit 1");
    assert_eq!(run(), [json!(["pass", "fail", "fail"]), json!([true, false, false])]);
    project.write("rocm/.info/version", "7.0.0");
    assert_eq!(run()[0], json!(["fail", "fail", "fail"]));
}

#[test]
fn a_single_pass_does_not_stand_for_three() {
    let project = host_with(&[], "[probes.p]\ncommand = ['true']");
    for (flags, reused) in [("", false), ("--repeat 3", false), ("--repeat 3", true), ("--repeat 2", true)] {
        project.run_matrix("local", &format!("--changed {flags}")).exits(0);
        assert_eq!(of_each(&project, "reused"), json!([reused]), "{flags}");
    }
}

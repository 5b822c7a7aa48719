use std::fs::File;
use std::io::Write;

use serde_json::{Value, json};

use crate::support::{Project, Ran};

const FAULT: &str = "RuntimeError: HIP error: invalid device function";

fn explain(log: impl AsRef<[u8]>) -> Value {
    Project::new().write("a.log", log).run("explain a.log --json").exits(0).json()
}

#[test]
fn a_failure_gets_its_kind_line_causes_advice_and_source() {
    let project = Project::new();
    project.write("a.log", format!("starting\n{FAULT}\nAborted (core dumped)\n"));
    let piped = File::open(project.path("a.log")).unwrap();
    let words = Ran::of(project.command("explain -").stdin(piped)).exits(0).stdout;
    for part in
        ["no-binary-for-gpu: ", FAULT, "Likely causes:", "HSA_OVERRIDE_GFX_VERSION", "Source: https://"]
    {
        assert!(words.contains(part), "{part} in {words}");
    }
}

#[test]
fn json_tells_healthy_from_unknown() {
    assert_eq!(explain("[Quadrants] Starting on arch=x64\n")["kind"], Value::Null);
    let unknown = explain("ValueError: no mesh\n");
    assert_eq!((&unknown["kind"], &unknown["error"]), (&json!("unknown"), &json!("ValueError: no mesh")));
}

#[test]
fn logs_are_read_however_they_were_saved() {
    let utf16: Vec<u8> =
        format!("\u{feff}a\r\n{FAULT}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(FAULT.as_bytes()).unwrap();
    let binary = [&(0..=255).collect::<Vec<u8>>().repeat(50), &b"\n"[..], FAULT.as_bytes()].concat();
    for saved in [utf16, gzip.finish().unwrap(), binary] {
        assert_eq!(explain(saved)["error"], FAULT);
    }
}

#[test]
fn a_cause_in_the_middle_of_a_big_log_outranks_its_end() {
    let filler = format!("{}\n", "step ".repeat(200)).repeat(5000);
    assert_eq!(explain(format!("{filler}{FAULT}\n{filler}ValueError: later\n"))["error"], FAULT);
}

#[test]
fn what_is_no_log_is_refused() {
    let project = Project::new();
    project.run("explain absent.log").exits(2).says("cannot read absent.log");
    project.run("explain .").exits(2).says("cannot read .");
    project.run(&format!("explain {}", env!("CARGO_BIN_EXE_gfxmatrix"))).exits(2).says("not a log");
    File::create(project.path("huge.log")).unwrap().set_len(3 << 30).unwrap();
    project.run("explain huge.log").exits(2).says("limit of 2.00 GiB");
}

#[test]
fn a_user_s_rules_outrank_ours() {
    let project = Project::new();
    project
        .write("a.log", format!("{FAULT}\nlicence server is down\n"))
        .write(
            "mine.toml",
            "[[kind]]\nname = 'licence'\nadvice = 'Call IT.'\npatterns = ['Licence server']\n",
        )
        .write("config/kinds.toml", "[[kind]]\nname = 'gpu-hang'\npatterns = ['is down$']\n");
    let run = |flags: &str| {
        let mut command = project.command(&format!("explain a.log --json {flags}"));
        Ran::of(command.env("GFXMATRIX_CONFIG", project.path("config"))).exits(0).json()
    };
    assert_eq!(run("--rules mine.toml")["advice"], "Call IT.");
    assert_eq!(run("")["title"], "The GPU hung or was reset");
    assert!(project.run("explain --list --rules mine.toml").exits(0).stdout.contains("licence"));
}

#[test]
fn a_mistake_in_rules_names_its_file_and_cause() {
    let mistakes = [
        ("[[kind]]\nname = 'a'\npatterns = ['(']", "unclosed group"),
        ("[[kind]]\nname = 'a'\npatterns = ['x|']", "matches every line"),
        ("[[kind]]\nname = 'a'\npattern = ['x']", "unknown field `pattern`"),
        ("[[kind]]\nname = '<b>'", "not a kind's name"),
    ];
    for (rules, cause) in mistakes {
        let project = Project::new();
        project.write("a.log", "").write("mine.toml", rules);
        project.run("explain a.log --rules mine.toml").exits(2).says("mine.toml").says(cause);
    }
}

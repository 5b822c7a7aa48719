use std::sync::LazyLock;

use serde_json::{Value, json};

use super::*;
use crate::domain::diagnosis::tests::{fixtures, fuzz};

static TARGETS: LazyLock<Targets> = LazyLock::new(Targets::builtin);
static RULES: LazyLock<Rules> = LazyLock::new(Rules::builtin);

fn read(text: &str) -> Report {
    Report::read(&crate::util::input::decode(text.as_bytes()), &TARGETS, &RULES).unwrap()
}

fn sample(name: &str) -> String {
    std::fs::read_to_string(fixtures("pastes").join(name)).unwrap()
}

#[test]
fn samples_give_their_facts_however_they_are_pasted() {
    let expected: serde_json::Map<_, _> = serde_json::from_str(&sample("expected.json")).unwrap();
    let forms = [("", ""), ("> ", "\r"), ("> > ", ""), ("    ", "  "), ("\t", ""), ("\x1b[32m", "\x1b[0m")];
    for (name, expected) in expected {
        let forms = forms.map(|(before, after)| {
            sample(&name).lines().flat_map(|line| [before, line, after, "\n"]).collect()
        });
        for text in forms.into_iter().chain([json!({"body": sample(&name)}).to_string()]) {
            let report = read(&text);
            assert_eq!(json!({"facts": report.facts, "kind": report.kind}), expected, "{text}");
        }
    }
}

#[test]
fn other_layouts_give_their_facts() {
    let text = format!("\n{}", sample("layouts.txt"));
    let mut wrong = Vec::new();
    for (expected, paste) in text.split("\n== ").skip(1).map(|case| case.split_once('\n').unwrap()) {
        let found = json!(read(paste).facts);
        if found != serde_json::from_str::<Value>(expected).unwrap() {
            wrong.push(format!("{paste}\nexpected {expected}\n   found {found}\n"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn only_the_reporter_s_comments_are_read() {
    let post = |login, body| json!({"author": {"login": login}, "body": body});
    let mut issue = post("reporter", "It hangs.\r\nROCm 6.4.1");
    issue["title"] = json!("Hang on RX 6600");
    issue["comments"] = json!([
        post("other", "Same on gfx1100, Python 3.10"),
        post("reporter", "> ROCm 7.0?\nPython 3.12.3")
    ]);
    assert_eq!(
        json!(read(&issue.to_string()).facts),
        json!({"gfx": ["gfx1032"], "rocm": "6.4.1", "python": "3.12.3"})
    );
}

#[test]
fn doubts_become_questions() {
    let asks = |text: &str, part: &str| read(text).questions.iter().any(|question| question.contains(part));
    assert!(asks("ROCm version: 6.16.13", "looks like a driver's"));
    assert!(asks("GPU: Radeon VII\nName: gfx1103", "gfx1103 (line 2, taken here) or gfx906 (line 1)"));
    assert!(asks("torch 2.9.1", "Which GPU") && !asks("gfx1100", "Which GPU"));
}

#[test]
fn what_worked_becomes_a_neighbour() {
    let report = read("Fails on ROCm 7.2.1 but works with ROCm 6.4.1. Setting HSA_ENABLE_SDMA=0 fixes it.");
    let matrix: toml::Table = Draft::new(&report, &TARGETS, &[]).toml.parse().unwrap();
    let images = ["rocm/dev-ubuntu-24.04:7.2.1-complete", "rocm/dev-ubuntu-24.04:6.4.1-complete"];
    assert_eq!(json!(matrix["axes"]["image"]), json!(images));
    assert_eq!(json!(matrix["axes"]["env"]), json!({"HSA_ENABLE_SDMA": ["unset", "0"]}));
}

#[test]
fn torch_s_version_names_its_index() {
    let cases = [
        ("2.9.1+rocm6.4", "pytorch-rocm6.4", true),
        ("2.9.1+rocm7.2.0.lw.git7e1940d4", "radeon-7.2", true),
        ("2.6.0+rocm6.4.1.git1ded221d", "radeon-6.4.1", true),
        ("2.12.0a0+rocm7.13.0a20260325", "therock", true),
        ("2.10.0.dev20250929+rocm7.0", "https://download.pytorch.org/whl/nightly/rocm7.0", true),
        ("2.12.0+rocm7.14.0", "amd-multi-arch", true),
        ("2.14.0+rocm7.14", "pytorch-rocm7.14", true),
        ("2.12.0+rocm7.15.0a20260728", "therock-multi-arch", true),
        ("2.13.0+rocm10.1.0a20260901", "therock-nightly", true),
        ("2.13.0+rocm10.0.0", "therock-stable", true),
        ("2.9.1+gitff65f5b", "pytorch-rocm6.3", false),
    ];
    for (version, index, exact) in cases {
        let build = torch_builds::reported(version, Some("6.3.2"));
        assert_eq!((&*build.index, build.exact), (index, exact), "{version}");
    }
}

#[test]
fn fuzzed_reports_put_nothing_of_their_own_in_the_matrix() {
    const INSERTIONS: &[&str] = &[
        "\n",
        "\r",
        "\"",
        "'''",
        "\\",
        "{{ x }}",
        "é",
        "\u{2028}",
        "\0",
        "\x7f",
        "\n```python\nimport os\n",
        "\n```\n",
        "<!--",
        "-->",
        "\n[probes.evil]\nscript = 'evil'\n",
        "\nexport LD_PRELOAD=/evil.so\n",
        " QD_ARCH=",
        " gfx",
        " torch ",
        "\npip install evil==1.0\n",
        " works on ",
        ". ",
        "99999999999",
        "\n### GPU\n",
    ];
    fuzz("pastes", INSERTIONS, |text| {
        let Ok(report) = Report::read(text, &TARGETS, &RULES) else { return };
        let draft = Draft::new(&report, &TARGETS, &["reported.py".to_owned()]);
        let matrix: toml::Table = draft.toml.parse().unwrap();
        let keys = |table: &toml::Value| table.as_table().unwrap().keys().cloned().collect::<Vec<_>>();
        assert_eq!(json!(matrix["probes"]), json!({report.probe: {"builtin": report.probe}}));
        assert!(keys(&matrix["axes"]["packages"]).iter().all(|name| allowlist::is_installable(name)));
        assert!(keys(&matrix["axes"]["env"]).iter().all(|name| allowlist::is_harmless(name, "1")));
        assert!(matrix.get("install").is_none_or(|install| install.get("requirements").is_none()));
        assert!(!json!(matrix).to_string().contains("{{"));
    });
}

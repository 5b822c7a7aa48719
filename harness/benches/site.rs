//! Renders a site of 10,000 cells and 90 nights, and opens it in Chromium.
//!
//! `cargo bench --features internals --bench site`. It fails if a limit is passed.
#![allow(clippy::print_stdout, dead_code)]

#[path = "../tests/browser/chromium.rs"]
mod chromium;
#[path = "../src/report/tests/samples.rs"]
mod samples;

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use self::domain::model::{Package, RunRecord};
use self::util::digest::digest;
use gfxmatrix::internals::site::{Input, Rules, domain, util, write};

const NIGHTS: u32 = 90;
const PACKAGES_PER_ENVIRONMENT: usize = 100;
const LOG_LINES: usize = 50;

/// The median seconds of `rounds` renderings for publishing, each into a new folder, and that round's folder.
fn render(record: &RunRecord, rounds: usize) -> (f64, tempfile::TempDir) {
    let store = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(store.path().join("logs/night")).unwrap();
    let chatter = "[I 02:00:01] rack9: compiled a kernel of /home/ci/venv/lib/python3.12/a.py in 0.3 s\n"
        .repeat(LOG_LINES);
    for cell in &record.cells {
        std::fs::write(store.path().join(cell.log.as_ref().unwrap()), chatter.clone() + &samples::log(cell))
            .unwrap();
    }
    let (history, rules) = (&samples::history(record, NIGHTS), &Rules::builtin());
    let input = Input { record, history, rules, log_root: store.path(), publish: true };
    let round = |_| {
        let (out, start) = (tempfile::tempdir().unwrap(), Instant::now());
        write(&input, out.path()).unwrap();
        (start.elapsed().as_secs_f64(), out)
    };
    let mut rounds: Vec<_> = (0..rounds).map(round).collect();
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    rounds.swap_remove(rounds.len() / 2)
}

fn peak_megabytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// The kilobytes that the first page loads, and the median seconds until its script has drawn it.
fn open(out: &Path) -> (f64, f64) {
    let (browser, root) = (chromium::Browser::start(), format!("file://{}/", out.display()));
    let watch = "(function watch() { if (document.body?.dataset.ready === '') \
        requestAnimationFrame(() => setTimeout(() => window.usable = performance.now())); else setTimeout(watch, 5); })()";
    browser.devtools("Page.addScriptToEvaluateOnNewDocument", serde_json::json!({"source": watch}));
    let mut seconds = [0; 3].map(|_| {
        browser.open(&format!("{root}index.html"));
        browser.wait_until("window.usable");
        browser.eval("window.usable").as_f64().unwrap() / 1e3
    });
    seconds.sort_by(f64::total_cmp);
    let requests: std::collections::BTreeSet<String> = browser.requests().into_iter().collect();
    let files = requests.iter().filter_map(|url| url.strip_prefix(&root)?.split('?').next());
    let bytes: u64 = files.map(|name| out.join(name).metadata().unwrap().len()).sum();
    browser.click(".matrix a");
    browser.wait_for("dialog[open] .history");
    (bytes as f64 / 1e3, seconds[1])
}

fn main() -> ExitCode {
    let (small, _) = render(&samples::on_cpu(), 9);
    let mut record = samples::large(25);
    for (key, environment) in &mut record.environments {
        environment.packages.extend((environment.packages.len()..PACKAGES_PER_ENVIRONMENT).map(|number| {
            Package {
                name: format!("package-{number}"),
                version: "1.2.3".into(),
                url: Some(format!(
                    "https://files.example.org/packages/{key}/package_{number}-1.2.3-py3-none-any.whl"
                )),
                sha256: Some(digest(&(key, number), 64)),
                ..Package::default()
            }
        }));
    }
    let (seconds, out) = render(&record, 3);
    let megabytes = peak_megabytes();
    let (kilobytes, usable) = open(out.path());

    println!("8 cells: {:.1} ms", small * 1e3);
    println!("{} cells, {} environments, {NIGHTS} nights:", record.cells.len(), record.environments.len());
    let figures = [
        ("rendering, s", seconds, 5.0),
        ("peak memory, MB", megabytes, 500.0),
        ("first page with its scripts, kB", kilobytes, 1000.0),
        ("until usable, s", usable, 1.0),
    ];
    for (name, figure, limit) in figures {
        println!("  {name:32} {figure:8.2}  (limit {limit})");
    }
    if figures.iter().all(|(_, figure, limit)| figure < limit) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

//! A suite's tests in the outputs, and its page in real Chromium.

use super::chromium::{Browser, ESCAPE};
use super::*;
use crate::domain::suite::tests::run;

/// On a real GPU, on a simulated one and on the CPU, with a test whose name and error are hostile.
fn record() -> RunRecord {
    let mut record = run(&["pfs", "pps", "pps"]);
    for (cell, evidence) in record.cells.iter_mut().zip([Evidence::Measured, Evidence::Simulated]) {
        (cell.gfx, cell.evidence) = ("gfx942".into(), Some(evidence));
        cell.gpu_used = Some(evidence == Evidence::Measured);
    }
    let tests = record.cells[0].tests.as_mut().unwrap();
    let note = TestNote {
        error: format!("/home/ada/x {PAYLOAD}"),
        signature: Some("odd".into()),
        ..Default::default()
    };
    let odd = (format!("b.py::t[/home/ada/x {PAYLOAD}]").into(), (TestVerdict::Fail, Some(note)));
    let all = tests.sheet.iter().map(|test| (test.id.clone(), test.ending())).chain([odd]);
    *tests = Tests::new(Sheet::new(all.collect()), true);
    record
}

#[test]
fn a_reader_finds_the_tests_that_differ_and_only_a_real_gpus_pass_is_green() {
    let (record, site, browser) = (record(), Site::empty(), Browser::start());
    let change = TestChange::between(
        record.cells[1].sheet().unwrap(),
        record.cells[0].sheet().unwrap(),
        &"0".into(),
        [0, 1],
    );
    let runs = ["2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"].map(|time| time.parse().unwrap()).to_vec();
    let tests = TestHistory { changes: change, first_runs: [("0".into(), 0)].into() };
    let causes = site.write(&record, &History { runs, tests, ..Default::default() }, true);
    assert_eq!(causes[0].summary, "1 test fails when n is 0");
    assert!(site.files().iter().all(|(_, content)| !content.contains("/home/ada")));
    assert_eq!(
        site.read("junit.xml").matches("simulated pass").count(),
        4,
        "the cell, its status and two tests"
    );

    let root = format!("file://{}/", site.out().display());
    browser.open(&format!("{root}index.html"));
    assert_has(&browser.texts("#tests")[0], &["a.py::t1 fail in 1 cell, pass in 2 cells"]);
    browser.open(&format!("{root}tests.html"));
    let rows = browser.texts(".tests tbody tr");
    assert_eq!(rows.len(), 4);
    assert_has(&rows[0], &["a.py::t0", "works on GPU", "simulated pass", "pass on CPU"]);
    assert_eq!(browser.texts(".tests .works").len(), 1);

    browser.click("#differ");
    browser.wait_until("document.querySelectorAll('.tests tbody tr').length === 2");
    browser.click(".tests tbody a");
    browser.wait_for("dialog[open] .error");
    assert_has(&browser.texts("dialog")[0], &["a.py::t1", "boom", "2026-01-02", "pass → fail"]);
    browser.press("dialog button", ESCAPE);
    browser.click(".tests tbody tr:last-child a");
    browser.wait_until("document.querySelector('dialog[open] h2')?.textContent.startsWith('b.py')");
    assert!(browser.eval("window.owned").is_null());
    browser.assert_quiet(&root);

    site.write(&on_cpu(), &History::default(), false);
    assert!(!site.out().join("tests.html").exists(), "a run with no tests keeps no stale page");
}

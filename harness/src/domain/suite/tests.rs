use proptest::prelude::*;

use super::expect::{self, Patterns};
use super::output::Sheets;
use super::table::TestTable;
use super::*;
use crate::domain::change::{Change, Diff, EarlierRuns};
use crate::domain::matrix::Expectation;
use crate::domain::model::{AxisInfo, AxisKind, Evidence, RunRecord, TestNote};
use crate::domain::verdict;

/// The cell `n=NUMBER`, with a test for each letter of a verdict. `-` is a test that it does not collect.
pub fn cell(number: usize, letters: &str) -> CellResult {
    let test = |(at, letter): (usize, char)| {
        let verdict = TestVerdict::ALL.into_iter().find(|verdict| verdict.letter() == letter)?;
        let signature = verdict.is_failure().then(|| format!("{}: boom", verdict.name()).into());
        let note = TestNote { error: "boom".to_owned(), signature, ..Default::default() };
        Some((format!("a.py::t{at}").into(), (verdict, verdict.is_bad().then_some(note))))
    };
    let sheet = Sheet::new(letters.chars().enumerate().filter_map(test).collect());
    let decide = sheet.verdicts().iter().any(|verdict| verdict.is_bad());
    let mut result = CellResult {
        id: number.to_string().into(),
        axes: [("n".into(), number.to_string())].into(),
        verdict: Verdict::Pass,
        evidence: Some(Evidence::Measured),
        tests: Some(Tests::new(sheet, decide)),
        ..Default::default()
    };
    lead_with_worst(&mut result);
    result
}

pub fn run(cells: &[impl AsRef<str>]) -> RunRecord {
    let cells =
        Vec::from_iter(cells.iter().enumerate().map(|(number, letters)| cell(number, letters.as_ref())));
    let mut record = RunRecord::default();
    let values = Vec::from_iter(cells.iter().map(|cell| cell.id.to_string()));
    record.run.axes =
        vec![AxisInfo { name: "n".into(), kind: AxisKind::Package, ordered: values.len(), values }];
    record.run.matrix = "suite".to_owned();
    RunRecord { cells, ..record }
}

fn letters(result: &CellResult) -> String {
    result.sheet().unwrap().verdicts().iter().map(|verdict| verdict.letter()).collect()
}

fn rule(patterns: &[impl ToString]) -> Expectation {
    let tests = Some(Patterns::new(patterns.iter().map(ToString::to_string).collect()));
    Expectation { when: Default::default(), tests, kind: None, error: None, reason: "known".to_owned() }
}

fn diff(old: &str, new: &str) -> Diff {
    EarlierRuns::new(&[run(&[old])]).compare(&run(&[new]))
}

fn named(changes: &[Change]) -> String {
    changes.iter().flat_map(|change| &change.tests).map(|test| test.trim_start_matches("a.py::t")).collect()
}

#[test]
fn a_pattern_names_whole_parts_of_an_id() {
    let test = "tests/test_a.py::Mul::test_x[a*b-1]";
    let matches = |pattern: &str| Patterns::new(vec![pattern.to_owned()]).matching(test).next().is_some();
    for pattern in ["tests", "tests/test_a.py", "*::test_x", "*[a\\*b-1]", "*Mul*b-1]", "*", test] {
        assert!(matches(pattern), "{pattern}");
    }
    for pattern in ["test", "test_a.py", "tests/test_a.py::Mu", "*::test", "*[a\\*]", "*b-1]*b-1]"] {
        assert!(!matches(pattern), "{pattern}");
    }
}

#[test]
fn a_cell_is_expected_only_if_all_of_its_failures_are() {
    let applied = |letters: &str, patterns: &[&str]| {
        let mut result = cell(0, letters);
        expect::apply(&[rule(patterns)], &mut result);
        (result.verdict, result.expected.is_some(), result.unexpected_pass)
    };
    assert_eq!(applied("cp", &["*t0"]), (Verdict::Crash, true, None));
    assert_eq!(applied("cf", &["*t0"]), (Verdict::Fail, false, None));
    assert_eq!(applied("fm", &["*"]), (Verdict::Fail, false, None));
    assert_eq!(applied("fp", &["*t0", "*t1"]), (Verdict::Fail, true, Some("known (*t1)".to_owned())));
    assert_eq!(applied("ps", &["*t1"]), (Verdict::Pass, false, None));
}

#[test]
fn each_change_of_a_test_is_listed_whatever_its_cell_did() {
    let news = diff("fppfpffp-", "ffmpscs-f");
    let lists = [&news.regressions, &news.fixes, &news.changed, &news.untested].map(|list| named(list));
    assert_eq!(lists, ["128", "3", "5", "467"]);
    assert!(diff("fp", "sp").fixes.is_empty(), "a skip mends nothing");
    assert_eq!(named(&diff("kp", "pf").regressions), "1", "a flaky night is a baseline for the other tests");
    assert!(diff("pp", "kp").regressions.is_empty() && diff("kp", "pp").fixes.is_empty());
}

#[test]
fn repeats_are_joined_test_by_test() {
    let whole = verdict::of_repeats(&[cell(0, "pfpfp"), cell(0, "ppffm")]).unwrap();
    assert_eq!((letters(&whole), whole.verdict), ("pkkfm".to_owned(), Verdict::Fail));
    assert_eq!(verdict::of_repeats(&[cell(0, "fp"), cell(0, "pf")]).unwrap().verdict, Verdict::Flaky);
}

#[test]
fn tests_with_one_signature_share_a_cause_only_where_their_cells_agree() {
    let found = causes::of_run(&run(&["ffsp", "fffp", "pppp", "pppf"]));
    let said = |found: &causes::TestCause| (found.tests.len(), found.cause.when["n"].join(" "));
    assert_eq!(Vec::from_iter(found.iter().map(said)), [(3, "0 1".to_owned()), (1, "3".to_owned())]);
}

#[test]
fn a_test_differs_only_among_the_cells_of_its_probe_that_ran() {
    let mut cells = run(&["pp-", "p--", "--f", ""]).cells;
    cells[2].axes.insert("probe".into(), "other".to_owned());
    (cells[3].tests, cells[3].verdict) = (None, Verdict::Skipped);
    let table = TestTable::new(&cells);
    assert_eq!(table.differing(), [1]);
    let row = Vec::from_iter(table.columns.iter().map(|column| table.verdict(1, column)));
    assert_eq!(row, [Some(TestVerdict::Pass), Some(TestVerdict::Missing), None, Some(TestVerdict::Missing)]);
}

fn runs() -> impl Strategy<Value = RunRecord> {
    prop::collection::vec("[ctfmkusxppp-]{0,8}", 1..5).prop_map(|cells| run(&cells))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(14), cases: 200, failure_persistence: None, ..Default::default() })]

    #[test]
    fn sheets_come_back_whole_and_damage_is_refused_or_harmless(record in runs(), at: prop::sample::Index, byte in "[0-9a-z: ]?") {
        let read = |text: &str| {
            let mut cells: Vec<CellResult> = serde_json::from_value(serde_json::to_value(&record.cells).ok()?).ok()?;
            serde_json::from_str::<Sheets>(text).ok()?.attach(&mut cells).ok().map(|()| cells)
        };
        let mut text = serde_json::to_string(&Sheets::of(&record.cells)).unwrap();
        prop_assert_eq!(read(&text), Some(record.cells.clone()));
        let at = at.index(text.len());
        text.replace_range(at..=at, &byte);
        for cell in read(&text).unwrap_or_default() {
            let tests = cell.tests.unwrap();
            prop_assert_eq!(tests.sheet.iter().count(), tests.counts.values().sum::<usize>());
        }
    }

    #[test]
    fn a_baseline_foresees_each_failure_and_nothing_else(record in runs()) {
        let rules = expect::baseline(&record.cells);
        for cell in &record.cells {
            let covers = |rule: &&expect::Rule| rule.when.iter().all(|(axis, values)| values.contains(&cell.axes[axis]));
            let patterns = Vec::from_iter(rules.iter().filter(covers).flat_map(|rule| rule.patterns.clone()));
            let failed = cell.sheet().unwrap().iter().filter(|test| test.verdict.is_failure());
            let failed = std::collections::BTreeSet::from_iter(failed.map(|test| test.id.to_string()));
            prop_assert_eq!(std::collections::BTreeSet::from_iter(patterns), failed);
        }
    }

    #[test]
    fn no_test_goes_from_a_pass_to_anything_else_unmentioned(old in "[ctfmkusxppp-]{8}", new in "[ctfmkusxppp-]{8}") {
        let news = diff(&old, &new);
        let (regressed, others) = (named(&news.regressions), named(&news.flaky) + &named(&news.untested));
        for (at, (before, now)) in ('0'..).zip(old.chars().zip(new.chars())).filter(|(_, (before, _))| *before == 'p') {
            prop_assert_eq!(regressed.contains(at), "ctfm".contains(now));
            prop_assert_eq!(others.contains(at), now != before && !"ctfm".contains(now));
        }
        prop_assert!(diff(&new, &new).regressions.is_empty());
    }

    #[test]
    fn each_failure_is_in_one_cause(record in runs()) {
        let found = causes::of_run(&record);
        for (result, cell) in record.cells.iter().enumerate() {
            for test in cell.sheet().unwrap().iter().filter(|test| test.verdict.is_failure()) {
                let has_it = |found: &&causes::TestCause| {
                    let is_alike = test.note.unwrap().signature.as_ref() == Some(&found.cause.signature);
                    is_alike && found.tests.contains(test.id) && found.results.contains(&result)
                };
                prop_assert_eq!(found.iter().filter(has_it).count(), 1);
            }
        }
    }
}

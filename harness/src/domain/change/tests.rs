use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::domain::model::{Environment, Host, Image, Package, Search};

/// One cell for each letter: `p`ass, `f`ail, `c`rash, fla`k`y, `e`rror, `s`kipped, or `-` for not run.
fn night(id: &str, verdicts: &str) -> RunRecord {
    let cell = |(at, letter): (usize, char)| {
        let verdict = match letter {
            'p' => Verdict::Pass,
            'f' => Verdict::Fail,
            'c' => Verdict::Crash,
            'k' => Verdict::Flaky,
            'e' => Verdict::Error,
            's' => Verdict::Skipped,
            _ => return None,
        };
        Some(CellResult {
            id: at.to_string().into(),
            axes: [("n".into(), at.to_string())].into(),
            gfx: "cpu".into(),
            verdict,
            evidence: Some(Evidence::Measured),
            signature: verdict.is_failure().then(|| verdict.name().into()),
            ..Default::default()
        })
    };
    let values = (0..verdicts.len()).map(|at| at.to_string()).collect();
    let axes = vec![AxisInfo { name: "n".into(), kind: AxisKind::Custom, values, ordered: 0 }];
    let run = RunInfo { id: id.to_owned(), axes, ..Default::default() };
    RunRecord { run, cells: verdicts.chars().enumerate().filter_map(cell).collect(), ..Default::default() }
}

/// Oldest first; the last is compared with the others.
pub fn diff_of(mut records: Vec<RunRecord>) -> Diff {
    records.reverse();
    EarlierRuns::new(&records[1..]).compare(&records[0])
}

pub fn diff(nights: &[&str]) -> Diff {
    diff_of(nights.iter().enumerate().map(|(at, verdicts)| night(&at.to_string(), verdicts)).collect())
}

fn ids(changes: &[Change]) -> String {
    changes.iter().map(|change| &*change.id).collect()
}

#[test]
fn each_change_has_its_list() {
    let diff = diff(&["pffppfs", "fpckefsf"]);
    let lists = [&diff.regressions, &diff.fixes, &diff.changed, &diff.flaky, &diff.unjudged, &diff.new];
    assert_eq!(lists.map(|list| ids(list)), ["0", "1", "2", "3", "4", "7"]);
}

#[test]
fn a_night_with_no_say_hides_nothing() {
    let diff = diff(&["ppppff", "esk-e-", "ffffpf"]);
    assert_eq!([ids(&diff.regressions), ids(&diff.fixes), ids(&diff.new)], ["0123", "4", ""]);
    assert_eq!(diff.regressions[0].old_run.as_deref(), Some("0"));
}

#[test]
fn a_failure_that_a_flaky_night_did_not_have_is_a_regression() {
    let mut nights = vec![night("0", "-ff-f"), night("1", "kkkkk"), night("2", "ffcff")];
    nights[1].cells[3..].iter_mut().for_each(|cell| cell.signature = Some("fail".into()));
    let diff = diff_of(nights);
    assert_eq!([ids(&diff.regressions), ids(&diff.new), ids(&diff.changed)], ["012", "3", ""]);
}

#[test]
fn only_the_matrix_makes_a_cell_gone() {
    assert!(diff(&["ppp", "p--"]).gone.is_empty());
    let mut new = night("new", "p--");
    new.run.excluded = vec![[("n".into(), vec!["1".to_owned()])].into()];
    let values = vec![UNSET.to_owned(), "1".to_owned()];
    new.run.axes.push(AxisInfo { name: "ADDED".into(), kind: AxisKind::Env, values, ordered: 0 });
    let gone = diff_of(vec![night("old", "pppp"), new]).gone;
    assert_eq!(gone.iter().map(|cell| &*cell.id).collect::<String>(), "13");
}

#[test]
fn a_pass_off_the_real_gpu_is_no_fix() {
    let on_gpu = |verdicts, evidence, gpu_used| {
        let mut record = night("", verdicts);
        record.cells[0] = CellResult {
            gfx: "gfx942".into(),
            evidence: Some(evidence),
            gpu_used: Some(gpu_used),
            ..record.cells[0].clone()
        };
        record
    };
    let failed = on_gpu("f", Evidence::Measured, true);
    for evidence in [Evidence::Simulated, Evidence::Reported, Evidence::Measured] {
        assert!(diff_of(vec![failed.clone(), on_gpu("p", evidence, false)]).fixes.is_empty(), "{evidence:?}");
    }
    let fell_back =
        diff_of(vec![on_gpu("p", Evidence::Measured, true), on_gpu("p", Evidence::Measured, false)]);
    assert!(fell_back.regressions[0].is_unexpected_failure());
}

fn on_hosts(results: &[(&str, &str)]) -> RunRecord {
    let mut record = night("", "-");
    for (name, verdict) in results {
        record.hosts.insert(name.to_string(), Host { name: name.to_string(), ..Default::default() });
        record.cells.push(CellResult { host: Some(name.to_string()), ..night("", verdict).cells.remove(0) });
    }
    record
}

#[test]
fn each_host_is_compared_with_itself() {
    let old = on_hosts(&[("a", "p"), ("b", "f")]);
    let same = diff_of(vec![old.clone(), on_hosts(&[("b", "f"), ("a", "p"), ("c", "f")])]);
    assert!(same.regressions.is_empty() && same.fixes.is_empty());
    let swapped = diff_of(vec![old, on_hosts(&[("a", "f"), ("b", "p")])]);
    assert_eq!(
        [&swapped.regressions[0].host, &swapped.fixes[0].host].map(|host| host.clone().unwrap()),
        ["a", "b"]
    );
}

pub fn runs_between_which_much_moved() -> (RunRecord, RunRecord) {
    let with = |host: &str, verdict, packages: &[(&str, &str, &str)], image: &str| {
        let package = |(name, version, hash): &(&str, &str, &str)| Package {
            name: name.to_string(),
            version: version.to_string(),
            sha256: Some(hash.to_string()),
            ..Default::default()
        };
        let image = Some(Image { id: format!("sha256:{image}"), ..Default::default() });
        let mut record = on_hosts(&[(host, verdict)]);
        record.cells[0].environment = Some("e".to_owned());
        let packages = packages.iter().map(package).collect();
        record.environments.insert("e".to_owned(), Environment { image, packages, ..Default::default() });
        record
    };
    let old =
        with("rack-1", "p", &[("a", "1", "x"), ("b", "1", "x"), ("c", "1", "x"), ("d", "1", "x")], "aa");
    let mut new = with("rack-2", "f", &[("a", "2", "y"), ("b", "1", "y"), ("d", "1", "x")], "bb");
    new.hosts.get_mut("rack-2").unwrap().driver = Some("6.16".to_owned());
    (old, new)
}

#[test]
fn what_moved_is_listed_and_only_a_search_names_a_culprit() {
    let (old, mut new) = runs_between_which_much_moved();
    let mut unsearched = diff_of(vec![old.clone(), new.clone()]);
    unsearched.drop_host_names();
    assert!(unsearched.regressions[0].culprits.is_empty());
    assert!(!serde_json::to_string(&unsearched.moved).unwrap().contains("rack"));

    let culprits =
        vec![Culprit { axis: "a".into(), good: "1".to_owned(), bad: "2".to_owned(), ..Default::default() }];
    new.searches.push(Search { cell: "0".into(), culprits: culprits.clone(), ..Default::default() });
    assert_eq!(diff_of(vec![old, new]).regressions[0].culprits, culprits);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    /// Whatever lies between them, each turn from pass to fail is told once, on its first night. The flaky
    /// nights here never have that failure.
    #[test]
    fn every_turn_is_told_exactly_once(history in "[pfkes-]{1,12}") {
        let nights: Vec<&str> = (0..history.len()).map(|at| &history[at..=at]).collect();
        let diffs: Vec<Diff> = (1..=nights.len()).map(|end| diff(&nights[..end])).collect();
        let with_a_say = history.replace(['e', 's', '-'], "");
        let (firm, turns) = (with_a_say.replace('k', ""), with_a_say.replace('k', "p").matches("pf").count());
        prop_assert_eq!(diffs.iter().map(|diff| diff.regressions.len()).sum::<usize>(), turns);
        prop_assert_eq!(diffs.iter().map(|diff| diff.fixes.len()).sum::<usize>(), firm.matches("fp").count());
        prop_assert!(diffs.iter().all(|diff| diff.gone.is_empty()));
    }
}

/// The night with one more axis, which has a value for each string of verdicts.
fn with_axis(verdicts: &[&str]) -> RunRecord {
    let mut record = night("", &"-".repeat(verdicts[0].len()));
    let values: Vec<String> = (0..verdicts.len()).map(|at| format!("v{at}")).collect();
    for (value, verdicts) in values.iter().zip(verdicts) {
        for mut cell in night("", verdicts).cells {
            cell.id = format!("{}{value} ", cell.id).into();
            cell.axes.insert("added".into(), value.clone());
            record.cells.push(cell);
        }
    }
    record.run.axes.push(AxisInfo { name: "added".into(), kind: AxisKind::Custom, values, ordered: 0 });
    record
}

#[test]
fn across_an_added_or_removed_axis_cells_are_compared_on_the_shared_ones() {
    let added = diff_of(vec![night("", "pff"), with_axis(&["ffpf", "pfff"])]);
    assert_eq!(
        [&added.regressions, &added.fixes, &added.new].map(|list| ids(list)),
        ["0v0 ", "2v0 ", "3v0 3v1 "]
    );
    let removed = diff_of(vec![with_axis(&["ppff", "pffp"]), night("", "fffp")]);
    assert_eq!([ids(&removed.regressions), ids(&removed.fixes)], ["01", ""]);

    let after_a_lost_night = diff_of(vec![night("", "p"), with_axis(&["e"]), with_axis(&["f", "f"])]);
    assert_eq!([ids(&after_a_lost_night.regressions), ids(&after_a_lost_night.new)], ["0v0 ", "0v1 "]);
}

#[test]
fn a_redrawn_sample_hides_no_regression() {
    let mut sample = night("", "pc--");
    sample.run.strength = Some(2);
    let diff = diff_of(vec![sample, night("", "--fcf")]);
    assert_eq!([ids(&diff.regressions), ids(&diff.new)], ["2", "34"]);
}

#[test]
fn a_run_that_lacks_evidence_has_a_gap() {
    let gaps_of = |verdicts, finished: bool| {
        let mut record = night("", verdicts);
        record.run.finished = finished.then(Timestamp::default);
        gaps::gaps(&record).len()
    };
    assert_eq!(
        [gaps_of("pfs", true), gaps_of("pe", true), gaps_of("ss", true), gaps_of("p", false)],
        [0, 1, 1, 1]
    );
    assert!(gaps::lost_job(&night("", "ppp"), &night("", "p-")).unwrap().contains("1 cell "));
    assert_eq!(gaps::lost_job(&night("", "psp"), &night("", "p-")), None);
}

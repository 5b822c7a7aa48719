use crate::domain::blame::planted::{SOUGHT, World, fail};
use crate::domain::blame::*;
use crate::domain::model::StepOutcome;

/// 17 releases and a variable; it fails with the variable set, up to the 14th release.
fn quadrants() -> World {
    let fault = vec![(0, (0..=13).collect()), (1, vec![1])];
    World::new(vec![Axis::ordered(17), Axis::unordered(2)], vec![(fault, fail(SOUGHT))])
}

/// 40 releases, which fail from number 20 on.
fn releases() -> World {
    World::new(vec![Axis::ordered(40)], vec![(vec![(0, (20..40).collect())], fail(SOUGHT))])
}

fn search(world: &mut World, good: Option<&[usize]>, bad: &[usize]) -> Report<Finding> {
    bisect(&world.space.clone(), good, bad, &Options::default(), world).unwrap()
}

fn answer(report: &Report<Finding>) -> &Answer {
    match &report.finding {
        Finding::Found(answer) => answer,
        other => panic!("no answer: {other:?}"),
    }
}

/// Each culprit's axis, good value and bad value.
fn edges(report: &Report<Finding>) -> Vec<[usize; 3]> {
    answer(report).culprits.iter().map(|edge| [edge.axis, edge.good, edge.bad]).collect()
}

const BOTH: [[usize; 3]; 2] = [[0, 14, 13], [1, 0, 1]];

#[test]
fn names_the_release_and_the_variable_within_fourteen_runs() {
    for release in 0..=13 {
        for good in [Some(&[16, 0][..]), None] {
            let report = search(&mut quadrants(), good, &[release, 1]);
            assert_eq!(edges(&report), BOTH);
            assert!(report.runs <= 14, "{} runs", report.runs);
            assert!(answer(&report).confirmed && answer(&report).confidence.is_none());
            assert_eq!(report.steps.len(), report.runs);
        }
    }
    assert_eq!(search(&mut quadrants(), Some(&[16, 0]), &[0, 1]).candidates, 34.0);
}

#[test]
fn a_stored_pass_on_one_axis_does_not_hide_the_other() {
    for stored in [vec![3, 0], vec![15, 1]] {
        let mut world = World { known: vec![(stored.clone(), Outcome::Pass)], ..quadrants() };
        let report = search(&mut world, None, &[3, 1]);
        assert_eq!((edges(&report), &answer(&report).good), (BOTH.to_vec(), &stored));
        assert!(report.runs <= 14, "{} runs", report.runs);
    }
    assert_eq!(edges(&search(&mut quadrants(), Some(&[3, 0]), &[3, 1])), [[1, 0, 1]]);
}

#[test]
fn says_which_end_is_not_as_claimed() {
    let finding = |world: &mut World, good: usize, bad: usize| search(world, Some(&[good]), &[bad]).finding;
    assert_eq!(finding(&mut releases(), 0, 5), Finding::Bad(BadEnd::Passes));
    assert_eq!(finding(&mut releases(), 25, 30), Finding::GoodFails(SOUGHT.into()));
    assert_eq!(finding(&mut releases(), 30, 30), Finding::GoodFails(SOUGHT.into()));
    let mut world = releases();
    world.space.exclusions.push(vec![(0, vec![0, 39])]);
    assert_eq!(finding(&mut world, 1, 39), Finding::Bad(BadEnd::Untestable));
    assert_eq!(finding(&mut world, 0, 30), Finding::GoodUntestable);

    let options = Options { signature: Some("another".into()), ..Options::default() };
    let report = bisect(&world.space, Some(&[1]), &[30], &options, &mut releases()).unwrap();
    assert_eq!(report.finding, Finding::Bad(BadEnd::FailsOtherwise(SOUGHT.into())));
}

#[test]
fn gives_up_within_its_budgets() {
    let hopeless = || World::new(vec![Axis::ordered(1000); 100], vec![(vec![], fail(SOUGHT))]);
    let report = search(&mut hopeless(), None, &[5; 100]);
    assert_eq!((report.finding, report.runs), (Finding::NoGood, Options::default().budget));

    let options = Options { max_runs: 5, ..Options::default() };
    let report = bisect(&releases().space, Some(&[0]), &[39], &options, &mut releases()).unwrap();
    assert_eq!((report.finding, report.runs), (Finding::Undecided, 5));
}

#[test]
fn searches_a_space_too_large_to_list() {
    let fault = vec![(17, (700..1000).collect()), (80, (123..1000).collect())];
    let mut world = World::new(vec![Axis::ordered(1000); 120], vec![(fault, fail(SOUGHT))]);
    let report = search(&mut world, Some(&[0; 120]), &[999; 120]);
    assert_eq!(edges(&report), [[17, 699, 700], [80, 122, 123]]);
    assert!(report.runs <= 44 && report.candidates.is_finite(), "{} runs", report.runs);
}

#[test]
fn steps_round_a_hole_and_gives_a_range_where_it_hides_the_boundary() {
    for blocker in [Outcome::Untestable, fail("other")] {
        for (hole, edge, untested) in
            [(10..19, [0, 19, 20], vec![]), (18..22, [0, 17, 22], vec![18, 19, 20, 21])]
        {
            let mut world = releases();
            world.regions.insert(0, (vec![(0, hole.collect())], blocker.clone()));
            let report = search(&mut world, Some(&[0]), &[39]);
            assert_eq!((edges(&report), &answer(&report).culprits[0].untested), (vec![edge], &untested));
        }
    }
}

#[test]
fn axes_that_must_move_together_are_searched_and_reported_together() {
    let mut world =
        World::new(vec![Axis::ordered(16); 2], vec![(vec![(0, (11..16).collect())], fail(SOUGHT))]);
    let others = |value| (0..16).filter(|&other| other != value).collect();
    world.space.exclusions = (0..16).map(|value| vec![(0, vec![value]), (1, others(value))]).collect();
    let report = search(&mut world, Some(&[0, 0]), &[15, 15]);
    assert_eq!(edges(&report), [[0, 10, 11], [1, 10, 11]]);
    assert_eq!(answer(&report).culprits[0].together_with, [1]);
    assert_eq!(report.runs, 10);
}

#[test]
fn an_axis_needed_only_to_get_past_another_failure_is_not_blamed() {
    let regions = vec![(vec![(0, vec![1]), (1, vec![0])], fail("other")), (vec![(0, vec![1])], fail(SOUGHT))];
    let report = search(&mut World::new(vec![Axis::unordered(2); 2], regions), Some(&[0, 0]), &[1, 1]);
    assert_eq!(edges(&report), [[0, 0, 1]]);
    let companion = Companion { axis: 1, good: 0, bad: 1, otherwise: StepOutcome::OtherFailure };
    assert_eq!(answer(&report).companions, [companion]);
}

#[test]
fn resumes_without_repeating_a_run() {
    let whole = search(&mut quadrants(), Some(&[16, 0]), &[0, 1]);
    for patience in 0..whole.runs {
        let mut first = World { patience, ..quadrants() };
        let error = bisect(&first.space.clone(), Some(&[16, 0]), &[0, 1], &Options::default(), &mut first);
        assert_eq!(error.unwrap_err().to_string(), "interrupted");
        let resumed = search(&mut World { known: first.history, ..quadrants() }, Some(&[16, 0]), &[0, 1]);
        assert_eq!(resumed.finding, whole.finding);
        assert_eq!(resumed.runs, (whole.runs - patience).max(5));
    }
}

#[test]
fn a_stored_result_is_never_the_last_word() {
    let mut world = World { known: vec![(vec![25], Outcome::Pass), (vec![26], fail(SOUGHT))], ..releases() };
    let report = search(&mut world, Some(&[0]), &[39]);
    assert_eq!(edges(&report), [[0, 19, 20]]);
    assert!(report.flaky && answer(&report).confidence.unwrap() >= 0.98);

    let mut world = World { known: vec![(vec![5], fail(SOUGHT))], ..releases() };
    assert_eq!(search(&mut world, Some(&[0]), &[39]).finding, Finding::Vanished(vec![5]));
}

#[test]
fn idle_gpus_cut_the_number_of_batches() {
    let mut world = World { width: 4, ..releases() };
    assert_eq!(edges(&search(&mut world, Some(&[0]), &[39])), [[0, 19, 20]]);
    assert!(world.batches <= 7, "{} batches", world.batches);
}

#[test]
fn prefers_a_built_environment_only_near_the_midpoint() {
    for (cheap, first) in [(22, 22), (3, 19)] {
        let mut world = World { cheap: vec![vec![cheap]], ..releases() };
        assert_eq!(search(&mut world, Some(&[0]), &[38]).steps[2].point, [first]);
    }
}

#[test]
fn a_fault_that_the_bad_point_lacks_is_not_blamed_for_looking_the_same() {
    for [decoy, guilty, needed] in [[0, 1, 2], [1, 0, 2], [2, 1, 0], [1, 2, 0], [0, 2, 1], [2, 0, 1]] {
        let only_near_good = vec![(decoy, vec![1]), (needed, vec![0])];
        let faults = vec![(only_near_good, fail(SOUGHT)), (vec![(guilty, vec![1])], fail(SOUGHT))];
        let report = search(&mut World::new(vec![Axis::unordered(2); 3], faults), Some(&[0; 3]), &[1; 3]);
        assert_eq!((edges(&report), &answer(&report).companions[..]), (vec![[guilty, 0, 1]], &[][..]));
    }
    for [mended, guilty] in [[0, 1], [1, 0]] {
        let faults = vec![(vec![(mended, vec![1])], fail(SOUGHT)), (vec![(guilty, vec![2])], fail(SOUGHT))];
        let report = search(&mut World::new(vec![Axis::ordered(3); 2], faults), Some(&[0; 2]), &[2; 2]);
        assert_eq!(edges(&report), [[guilty, 1, 2]]);
    }
}

#[test]
fn of_two_causes_that_look_alike_one_is_the_culprit_and_the_other_is_named_too() {
    let faults = [1, 3].map(|axis| (vec![(axis, vec![1])], fail(SOUGHT))).to_vec();
    let report = search(&mut World::new(vec![Axis::unordered(2); 5], faults), Some(&[0; 5]), &[1; 5]);
    let ([culprit], [other]) = (&answer(&report).culprits[..], &answer(&report).companions[..]) else {
        panic!("{report:?}")
    };
    assert_eq!([culprit.axis.min(other.axis), culprit.axis.max(other.axis)], [1, 3]);
    assert_eq!(other.otherwise, StepOutcome::SameFailure);
}

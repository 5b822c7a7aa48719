//! Properties over seeded, planted cases.

use crate::domain::blame::planted::*;
use crate::domain::blame::*;

fn repeating(repeat: usize) -> Options {
    Options { repeat, ..Options::default() }
}

#[test]
fn with_nothing_in_the_way_every_answer_is_exact() {
    assert_eq!(score(500, &Options::default(), |seed| Case::mixed(seed, false)).exact, 500);
}

#[test]
fn other_faults_holes_and_exclusions_never_cause_a_wrong_answer() {
    let score = score(2000, &Options::default(), |seed| {
        let mut case = Case::mixed(seed, true);
        case.world.width = [1, 1, 2, 5][seed as usize % 4];
        case
    });
    assert_eq!((score.wrong, score.unanswered), (0, 0), "{score:?}");
    // An obstacle often lies right on an edge, and then a range is the only true answer.
    assert!(score.avoidably * 20 <= score.exact, "{score:?}");
}

#[test]
fn the_evidence_is_true_even_where_outcomes_follow_no_rule() {
    let outcomes =
        [Outcome::Pass, Outcome::Pass, fail(SOUGHT), fail(SOUGHT), fail("other"), Outcome::Untestable];
    let axes = vec![Axis::ordered(5), Axis { values: 4, ordered: 3 }, Axis::unordered(3), Axis::unordered(2)];
    let mut answers = 0;
    for seed in 0..600 {
        let mut random = Random(seed);
        let mut point = || -> Point { axes.iter().map(|axis| random.below(axis.values)).collect() };
        let (good, bad) = (point(), point());
        let mut regions: Vec<(Region, Outcome)> = (0..200)
            .map(|index| if index == 0 { bad.clone() } else { point() })
            .map(|point| point.into_iter().map(|value| vec![value]).enumerate().collect())
            .zip(outcomes.iter().cycle().skip(2).cloned())
            .collect();
        let exclusions = vec![regions.remove(199).0[..2].to_vec()];
        let mut world = World { width: 1 + seed as usize % 3, ..World::new(axes.clone(), regions) };
        world.space.exclusions = exclusions;
        let good = Some(&good[..]).filter(|good| world.truth(good) == Outcome::Pass);
        let report = bisect(&world.space.clone(), good, &bad, &repeating(1), &mut world).unwrap();
        assert_ne!(report.finding, Finding::Undecided, "seed {seed}");
        let Finding::Found(answer) = report.finding else { continue };
        answers += 1;
        assert_eq!(world.truth(&answer.failing), fail(SOUGHT));
        for edge in answer.culprits {
            assert_eq!((world.truth(&edge.fails), world.truth(&edge.passes)), (fail(SOUGHT), Outcome::Pass));
            assert_eq!((edge.fails[edge.axis], edge.passes[edge.axis]), (edge.bad, edge.good));
            let changed = edge.fails.iter().zip(&edge.passes).filter(|(a, b)| a != b).count();
            assert_eq!(changed, edge.together_with.len() + 1);
        }
    }
    assert!(answers > 450, "{answers} answers");
}

#[test]
fn stored_results_save_runs_and_change_no_answer() {
    let with_store = |seed| {
        let mut case = Case::mixed(seed, false);
        for _ in 0..30 {
            let point: Point = (0..case.bad.len())
                .map(|axis| [&case.good, &case.bad][case.world.random.below(2)][axis])
                .collect();
            case.world.known.push((point.clone(), case.world.truth(&point)));
        }
        case
    };
    let (stored, bare) =
        (score(200, &repeating(1), with_store), score(200, &repeating(1), |at| Case::mixed(at, false)));
    assert_eq!(stored.exact, 200);
    assert!(stored.mean_runs < bare.mean_runs - 2.0, "{stored:?} against {bare:?}");
}

#[test]
fn with_no_good_point_each_culprit_named_is_a_true_one() {
    let mut complete = 0;
    for seed in 0..500 {
        let mut case = Case::mixed(seed, seed % 2 == 0);
        let report =
            bisect(&case.world.space.clone(), None, &case.bad, &repeating(1), &mut case.world).unwrap();
        let Finding::Found(answer) = report.finding else { panic!("seed {seed}: {:?}", report.finding) };
        let mut alone = answer.culprits.iter().filter(|edge| edge.together_with.is_empty());
        assert!(alone.all(|edge| case.crosses(edge.axis, edge.good, edge.bad)), "seed {seed}");
        complete += usize::from(case.grade(&answer) != Grade::Wrong);
    }
    assert!(complete >= 450, "{complete} of 500");
}

#[test]
fn finds_variables_among_32_within_the_run_target() {
    for culprits in 1..=4 {
        for obstacle in Obstacle::ALL {
            let score = score(40, &Options::default(), |seed| Case::variables(seed, culprits, obstacle));
            let limit = match obstacle {
                // A miss that the manual lists: one more variable must be found. It may not grow.
                Obstacle::Entangled => 1.1 * run_target(culprits + 1),
                _ => run_target(culprits),
            };
            assert!(score.exact == 40 && score.mean_runs <= limit, "{culprits} {obstacle:?} {score:?}");
        }
    }
}

#[test]
fn a_failure_that_shows_half_the_time_is_still_found() {
    for repeat in [3, 5] {
        let score = score(200, &repeating(repeat), flaky_case);
        assert!(score.exact >= 190, "{score:?}");
    }
}

#[test]
fn without_repeats_a_disagreement_turns_the_search_tolerant() {
    let (mut stated, mut right) = (0, 0);
    for seed in 0..300 {
        if let (grade, Finding::Found(Answer { confidence: Some(_), .. }), _) =
            flaky_case(seed).solve(&repeating(1))
        {
            stated += 1;
            right += usize::from(grade == Grade::Exact);
        }
    }
    assert!(stated >= 100 && right * 100 >= stated * 95, "{right} of {stated}");
}

#[test]
fn a_failure_that_shows_one_time_in_four_is_found_with_no_flag_and_hardly_ever_confirmed_wrongly() {
    let [fresh, stored] =
        [false, true].map(|is_stored| score(200, &Options::default(), |seed| rare_case(seed, 25, is_stored)));
    assert!(fresh.exact.min(stored.exact) >= 180, "{fresh:?} {stored:?}");
    assert!(fresh.wrongly_confirmed + stored.wrongly_confirmed < 4, "{fresh:?} {stored:?}");
}

#[test]
fn a_failure_with_a_flaky_history_is_never_taken_as_steady() {
    let options = Options { flaky: true, ..Options::default() };
    let (grade, finding, _) = Case::mixed(1, false).solve(&options);
    assert!(grade == Grade::Exact && matches!(finding, Finding::Found(Answer { confidence: Some(_), .. })));
}

#[test]
fn every_cure_passes_and_has_no_needless_change() {
    for seed in 0..500 {
        let Case { mut world, bad, .. } = Case::mixed(seed, true);
        let space = world.space.clone();
        let report = fix(&space, &bad, &[], &Options::default(), &mut world).unwrap();
        let Remedy::Found(cure) = report.finding else { panic!("seed {seed}: {:?}", report.finding) };
        assert_eq!(world.truth(&cure.point), Outcome::Pass);
        for (axis, _) in cure.changes {
            let mut smaller = cure.point.clone();
            smaller[axis] = bad[axis];
            assert!(!space.allows(&smaller) || world.truth(&smaller) != Outcome::Pass, "seed {seed}");
        }
    }
}

use crate::domain::blame::planted::{Region, SOUGHT, World, fail};
use crate::domain::blame::*;

/// An override with three values, and five variables. It fails unless a region says otherwise.
fn world(mut regions: Vec<(Region, Outcome)>) -> World {
    regions.push((vec![], fail(SOUGHT)));
    World::new([vec![Axis::unordered(4)], vec![Axis::unordered(2); 5]].concat(), regions)
}

fn at(changes: &[Change]) -> Region {
    changes.iter().map(|&(axis, value)| (axis, vec![value])).collect()
}

fn workarounds() -> Vec<Vec<Change>> {
    [(0, 1), (0, 2), (0, 3), (1, 1), (2, 1), (3, 1), (4, 1), (5, 1)].map(|change| vec![change]).into()
}

fn cure(world: &mut World, workarounds: &[Vec<Change>], options: &Options) -> (Cure, usize) {
    let space = world.space.clone();
    let report = fix(&space, &vec![0; space.axes.len()], workarounds, options, world).unwrap();
    match report.finding {
        Remedy::Found(cure) => (cure, report.runs),
        other => panic!("no cure: {other:?}"),
    }
}

#[test]
fn the_first_workaround_takes_five_runs() {
    let (cure, runs) =
        cure(&mut world(vec![(at(&[(0, 1)]), Outcome::Pass)]), &workarounds(), &Options::default());
    assert_eq!((cure.changes, cure.workarounds, runs), (vec![(0, 1)], vec![0], 5));
    assert!(cure.minimal && cure.confirmed);
}

#[test]
fn drops_the_needless_part_of_a_workaround() {
    let mut world = world(vec![(at(&[(2, 1)]), Outcome::Pass)]);
    assert_eq!(cure(&mut world, &[vec![(0, 1), (1, 1), (2, 1)]], &Options::default()).0.changes, [(2, 1)]);
}

#[test]
fn finds_three_variables_that_only_cure_together() {
    let needed = [(0, 3), (2, 1), (4, 1)];
    for harm in [vec![], vec![(at(&[(3, 1)]), fail("harmed"))]] {
        for workarounds in [workarounds(), vec![]] {
            let mut world = world([harm.clone(), vec![(at(&needed), Outcome::Pass)]].concat());
            let budget = if workarounds.is_empty() { 128 } else { 20 };
            let (cure, runs) = cure(&mut world, &workarounds, &Options { budget, ..Options::default() });
            assert_eq!(cure.changes, needed);
            assert!(workarounds.is_empty() || runs <= 29, "{runs} runs");
        }
    }
}

#[test]
fn another_failure_is_no_cure_but_may_lead_to_one() {
    let mut world = world(vec![
        (at(&[(5, 1)]), fail(SOUGHT)),
        (at(&[(0, 2), (1, 1), (3, 1)]), Outcome::Pass),
        (at(&[(0, 2), (3, 1)]), fail("third")),
        (at(&[(0, 2)]), fail("second")),
    ]);
    assert_eq!(cure(&mut world, &workarounds(), &Options::default()).0.changes, [(0, 2), (1, 1), (3, 1)]);
}

#[test]
fn falls_back_on_the_nearest_release_that_passes() {
    let fault = vec![(0, (0..=13).collect())];
    let mut world = World::new(vec![Axis::ordered(17), Axis::unordered(2)], vec![(fault, fail(SOUGHT))]);
    let (cure, runs) = cure(&mut world, &[vec![(1, 1)]], &Options::default());
    assert_eq!((cure.changes, cure.workarounds, runs), (vec![(0, 14)], vec![], 10));
}

#[test]
fn keeps_to_its_budget_and_checks_the_bad_point() {
    let options = Options { budget: 15, ..Options::default() };
    let search =
        |mut world: World| fix(&world.space.clone(), &[0; 6], &workarounds(), &options, &mut world).unwrap();
    let report = search(world(vec![]));
    assert_eq!((report.finding, report.runs), (Remedy::NotFound, 16));
    let healed = || world(vec![(vec![], Outcome::Pass)]);
    assert_eq!(search(healed()).finding, Remedy::Bad(BadEnd::Passes));
    let stale = World { known: vec![(vec![0; 6], fail(SOUGHT))], ..healed() };
    assert_eq!(search(stale).finding, Remedy::Bad(BadEnd::Passes));
}

#[test]
fn a_lucky_pass_is_not_a_cure() {
    let options = Options { repeat: 3, ..Options::default() };
    let is_right = |&seed: &u64| {
        let mut world = world(vec![(at(&[(4, 1)]), Outcome::Pass)]);
        (world.percent, world.random.0) = (50, seed);
        let report = fix(&world.space.clone(), &[0; 6], &workarounds(), &options, &mut world).unwrap();
        matches!(report.finding, Remedy::Found(cure) if cure.changes == [(4, 1)])
    };
    let right = (0..200).filter(is_right).count();
    assert!(right >= 190, "{right} of 200");
}

#[test]
fn a_failure_that_shows_one_time_in_four_is_cured_with_no_flag() {
    let is_right = |&seed: &u64| {
        let mut world = world(vec![(at(&[(4, 1)]), Outcome::Pass)]);
        (world.percent, world.random.0) = (25, seed);
        let report =
            fix(&world.space.clone(), &[0; 6], &workarounds(), &Options::default(), &mut world).unwrap();
        matches!(report.finding, Remedy::Found(cure) if cure.changes == [(4, 1)])
    };
    let right = (0..200).filter(is_right).count();
    assert!(right >= 190, "{right} of 200");
}

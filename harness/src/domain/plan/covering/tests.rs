use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

type Excluded = Vec<Vec<(usize, Vec<usize>)>>;

fn is_allowed(row: &[usize], excluded: &Excluded) -> bool {
    !excluded.iter().any(|conditions| conditions.iter().all(|(axis, values)| values.contains(&row[*axis])))
}

fn allowed_cells(sizes: &[usize], excluded: &Excluded) -> Vec<Row> {
    let mut cells = vec![Vec::new()];
    for size in sizes {
        cells = cells
            .iter()
            .flat_map(|cell| (0..*size).map(move |value| [&cell[..], &[value]].concat()))
            .collect();
    }
    cells.retain(|cell| is_allowed(cell, excluded));
    cells
}

fn projected(rows: &[Row], axes: &[usize]) -> BTreeSet<Vec<usize>> {
    rows.iter().map(|row| axes.iter().map(|axis| row[*axis]).collect()).collect()
}

fn assert_all_pairs(sizes: &[usize], rows: &[Row]) {
    for second in 0..sizes.len() {
        for first in 0..second {
            assert_eq!(projected(rows, &[first, second]).len(), sizes[first] * sizes[second]);
        }
    }
}

fn models() -> impl Strategy<Value = (Vec<usize>, usize, Excluded, Vec<usize>)> {
    vec(1..=4usize, 1..=5).prop_flat_map(|sizes| {
        let axes = sizes.len();
        let sizes_of_axes = sizes.clone();
        let condition = (0..axes).prop_flat_map(move |axis| (Just(axis), vec(0..sizes_of_axes[axis], 1..=2)));
        (Just(sizes), 1..=4usize, vec(vec(condition, 2..=3), 0..=6), vec(0..axes, 0..=6))
    })
}

#[test]
fn arrays_hold_exactly_the_tuples_of_the_allowed_cells() {
    let config =
        Config { cases: 400, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() };
    let check = |(sizes, strength, excluded, costly): (Vec<usize>, usize, Excluded, Vec<usize>)| {
        let rows = array(&sizes, strength, &excluded, &costly).unwrap();
        let cells = allowed_cells(&sizes, &excluded);
        prop_assert!(rows.iter().all(|row| cells.contains(row)));
        prop_assert!(rows.is_sorted_by(|a, b| a < b));
        for subset in (0..1u32 << sizes.len()).filter(|subset| subset.count_ones() as usize <= strength) {
            let axes: Vec<usize> = (0..sizes.len()).filter(|axis| subset >> axis & 1 == 1).collect();
            prop_assert_eq!(projected(&rows, &axes), projected(&cells, &axes));
        }
        let plain = array(&sizes, strength, &excluded, &[]).unwrap();
        prop_assert!(rows.len() <= plain.len());
        prop_assert!(projected(&rows, &costly).len() <= projected(&plain, &costly).len());
        Ok(())
    };
    TestRunner::new(config).run(&models(), check).unwrap();
}

#[test]
fn pairwise_sizes_are_at_or_under_picts() {
    for (model, pict) in [
        (&[(3, 4)][..], 9),
        (&[(3, 13)], 18),
        (&[(4, 15), (3, 17), (2, 29)], 37),
        (&[(4, 1), (3, 39), (2, 35)], 27),
        (&[(2, 100)], 15),
        (&[(10, 20)], 210),
    ] {
        let sizes: Vec<usize> = model.iter().flat_map(|(size, axes)| vec![*size; *axes]).collect();
        let rows = array(&sizes, 2, &[], &[]).unwrap();
        assert!(rows.len() <= pict, "{model:?}: {} rows", rows.len());
        assert_all_pairs(&sizes, &rows);
    }
}

#[test]
fn the_same_input_gives_the_same_array() {
    let build = || array(&[4, 3, 3, 2, 2, 5], 2, &[vec![(0, vec![1]), (1, vec![0, 2])]], &[0, 1, 2]).unwrap();
    assert_eq!(build(), build());
}

#[test]
fn costly_axes_make_few_environments_at_no_cost_in_rows() {
    let (sizes, costly) = ([3, 3, 3, 3, 6, 5], [0, 1, 2, 3]);
    let plain = array(&sizes, 2, &[], &[]).unwrap();
    let thrifty = array(&sizes, 2, &[], &costly).unwrap();
    assert_all_pairs(&sizes, &thrifty);
    assert_eq!((plain.len(), thrifty.len()), (30, 30));
    assert!(projected(&plain, &costly).len() > 20);
    assert!(projected(&thrifty, &costly).len() <= 12, "{}", projected(&thrifty, &costly).len());
}

#[test]
fn a_chain_of_exclusions_is_followed_through_a_huge_product() {
    // A 1 on any axis forces a 1 on the next.
    let excluded: Excluded = (0..39).map(|axis| vec![(axis, vec![1]), (axis + 1, vec![0, 2])]).collect();
    let rows = array(&[3; 40], 2, &excluded, &[]).unwrap();
    assert!(rows.iter().all(|row| is_allowed(row, &excluded)));
    for second in 0..40 {
        for first in 0..second {
            assert_eq!(projected(&rows, &[first, second]).len(), 7);
        }
    }
}

#[test]
fn edge_cases_give_the_allowed_product() {
    assert_eq!(array(&[], 2, &[], &[]).unwrap(), [Row::new()]);
    assert_eq!(array(&[2, 1], usize::MAX, &[], &[]).unwrap(), [[0, 0], [1, 0]]);
    assert!(array(&[2, 0], 2, &[], &[]).unwrap().is_empty());
    assert!(array(&[2, 2, 2], 2, &[Vec::new()], &[]).unwrap().is_empty());
}

#[test]
fn too_many_tuples_are_refused() {
    assert_eq!(array(&[10; 500], 250, &[], &[]), Err(TooLarge::Tuples { strength: 250 }));
    assert_eq!(array(&[1001, 1000], 2, &[], &[]), Err(TooLarge::Tuples { strength: 2 }));
}

#[test]
fn exclusions_that_state_a_hard_puzzle_are_refused() {
    // Fourteen axes must all differ, with thirteen values between them.
    let pairs = (0..14).flat_map(|second| (0..second).map(move |first| (first, second)));
    let excluded: Excluded = pairs
        .flat_map(|(first, second)| {
            (0..13).map(move |value| vec![(first, vec![value]), (second, vec![value])])
        })
        .collect();
    assert_eq!(array(&[13; 14], 2, &excluded, &[]), Err(TooLarge::Exclusions));
}

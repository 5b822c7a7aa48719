//! Splits a plan among CI jobs, each of which works out the same split alone. Pure.

use std::collections::HashMap;
use std::hash::Hash;
use std::str::FromStr;

use rayon::prelude::*;

use crate::domain::matrix::{Matrix, Point};
use crate::domain::model::Shard;
use crate::domain::names::CellId;
use crate::domain::plan;
use crate::util::digest::digest;

const MAX_SHARDS: usize = 10_000;

/// `K/N`, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Part {
    pub index: usize,
    pub count: usize,
}

impl FromStr for Part {
    type Err = String;

    fn from_str(text: &str) -> Result<Part, String> {
        let number = |text: &str| text.trim().parse().ok();
        let part = |(index, count)| Some(Part { index: number(index)?, count: number(count)? });
        let part = text.split_once('/').and_then(part);
        part.filter(|part| (1..=part.count).contains(&part.index) && part.count <= MAX_SHARDS).ok_or_else(
            || format!("write it as K/N, such as 2/4, with K from 1 to N and N up to {MAX_SHARDS}"),
        )
    }
}

impl Part {
    /// The positions in `points` of this shard's cells, in order.
    pub fn positions(self, matrix: &Matrix, points: &[Point]) -> Vec<usize> {
        let environments: Vec<String> =
            points.par_iter().map(|point| digest(&plan::spec(matrix, point).environment, 16)).collect();
        split(&environments, self.count).swap_remove(self.index - 1)
    }

    pub fn describe(self, matrix: &Matrix, points: &[Point]) -> Shard {
        let ids: Vec<CellId> = points.par_iter().map(|point| plan::id(matrix, point)).collect();
        Shard { index: self.index, count: self.count, plan: digest(&ids, 16) }
    }
}

/// Each shard's positions. Sizes differ by one at most, and an environment is cut only if it fits
/// in no shard whole. Only which environments are equal matters, so a checkout's path does not.
fn split(environments: &[impl Hash + Eq], count: usize) -> Vec<Vec<usize>> {
    let (mut groups, mut known) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (position, environment) in environments.iter().enumerate() {
        let group = *known.entry(environment).or_insert(groups.len());
        groups.resize_with(groups.len().max(group + 1), Vec::new);
        groups[group].push(position);
    }
    // A stable sort and the first fit keep neighbours together, and neighbours share an image.
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let size = |shard: usize| environments.len() / count + usize::from(shard < environments.len() % count);
    let (mut shards, mut to_cut) = (vec![Vec::new(); count], Vec::new());
    for group in groups {
        match (0..count).find(|at| shards[*at].len() + group.len() <= size(*at)) {
            Some(at) => shards[at].extend(group),
            None => to_cut.extend(group),
        }
    }
    let mut to_cut = to_cut.into_iter();
    for (at, shard) in shards.iter_mut().enumerate() {
        shard.extend(to_cut.by_ref().take(size(at) - shard.len()));
        shard.sort_unstable();
    }
    shards
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn letters(environments: &str, count: usize) -> Vec<String> {
        let letters: Vec<char> = environments.chars().collect();
        split(&letters, count).iter().map(|shard| shard.iter().map(|at| letters[*at]).collect()).collect()
    }

    #[test]
    fn environments_stay_whole_where_they_fit() {
        assert_eq!(letters("abcdabcd", 2), ["abab", "cdcd"]);
        assert_eq!(letters("aaabbbcd", 2), ["aaac", "bbbd"]);
        assert_eq!(letters("aaaaab", 3), ["ab", "aa", "aa"]);
        assert_eq!(letters("a", 3), ["a", "", ""]);
    }

    #[test]
    fn a_part_is_counted_from_one() {
        assert_eq!(" 2 / 4".parse(), Ok(Part { index: 2, count: 4 }));
        for text in ["0/4", "5/4", "1/0", "1", "a/b", "-1/2", "1/99999999999", "1/2/3"] {
            assert!(text.parse::<Part>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn shards_are_even_and_hold_each_cell_once(
            environments in prop::collection::vec(0u8..12, 0..80),
            count in 1usize..10,
        ) {
            let shards = split(&environments, count);
            let mut all = shards.concat();
            all.sort_unstable();
            prop_assert_eq!(all, (0..environments.len()).collect::<Vec<_>>());
            let sizes = || shards.iter().map(Vec::len);
            prop_assert!(sizes().max().unwrap() - sizes().min().unwrap() <= 1);
            let renamed: Vec<u8> = environments.iter().map(|name| name.wrapping_mul(37)).collect();
            prop_assert_eq!(split(&renamed, count), shards);
        }
    }
}

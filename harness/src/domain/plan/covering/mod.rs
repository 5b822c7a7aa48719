//! Covering arrays: a few rows that between them hold every allowed combination of values of any `t` axes.
//!
//! A greedy pass covers everything; a local search then removes rows, and after that environments.
//! Work is counted, never timed, so the same input gives the same array on every host.

mod exclusions;
mod greedy;
pub mod hidden;
mod search;
#[cfg(test)]
mod tests;
mod tuples;

use exclusions::Exclusions;
use search::Search;
use tuples::Tuples;

use crate::util::random::Random;

pub const MAX_TUPLES: usize = 1_000_000;

/// A value index for each axis.
type Row = Vec<usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooLarge {
    #[error("strength {strength} means covering more than the limit of {MAX_TUPLES} combinations of values")]
    Tuples { strength: usize },
    #[error("the [[exclude]] rules overlap too much to work out which combinations of values they allow")]
    Exclusions,
}

/// Sorted rows, none excluded, that hold every `strength`-tuple of values that some allowed cell holds.
///
/// An exclusion drops the cells that match all its `(axis, values)` conditions. Of two arrays of one size, the
/// one with fewer combinations of `costly_axes` is preferred. With no allowed cell there are no rows.
pub fn array(
    sizes: &[usize],
    strength: usize,
    excluded: &[Vec<(usize, Vec<usize>)>],
    costly_axes: &[usize],
) -> Result<Vec<Vec<usize>>, TooLarge> {
    if sizes.contains(&0) {
        return Ok(Vec::new());
    }
    let tuples = Tuples::new(sizes, strength)?;
    let exclusions = Exclusions::new(sizes, excluded);
    let mut rows = greedy::cover(sizes, &tuples, &exclusions)?;
    // With one group of axes, each row is a tuple of its own.
    if tuples.groups.len() > 1 && !rows.is_empty() {
        rows = Search::new(&tuples, &exclusions, rows).with_fewer_rows();
        let costly: Vec<usize> =
            (0..sizes.len()).filter(|axis| sizes[*axis] > 1 && costly_axes.contains(axis)).collect();
        // Otherwise every environment is a tuple, and must appear.
        if costly.len() > strength {
            let wanted = few_environments(sizes, strength, excluded, &costly)?;
            rows = Search::new(&tuples, &exclusions, rows).with_fewer_environments(costly, &wanted);
        }
    }
    rows.sort();
    rows.dedup();
    Ok(rows)
}

/// An array over the costly axes alone; the others hold 0.
fn few_environments(
    sizes: &[usize],
    strength: usize,
    excluded: &[Vec<(usize, Vec<usize>)>],
    costly: &[usize],
) -> Result<Vec<Row>, TooLarge> {
    let is_inside = |axis: usize| costly.contains(&axis) || sizes[axis] == 1;
    let inner_sizes: Vec<usize> =
        (0..sizes.len()).map(|axis| if is_inside(axis) { sizes[axis] } else { 1 }).collect();
    let inner_excluded: Vec<_> = excluded
        .iter()
        .filter(|conditions| conditions.iter().all(|(axis, _)| is_inside(*axis)))
        .cloned()
        .collect();
    array(&inner_sizes, strength, &inner_excluded, &[])
}

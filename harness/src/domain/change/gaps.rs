//! The evidence that a run lacks. With any gap, finding no failure in it proves nothing.

use std::collections::HashSet;

use super::has_values;
use crate::domain::model::{CellResult, RunRecord, Shard, Verdict};
use crate::domain::spec::title;
use crate::util::text::counted_as;

/// Begins the warning that a later merge works out anew.
pub const MISSING_SHARD: &str = "missing shard";
const MAX_LISTED_SHARDS: usize = 20;

/// Each gap in words.
pub fn gaps(record: &RunRecord) -> Vec<String> {
    let mut gaps = missing_shards(&record.run.merged_shards);
    if record.run.finished.is_none() {
        gaps.push("the run did not finish".to_owned());
    }
    gaps.extend(unrun(&record.cells));
    gaps
}

/// The gap that cells leave which ended in `error`, or of which none could run.
pub fn unrun(cells: &[CellResult]) -> Option<String> {
    let reason = |cell: &CellResult| cell.error.clone().unwrap_or_default();
    if let Some(error) = cells.iter().find(|cell| cell.verdict == Verdict::Error) {
        return Some(format!("not every cell could be run: {}", reason(error)));
    }
    let first = cells.first().filter(|_| !cells.iter().any(CellResult::says_something))?;
    if let Some(unjudged) = cells.iter().find(|cell| cell.verdict == Verdict::Unjudged) {
        return Some(format!("no cell could be judged: {}", reason(unjudged)));
    }
    Some(format!("no cell could run: {}", reason(first)))
}

/// Jobs that were split by `--only` carry no numbers, so a lost one shows only as cells that the
/// run before had and the `merged` one lacks.
pub fn lost_job(before: &RunRecord, merged: &RunRecord) -> Option<String> {
    let run = &merged.run;
    if !run.merged_shards.is_empty() || run.strength.is_some() {
        return None;
    }
    let mut accounted: HashSet<&str> = merged.cells.iter().map(|cell| &*cell.id).collect();
    let is_due = |cell: &&CellResult| has_values(run, &cell.axes) && !super::is_excluded(run, &cell.axes);
    let was_judged = before.cells.iter().filter(|cell| cell.is_firm());
    let lost: Vec<_> = was_judged.filter(is_due).filter(|cell| accounted.insert(&cell.id)).collect();
    let (count, first) = (counted_as(lost.len(), "cell", "cells"), title(&lost.first()?.axes));
    Some(format!("no merged output holds {count} of the run before, such as {first}"))
}

pub fn missing_shards(shards: &[Shard]) -> Vec<String> {
    let mut shards = shards.to_vec();
    shards.retain(|shard| (1..=shard.count).contains(&shard.index));
    shards.sort_by_cached_key(|shard| (shard.plan.clone(), shard.count, shard.index));
    shards.dedup();
    let plans: Vec<_> = shards.chunk_by(|a, b| (&a.plan, a.count) == (&b.plan, b.count)).collect();
    let warning = |present: &&[Shard]| {
        let count = present[0].count;
        let absent =
            (1..=count).filter(|index| present.binary_search_by_key(index, |shard| shard.index).is_err());
        let listed: Vec<_> = absent.take(MAX_LISTED_SHARDS).map(|index| format!("{index}/{count}")).collect();
        let more = match count - present.len() - listed.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let plan = match plans.len() {
            1 => String::new(),
            _ => format!(" of the plan {}", present[0].plan.chars().take(12).collect::<String>()),
        };
        let (plural, whose) = if listed.len() == 1 { ("", "its") } else { ("s", "their") };
        (!listed.is_empty()).then(|| {
            format!("{MISSING_SHARD}{plural} {}{more}{plan}: {whose} cells are not here", listed.join(", "))
        })
    };
    plans.iter().filter_map(warning).collect()
}

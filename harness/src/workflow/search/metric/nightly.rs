//! After a run: measures again each metric that may have moved, and with `--bisect` finds what moved it.

use std::sync::Arc;

use anyhow::Result;

use super::turns::{Purpose, Turns};
use super::{Sought, as_it_was, differences};
use crate::domain::metrics::changes::{Pair, Pairs};
use crate::domain::metrics::{Comparison, Finding, Remeasured, Series, hardware, next_batch, settle};
use crate::domain::model::{RunRecord, Search};
use crate::store::Run;
use crate::util::text::counted;
use crate::workflow::baseline;
use crate::workflow::runner::Request;
use crate::workflow::search::after_run::MAX_SEARCHES;
use crate::workflow::search::{Searcher, Side};

/// A run in which more cells are in doubt has a wider trouble than further runs can settle.
const MAX_CELLS: usize = 200;
/// Against stored samples, which cannot grow, more runs than this tell hardly more.
const MAX_RUNS_ALONE: usize = 8;

/// Of one cell's pairs.
fn in_doubt<'p>(pairs: &Pairs, of_cell: &'p [Pair<'p>]) -> Vec<&'p Pair<'p>> {
    let has_moved = !of_cell[0].moves().is_empty();
    of_cell.iter().filter(|pair| pair.rule.max_runs > 0 && pairs.is_in_doubt(pair, has_moved)).collect()
}

pub fn has_work(nights: &[RunRecord], record: &RunRecord) -> bool {
    let pairs = Pairs::of(nights, record);
    pairs.by_cell().any(|of_cell| !in_doubt(&pairs, of_cell).is_empty()) || !pairs.changes().0.is_empty()
}

pub fn remeasure(searcher: &Searcher, run: &Run, nights: &[RunRecord], record: &RunRecord) -> Result<()> {
    let pairs = Pairs::of(nights, record);
    let is_done = |pair: &Pair| {
        pair.new.result.remeasured().is_some_and(|again| again.against == pair.old.result.started)
    };
    let open =
        pairs.by_cell().filter(|of_cell| !is_done(&of_cell[0])).map(|of_cell| in_doubt(&pairs, of_cell));
    let open: Vec<Vec<&Pair>> = open.filter(|doubtful| !doubtful.is_empty()).collect();
    if !open.is_empty() {
        let cells = counted(open.len().min(MAX_CELLS), "cell");
        let rest = if open.len() > MAX_CELLS { format!(", of {},", open.len()) } else { String::new() };
        searcher
            .runner
            .listener
            .note(format_args!("measuring {cells}{rest} again, since a metric may have changed"));
    }
    for doubtful in open.iter().take(MAX_CELLS) {
        let mut result = doubtful[0].new.result.clone();
        let Some(cell) = searcher.matrix.point_named(&result.axes) else { continue };
        let again = measure(searcher, &cell, doubtful, pairs.all.len())?;
        result.sampling.get_or_insert_default().remeasured = Some(again);
        searcher.runner.store.replace_result(run, &mut result, None)?;
    }
    Ok(())
}

fn sides(pair: &Pair) -> [Side; 2] {
    [pair.old, pair.new].map(|side| Side::of(side.record, side.result))
}

fn measure(searcher: &Searcher, cell: &[usize], doubtful: &[&Pair], family: usize) -> Result<Remeasured> {
    let [old, new] = sides(doubtful[0]);
    let (hardware, mut again) =
        (hardware(&new.result), Remeasured { against: old.result.started, ..Default::default() });
    if let Some(ends) = as_it_was(searcher, cell, &old, &new)? {
        let turns = || Turns::new(searcher, ends.each_ref(), Purpose::Ends, &hardware);
        // If a part of last night is gone, such as its driver, both sides could be slow and so look well.
        let [old_again, _] = turns().first_results()?;
        let is_as_it_was = old_again.has_sound_metrics()
            && differences(&old, &Side::stored(searcher.runner.store, &old_again)?).is_empty();
        for &&Pair { metric, rule, .. } in doubtful.iter().filter(|_| is_as_it_was) {
            let mut turns = turns();
            settle(rule, family, &mut |runs| {
                let batch = turns.more(metric, runs)?;
                for (side, more) in
                    [&mut again.before, &mut again.after].into_iter().zip(batch.iter().flatten())
                {
                    side.entry(metric.to_owned()).or_default().extend(more.clone());
                }
                Ok(batch)
            })?;
        }
    }
    let tonight =
        Request { locked: new.environment.clone().map(Arc::new), ..Request::new(searcher.matrix, 0, cell) };
    for &&Pair { metric, rule, .. } in doubtful.iter().filter(|pair| !again.before.contains_key(pair.metric))
    {
        let mut turns = Turns::new(searcher, [&tonight], Purpose::Ends, &hardware);
        let (before, mut after, mut done) = (old.result.series(metric), Series::default(), 0);
        while let Some(runs) = next_batch(rule, done).filter(|_| done < MAX_RUNS_ALONE) {
            let Some([more]) = turns.more(metric, runs)? else { break };
            after.extend(more);
            done += runs;
            let found = Comparison::of(rule, &before, &after, family);
            if found.finding != Finding::NotSure || !rule.is_exceeded(found.before, found.after) {
                break;
            }
        }
        again.after.extend((!after.is_empty()).then(|| (metric.to_owned(), after)));
    }
    Ok(again)
}

/// Bisects each metric that got worse. Every cell has one searched before any has a second.
pub fn explain(searcher: &Searcher, run: &Run) -> Result<Vec<Search>> {
    let store = searcher.runner.store;
    let record = store.load(run)?;
    let nights = baseline::nights_before(store, run, &record, searcher.runner.rules)?;
    let pairs = Pairs::of(&nights, &record);
    let is_open = |pair: &&Pair| {
        let is_worse = pairs.compare(pair).is_worse(pair.rule) || pair.new.result.is_not_finite(pair.metric);
        is_worse && pair.search().is_none()
    };
    let mut open: Vec<_> =
        pairs.by_cell().flat_map(|of_cell| of_cell.iter().filter(is_open).enumerate()).collect();
    open.sort_by_key(|(rank, _)| *rank);
    let mut searches = Vec::new();
    for (_, pair) in open.into_iter().take(MAX_SEARCHES) {
        let Some(cell) = searcher.matrix.point_named(&pair.new.result.axes) else { continue };
        let [old, new] = sides(pair);
        let sought = Sought { searcher, metric: pair.metric, rule: *pair.rule, bad: &new.result };
        let search = sought.since(&cell, &old, &new)?;
        store.add_search(run, &search)?;
        searches.push(search);
    }
    Ok(searches)
}

//! `run --bisect` on the cells that passed last time: runs each again, then searches what moved.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::after_run::MAX_SEARCHES;
use super::regression::regression;
use super::{Searcher, Side};
use crate::domain::change::{EarlierRuns, ResultInRun};
use crate::domain::difference::{self, Move};
use crate::domain::matrix::Point;
use crate::domain::model::{CellResult, RunRecord, Search, Verdict};
use crate::domain::names::CellId;
use crate::domain::verdict;
use crate::store::Run;
use crate::workflow::runner::Request;

struct Regressed {
    cell: Point,
    good: Side,
    bad: Side,
    moved: Vec<Move>,
}

#[derive(Default)]
pub struct Explained {
    pub searches: Vec<Search>,
    /// The ids of the cells that passed when they were run again. The run now has them as `flaky`.
    pub flaky: HashSet<CellId>,
}

pub fn explain(searcher: &Searcher, run: &Run) -> Result<Explained> {
    let store = searcher.runner.store;
    let regressed = find(searcher, run, &store.load(run)?)?;
    let mut explained = Explained::default();
    let mut searched: Vec<(Search, &Regressed)> = Vec::new();
    for (one, again) in regressed.iter().zip(run_again(searcher, &regressed)?) {
        let first = &one.bad.result;
        if again.is_good() && again.host == first.host {
            let mut flaky = verdict::of_repeats(&[first.clone(), again]).context("two results gave none")?;
            store.replace_result(run, &mut flaky, None)?;
            explained.flaky.insert(flaky.id);
        } else if let Some((search, _)) = searched.iter_mut().find(|(search, of)| holds_for(search, of, one))
        {
            search.alike.push(first.axes.clone());
        } else if searched.len() < MAX_SEARCHES {
            searched.push((regression(searcher, &one.cell, &one.good, &one.bad)?, one));
        }
    }
    for (search, _) in searched {
        store.add_search(run, &search)?;
        explained.searches.push(search);
    }
    Ok(explained)
}

/// The regressions that have packages to compare, and no search yet.
fn find(searcher: &Searcher, run: &Run, record: &RunRecord) -> Result<Vec<Regressed>> {
    let earlier = searcher.runner.store.nights_before(run, record)?;
    let nights = EarlierRuns::new(&earlier);
    let regressed = |result: &CellResult| {
        let now = ResultInRun { result, record };
        let old = nights.baseline(now).filter(|old| old.result.is_good())?;
        Some(Regressed {
            cell: searcher.matrix.point_named(&result.axes)?,
            good: Side::of(old.record, old.result),
            bad: Side::of(record, result),
            moved: difference::between(old.circumstances(), now.circumstances()),
        })
    };
    let is_open = |result: &&CellResult| {
        result.is_unexpected_failure()
            && !matches!(result.verdict, Verdict::Flaky | Verdict::Uninstallable)
            && !record.searches.iter().any(|search| search.is_about(result))
    };
    Ok(record.cells.iter().filter(is_open).filter_map(regressed).collect())
}

fn run_again(searcher: &Searcher, regressed: &[Regressed]) -> Result<Vec<CellResult>> {
    if regressed.is_empty() {
        return Ok(Vec::new());
    }
    let request = |one: &Regressed| Request {
        locked: one.bad.environment.clone().map(Arc::new),
        ..Request::new(searcher.matrix, 0, &one.cell)
    };
    let results = searcher.runner.run(&searcher.steps, &regressed.iter().map(request).collect::<Vec<_>>())?;
    results.into_iter().collect::<Option<_>>().context("the search was interrupted")
}

/// Whether the search of one regression answers another: the same failure, after the same moves.
fn holds_for(search: &Search, searched: &Regressed, other: &Regressed) -> bool {
    let moved_alike =
        |name: &str| searched.moved.iter().any(|moved| moved.name == name && other.moved.contains(moved));
    let has_its_culprits =
        !search.culprits.is_empty() && search.culprits.iter().all(|culprit| moved_alike(&culprit.axis));
    searched.bad.result.signature == other.bad.result.signature
        && (has_its_culprits || searched.moved == other.moved)
}

//! `run --bisect`, and the searches that a run's report shows.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::Searcher;
use super::bisect::bisect_knowing;
use super::cells::Cells;
use super::regressed::{self, Explained};
use crate::domain::model::{CellResult, RunRecord, Search};
use crate::domain::names::{CellId, Signature};
use crate::domain::verdict;
use crate::store::{Purpose, Run, Store};

/// A run with more different failures than this has a wider trouble than bisecting can find.
pub(super) const MAX_SEARCHES: usize = 20;

/// Ties a run of steps to the run that they explain.
pub(super) fn selection(run: &Run) -> String {
    format!("after {}", run.info.id)
}

/// Bisects each unexpected failure of `run` that has no search yet, and attaches the search to it.
/// A failure that has been explained before, and has lasted since, keeps its answer at no cost.
pub fn explain_run(searcher: &Searcher, run: &Run) -> Result<Vec<Search>> {
    let store = searcher.runner.store;
    let Explained { mut searches, flaky } = regressed::explain(searcher, run)?;
    let record = store.load(run)?;
    let earlier = store.runs(Purpose::Run, Some(&run.info.matrix))?;
    let earlier = earlier.iter().find(|earlier| earlier.info.started < run.info.started);
    let earlier = earlier.map(|earlier| store.searches(earlier)).transpose()?.unwrap_or_default();

    let all = Cells::new(searcher.matrix, &[], |_, _| true);
    let answered = record.searches.iter().filter(|search| search.has_answer());
    let mut seen: HashSet<&Option<Signature>> = answered.map(|search| &search.signature).collect();
    let unexpected =
        || record.cells.iter().filter(|cell| cell.is_unexpected_failure() && !flaky.contains(&cell.id));
    for failure in unexpected().filter(|cell| seen.insert(&cell.signature)).take(MAX_SEARCHES) {
        let alike: Vec<&CellResult> =
            unexpected().filter(|cell| cell.signature == failure.signature).collect();
        let lasts = |search: &&Search| {
            !search.culprits.is_empty()
                && search.signature == failure.signature
                && alike.iter().any(|cell| cell.id == search.cell)
        };
        let search = match earlier.iter().find(lasts) {
            Some(search) => carried_over(search),
            None => {
                let start = nearest_to_a_pass(&all, &alike, &record.cells).unwrap_or(failure);
                let Some(point) = searcher.matrix.point_named(&start.axes) else { continue };
                bisect_knowing(searcher, None, &point, &with_steps(store, &record.cells, &searcher.steps)?)?
            }
        };
        store.add_search(run, &search)?;
        searches.push(search);
    }
    Ok(searches)
}

fn carried_over(search: &Search) -> Search {
    const CARRIED: &str =
        "An earlier run found this answer. The failure has lasted, and was not searched again.";
    let mut notes = search.notes.clone();
    notes.retain(|note| note != CARRIED);
    notes.push(CARRIED.to_owned());
    Search { notes, steps: Vec::new(), runs: 0, candidates: 0.0, ..search.clone() }
}

/// The fewer axes lie between a failure and a pass, the fewer runs it takes to explain.
fn nearest_to_a_pass<'r>(
    all: &Cells,
    failures: &[&'r CellResult],
    cells: &[CellResult],
) -> Option<&'r CellResult> {
    const MAX_COMPARED: usize = 300;
    let space = all.space();
    let passes = cells.iter().filter(|cell| cell.is_good());
    let passes: Vec<_> = passes.filter_map(|cell| all.point_named(&cell.axes)).take(MAX_COMPARED).collect();
    let distance = |cell: &CellResult| {
        let point = all.point_named(&cell.axes)?;
        passes.iter().map(|pass| space.distance(&point, pass)).min()
    };
    let distances = failures.iter().take(MAX_COMPARED).filter_map(|&cell| Some((distance(cell)?, cell)));
    distances.min_by_key(|(distance, _)| *distance).map(|(_, cell)| cell)
}

fn with_steps(store: &Store, cells: &[CellResult], steps: &Run) -> Result<Vec<CellResult>> {
    let mut record = RunRecord { run: steps.info.clone(), cells: cells.to_vec(), ..Default::default() };
    add_cells(&mut record, store.load(steps)?);
    Ok(record.cells)
}

/// The record as its report shows it: with the cells that `run --bisect` added, which stay out of
/// history and `diff`, and with the searches made since. A search's own record has each cell once.
pub fn with_searches<'r>(store: &Store, run: &Run, record: &'r RunRecord) -> Result<Cow<'r, RunRecord>> {
    let mut searches = store.runs(Purpose::Search, Some(&run.info.matrix))?;
    if searches.iter().any(|steps| steps.info.id == run.info.id) {
        return Ok(Cow::Owned(RunRecord { cells: each_once(&record.cells), ..record.clone() }));
    }
    let next = store.runs(Purpose::Run, Some(&run.info.matrix))?.into_iter().map(|other| other.info.started);
    let next = next.filter(|&started| started > run.info.started).min();
    searches.retain(|steps| steps.info.started >= run.info.started);
    let mut record = Cow::Borrowed(record);
    for steps in searches.iter().rev() {
        if steps.selection == selection(run) {
            add_cells(record.to_mut(), store.load(steps)?);
        } else if next.is_none_or(|next| steps.info.started < next) {
            record.to_mut().searches.extend(store.searches(steps)?);
        }
    }
    Ok(record)
}

/// Adds the steps that are cells of the matrix, and that the record lacks.
fn add_cells(record: &mut RunRecord, mut steps: RunRecord) {
    let present: HashSet<CellId> = record.cells.iter().map(|cell| cell.id.clone()).collect();
    for cell in each_once(&steps.cells) {
        // Only a cell of the matrix has a command to run it again.
        if cell.says_something() && cell.rerun.is_some() && !present.contains(&cell.id) {
            record.hosts.extend(cell.host.as_ref().and_then(|key| steps.hosts.remove_entry(key)));
            record
                .environments
                .extend(cell.environment.as_ref().and_then(|key| steps.environments.remove_entry(key)));
            record.cells.push(cell);
        }
    }
}

/// One result for each cell and host, made of all its attempts.
fn each_once(attempts: &[CellResult]) -> Vec<CellResult> {
    let (mut order, mut groups) = (BTreeMap::new(), Vec::<Vec<CellResult>>::new());
    for attempt in attempts {
        let at = *order.entry((&attempt.id, &attempt.host)).or_insert(groups.len());
        groups.resize(order.len(), Vec::new());
        groups[at].push(attempt.clone());
    }
    groups.iter().filter_map(|attempts| verdict::of_repeats(attempts)).collect()
}

//! Searches for what moved a number. A `Gauge` makes a failure of a cell that measures like the bad end, and
//! the searches for failures do the rest.

pub mod cost;
pub mod gauge;
pub mod nightly;
pub mod turns;

use anyhow::{Context, Result};

use self::gauge::Gauge;
use self::turns::{Purpose, Turns};
use super::cells::Cells;
use super::{Searcher, Side, moved, regression};
use crate::domain::difference::Move;
use crate::domain::matrix::{Matrix, Point};
use crate::domain::metrics::changes::is_baseline;
use crate::domain::metrics::{Finding, Rule, hardware, settle};
use crate::domain::model::{CellResult, Search, SoughtMetric};
use crate::domain::plan;
use crate::report::metrics::words;
use crate::util::error::BadInput;
use crate::util::text::listed;
use crate::workflow::runner::Request;

/// Finds a mistake in `--metric` before anything runs.
pub fn check_name(matrix: &Matrix, metric: &str) -> Result<(), BadInput> {
    if matrix.metrics.of(metric).is_some() || matrix.metrics.0.keys().any(|key| key.contains('[')) {
        return Ok(());
    }
    let hint = match matrix.metrics.is_empty() {
        true => format!("add [metrics] with {metric} = {{ better = \"lower\", tolerance = \"10%\" }}"),
        false => format!("it has {}", listed(matrix.metrics.0.keys(), 20)),
    };
    Err(BadInput::new(format!("the matrix's [metrics] has no `{metric}`")).hint(hint))
}

/// `bisect --metric`. With no `good`, it starts from the nearest stored cell, or night, that measured better.
pub fn bisect(searcher: &Searcher, asked: &str, good: Option<&[usize]>, bad: &[usize]) -> Result<Search> {
    let request = |point: &[usize]| Request::new(searcher.matrix, 0, point);
    let first = searcher.runner.run(&searcher.steps, &[Request { reuse: true, ..request(bad) }])?;
    let first = first.into_iter().flatten().next().context("the search was interrupted")?;
    if !first.has_sound_metrics() {
        let answer = words::unmeasured(asked, "bad", &first);
        return Ok(Search { answer, blocked: !first.says_something(), ..about(asked, &first) });
    }
    let (metric, rule) = named(searcher.matrix, asked, &first)?;
    let sought = Sought { searcher, metric: &metric, rule, bad: &first };
    if let Some(good) =
        good.map(<[usize]>::to_vec).map_or_else(|| sought.better_cell(bad), |good| Ok(Some(good)))?
    {
        return sought
            .search([request(&good), request(bad)], |_| super::bisect::bisect(searcher, Some(&good), bad));
    }
    let store = searcher.runner.store;
    match store.measured_results(&searcher.matrix.name, &first.id)?.iter().find(|old| sought.is_better(old)) {
        Some(old) => sought.since(bad, &Side::stored(store, old)?, &Side::stored(store, &first)?),
        None => Ok(Search { answer: words::nothing_better(&metric), ..about(&metric, &first) }),
    }
}

/// The one metric of the result that `asked` names, with or without its case.
fn named(matrix: &Matrix, asked: &str, result: &CellResult) -> Result<(String, Rule), BadInput> {
    let reported = || result.metrics.keys().chain(result.sampling.iter().flat_map(|one| &one.not_finite));
    let cases = reported().filter(|name| name.strip_prefix(asked).is_some_and(|rest| rest.starts_with('[')));
    let fitting: Vec<&String> =
        reported().find(|name| *name == asked).map_or_else(|| cases.collect(), |name| vec![name]);
    match (&fitting[..], fitting.first().and_then(|name| matrix.metrics.of(name))) {
        ([name], Some(rule)) => Ok(((*name).clone(), *rule)),
        ([name], None) => Err(BadInput::new(format!("the matrix's [metrics] has no rule for `{name}`"))),
        ([], _) => Err(BadInput::new(format!("the bad cell reports no metric `{asked}`")).hint(
            match reported().next() {
                _ if result.is_simulated() => {
                    "a GPU that is not real gives no numbers but compile time".to_owned()
                }
                Some(_) => format!("it reports {}", listed(reported(), 10)),
                None => format!("have the probe print `[gfxmatrix] metric {asked}=NUMBER`"),
            },
        )),
        _ => Err(BadInput::new(format!("`{asked}` has {} cases", fitting.len()))
            .hint(format!("name one of them: {}", listed(fitting.iter(), 10)))),
    }
}

fn about(metric: &str, bad: &CellResult) -> Search {
    let metric = Some(SoughtMetric { name: metric.to_owned(), ..Default::default() });
    Search { cell: bad.id.clone(), bad: bad.axes.clone(), metric, ..Default::default() }
}

/// A cell as it was on two nights. Null if nothing that differs between them can be put back.
fn as_it_was(searcher: &Searcher, cell: &[usize], old: &Side, new: &Side) -> Result<Option<[Request; 2]>> {
    let Some(sides) = old.installed().zip(new.installed()).map(<[_; 2]>::from) else { return Ok(None) };
    let today = plan::spec(searcher.matrix, cell);
    let changes = moved::changes(&today.environment, sides).into_iter();
    let mut axes: Vec<_> =
        changes.map(|change| moved::package_ends(&today.environment, sides, change)).collect();
    axes.extend(moved::surroundings(searcher, &today, [old, new])?);
    let (cells, good, bad) = moved::cells(searcher, cell, Some(sides), axes);
    Ok((good != bad).then(|| [good, bad].map(|point| cells.request(&point, 0))))
}

/// What differs, apart from a host's name.
fn differences(old: &Side, new: &Side) -> Vec<Move> {
    let mut moves = crate::domain::difference::between(old.circumstances(), new.circumstances());
    moves.retain(|moved| !moved.is_host_name());
    moves
}

struct Sought<'s> {
    searcher: &'s Searcher<'s>,
    metric: &'s str,
    rule: Rule,
    bad: &'s CellResult,
}

impl Sought<'_> {
    fn is_better(&self, other: &CellResult) -> bool {
        let [good, bad] = [other, self.bad].map(|result| result.series(self.metric).level());
        let differs = bad.is_nan() || (self.rule.is_exceeded(good, bad) && self.rule.is_worse(good, bad));
        is_baseline(other, self.bad) && good.is_finite() && differs
    }

    fn better_cell(&self, bad: &[usize]) -> Result<Option<Point>> {
        let Searcher { matrix, runner, .. } = self.searcher;
        let (all, spec) = (Cells::new(matrix, &[bad], |_, _| true), plan::spec(matrix, bad));
        let (space, from) = (all.space(), all.point(bad));
        let stored = runner.store.newest_results(&matrix.name)?;
        let better = stored.iter().filter(|other| other.id != self.bad.id && self.is_better(other));
        let points = better.filter_map(|other| all.point_named(&other.axes)).filter(|point| {
            space.allows(point) && plan::spec(matrix, &all.in_matrix(point)).probe == spec.probe
        });
        Ok(points.min_by_key(|point| space.distance(&from, point)).map(|point| all.in_matrix(&point)))
    }

    /// Over all that has changed since the cell measured better.
    fn since(&self, cell: &[usize], old: &Side, new: &Side) -> Result<Search> {
        let Some(ends) = as_it_was(self.searcher, cell, old, new)? else {
            let mut search = about(self.metric, self.bad);
            search.suspect(differences(old, new).into_iter().map(Into::into));
            search.answer = words::nothing_to_undo(self.metric, &search.suspects);
            return Ok(search);
        };
        self.search(ends, |gauge| {
            let new = Side { result: gauge.as_failure(new.result.clone()), ..new.clone() };
            regression::regression(self.searcher, cell, old, &new)
        })
    }

    /// Measures the two `ends`, and then has `find` search between them.
    fn search(&self, ends: [Request; 2], find: impl FnOnce(&Gauge) -> Result<Search>) -> Result<Search> {
        let (searcher, rule, metric) = (self.searcher, &self.rule, self.metric);
        let (runs_before, hardware) = (searcher.measurements.runs(), hardware(self.bad));
        let mut turns = Turns::new(searcher, [&ends[0], &ends[1]], Purpose::Ends, &hardware);
        let found = settle(rule, 1, &mut |runs| turns.more(metric, runs))?;
        let [good, bad] = turns.first_results()?;
        let is_worse = found.is_some_and(|found| found.is_worse(rule));
        let mut search = about(metric, self.bad);
        if is_worse || (bad.is_not_finite(metric) && good.metrics.contains_key(metric)) {
            let gauge = std::rc::Rc::new(Gauge::new(metric, *rule, found, &ends, [&good, &bad]));
            searcher.gauge.replace(Some(gauge.clone()));
            let outcome = find(&gauge);
            searcher.gauge.take();
            search = gauge.conclude(outcome?);
        } else if let Some(found) = found {
            search.answer = words::ends_do_not_differ(metric, rule, &found);
            search.confirmed = found.finding == Finding::Same;
        } else {
            let is_usable = |end: &CellResult| end.has_sound_metrics() && end.metrics.contains_key(metric);
            search.blocked = !good.says_something() || !bad.says_something();
            search.answer = match (is_usable(&good), is_usable(&bad)) {
                (false, _) => words::unmeasured(metric, "good", &good),
                (_, false) => words::unmeasured(metric, "bad", &bad),
                _ => words::other_hardware(&good, &bad),
            };
        }
        let (good, bad) = found.map(|found| (found.before, found.after)).unzip();
        search.metric = Some(SoughtMetric { name: metric.to_owned(), good, bad });
        search.runs += searcher.measurements.runs() - runs_before;
        Ok(search)
    }
}

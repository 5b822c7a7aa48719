//! `bisect`, `fix` and `run --bisect`, from their options to a stored answer.

use std::path::PathBuf;

use anyhow::Result;

use super::Searcher;
use super::after_run::explain_run;
use super::metric;
use super::named_cell::named_cell;
use crate::domain::exit::Exit;
use crate::domain::matrix::{Matrix, Point};
use crate::domain::model::Search;
use crate::domain::names::CellId;
use crate::domain::plan;
use crate::execution::config;
use crate::store::{Purpose, Run};
use crate::util::digest::digest;
use crate::util::error::BadInput;
use crate::util::interrupt;
use crate::workflow::engine_options::EngineOptions;
use crate::workflow::events::{Event, Listener};
use crate::workflow::matrix_source::MatrixSource;
use crate::workflow::report::{ReportOptions, WrittenReport};
use crate::workflow::session::{Session, new_run_info};
use crate::workflow::world::World;

pub struct Options {
    pub matrix: MatrixSource,
    /// The cell that fails, as pairs of axis and value.
    pub bad: Vec<(String, String)>,
    /// Run only this test of the cell's suite.
    pub test: Option<String>,
    /// How often a cell must pass to count as passing.
    pub repeat: u16,
    pub resume: bool,
    /// For `bisect`: go on from two releases to a commit.
    pub commits: bool,
    /// For `bisect`: seek what made this metric worse, and no failure.
    pub metric: Option<String>,
    pub report: Option<ReportOptions>,
    pub store: PathBuf,
    pub engine: EngineOptions,
}

pub struct Ended {
    pub exit: Exit,
    pub report: Option<WrittenReport>,
}

/// With no pair in `good`, it starts from the nearest stored pass.
pub fn bisect(
    options: &Options,
    good: &[(String, String)],
    listener: &dyn Listener,
    show_answer: impl FnOnce(&Search) -> Result<()>,
) -> Result<Ended> {
    let world = World::new(&options.engine, listener);
    let matrix = options.matrix(good, &world)?;
    let bad = options.bad_cell(&matrix)?;
    let good = (!good.is_empty()).then(|| named_cell(&matrix, "--good", good, Some(&bad))).transpose()?;
    if good.as_ref() == Some(&bad) {
        let hint = "give --good a value that differs, or leave it out to compare with other hosts and nights";
        return Err(BadInput::new("--good and --bad name the same cell").hint(hint).into());
    }
    let question =
        format!("bisect {}", good.as_ref().map_or(CellId::default(), |good| plan::id(&matrix, good)));
    if let Some(name) = &options.metric {
        metric::check_name(&matrix, name)?;
        return options.answer(&matrix, &world, &format!("{question} {name}"), show_answer, |searcher| {
            metric::bisect(searcher, name, good.as_deref(), &bad)
        });
    }
    options.answer(&matrix, &world, &question, show_answer, |searcher| {
        super::bisect::bisect(searcher, good.as_deref(), &bad)
    })
}

pub fn fix(
    options: &Options,
    listener: &dyn Listener,
    show_answer: impl FnOnce(&Search) -> Result<()>,
) -> Result<Ended> {
    let world = World::new(&options.engine, listener);
    let matrix = options.matrix(&[], &world)?;
    let (bad, workarounds) = (options.bad_cell(&matrix)?, config::workarounds()?);
    options
        .answer(&matrix, &world, "fix", show_answer, |searcher| super::fix::fix(searcher, &bad, &workarounds))
}

/// `run --bisect`. An interrupt ends it quietly, so that the run's own report is still written.
pub fn after_run(
    session: &Session,
    matrix: &Matrix,
    world: &World,
    run: &Run,
    repeat: u32,
    commits: bool,
) -> Result<()> {
    let cells = session.store.load(run)?.cells;
    if interrupt::requested() || !cells.iter().any(|cell| cell.is_unexpected_failure()) {
        return Ok(());
    }
    let mut searcher = Searcher::after(session.runner(), matrix, world, run)?;
    (searcher.repeat, searcher.jobs) = (repeat as usize, world.engine.jobs.map(usize::from));
    searcher.commits = commits;
    match explain_run(&searcher, run) {
        Err(_) if interrupt::requested() => return Ok(()),
        searches => searches?.iter().for_each(|search| session.listener.hear(Event::Searched(search))),
    }
    searcher.finish().map(drop)
}

/// Measures again each metric of the run that may have moved, and with `bisect` finds out what made it worse.
pub fn after_metrics(
    session: &Session,
    matrix: &Matrix,
    world: &World,
    run: &Run,
    bisect: bool,
    commits: bool,
) -> Result<()> {
    if interrupt::requested() || matrix.metrics.is_empty() {
        return Ok(());
    }
    let record = session.store.load(run)?;
    let nights = crate::workflow::baseline::nights_before(&session.store, run, &record, &session.rules)?;
    if !metric::nightly::has_work(&nights, &record) {
        return Ok(());
    }
    let mut searcher = Searcher::after(session.runner(), matrix, world, run)?;
    searcher.commits = commits;
    let explain = |()| if bisect { metric::nightly::explain(&searcher, run) } else { Ok(Vec::new()) };
    match metric::nightly::remeasure(&searcher, run, &nights, &record).and_then(explain) {
        Err(_) if interrupt::requested() => return Ok(()),
        searches => searches?.iter().for_each(|search| session.listener.hear(Event::Searched(search))),
    }
    searcher.finish().map(drop)
}

impl Options {
    /// A version that `--good` or `--bad` names joins its axis, if the file does not list it.
    fn matrix(&self, good: &[(String, String)], world: &World) -> Result<Matrix> {
        let mut source = self.matrix.clone();
        source.given.ends = [&self.bad, good].concat();
        let mut matrix = source.load(world, world.listener)?;
        if let Some(test) = &self.test {
            matrix.narrow_to_test(&self.bad_cell(&matrix)?, test)?;
        }
        Ok(matrix)
    }

    fn bad_cell(&self, matrix: &Matrix) -> Result<Point, BadInput> {
        named_cell(matrix, "--bad", &self.bad, None)
    }

    /// Runs a search, and stores it. `question` tells it from others of the same bad cell.
    fn answer(
        &self,
        matrix: &Matrix,
        world: &World,
        question: &str,
        show_answer: impl FnOnce(&Search) -> Result<()>,
        search: impl FnOnce(&Searcher) -> Result<Search>,
    ) -> Result<Ended> {
        self.report.as_ref().map(ReportOptions::check).transpose()?;
        let session = Session::open(&self.matrix, matrix, world, &self.store)?;
        let question = self.test.iter().fold(question.to_owned(), |question, test| question + " " + test);
        let asked =
            (question, plan::id(matrix, &self.bad_cell(matrix)?), self.repeat, self.engine.for_rerun());
        let steps = self.begin_or_resume(&session, matrix, &digest(&asked, 16))?;
        let mut searcher = Searcher::new(session.runner(), matrix, world, steps)?;
        (searcher.repeat, searcher.jobs) = (self.repeat.into(), self.engine.jobs.map(usize::from));
        searcher.commits = self.commits;
        let found = search(&searcher);
        session.listener.hear(Event::AllFinished);
        if interrupt::requested() {
            session.listener.note("interrupted; the finished steps are kept, and --resume goes on from here");
            return Ok(Ended { exit: Exit::Interrupted, report: None });
        }
        let found = found?;
        session.store.add_search(&searcher.steps, &found)?;
        let steps = searcher.finish()?;

        show_answer(&found)?;
        let write = |report: &ReportOptions| {
            report.write(&session.store, &steps, &session.store.load(&steps)?, &session.rules)
        };
        let exit = match found {
            found if found.has_answer() => Exit::Success,
            Search { blocked: true, .. } => Exit::CouldNotRun,
            _ => Exit::Unexpected,
        };
        Ok(Ended { exit, report: self.report.as_ref().map(write).transpose()? })
    }

    fn begin_or_resume(&self, session: &Session, matrix: &Matrix, selection: &str) -> Result<Run> {
        if self.resume {
            let earlier = session.store.runs(Purpose::Search, Some(&matrix.name))?;
            match earlier.into_iter().find(|run| run.selection == selection) {
                Some(run) if run.info.finished.is_none() => {
                    session.listener.note(format_args!("resuming {}", run.info.id));
                    return Ok(run);
                }
                _ => session.listener.note("there is no such search to resume, so this is a new one"),
            }
        }
        session.store.begin_run(new_run_info(matrix), Purpose::Search, selection)
    }
}

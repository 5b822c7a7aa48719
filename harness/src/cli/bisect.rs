//! `gfxmatrix bisect`, and what it shares with `fix` and `run --bisect`.

use std::path::PathBuf;

use anyhow::Result;

use super::options::{StoreArgs, axis_and_value};
use super::output;
use super::report::OutputArgs;
use super::session::{EngineArgs, Session, World, new_run_info};
use crate::domain::exit::Exit;
use crate::domain::matrix::{Matrix, Point};
use crate::domain::model::Search;
use crate::domain::names::CellId;
use crate::domain::plan;
use crate::report;
use crate::store::{Purpose, Run};
use crate::util::digest::digest;
use crate::util::error::BadInput;
use crate::util::interrupt;
use crate::workflow::search::{self, Searcher};

#[derive(clap::Args)]
pub struct Args {
    /// A cell that passes; an axis left out keeps the bad cell's value [default: the nearest stored pass]
    #[arg(long, value_name = "AXIS=VALUE", value_parser = axis_and_value, num_args = 1..)]
    good: Vec<(String, String)>,
    #[command(flatten)]
    search: SearchArgs,
}

#[derive(clap::Args)]
pub struct SearchArgs {
    pub matrix: PathBuf,
    /// The cell that fails; an axis with one value needs no flag
    #[arg(long, value_name = "AXIS=VALUE", value_parser = axis_and_value, num_args = 1..)]
    bad: Vec<(String, String)>,
    /// Count a cell as passing only after N passes; use 3 or more for a flaky failure
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeat: u16,
    /// Go on with the same search after an interruption, repeats included
    #[arg(long)]
    resume: bool,
    /// Print the answer and the steps as JSON
    #[arg(long)]
    json: bool,
    /// Also write a report of the search to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    pub engine: EngineArgs,
}

pub fn execute(Args { good, search: args }: Args) -> Result<Exit> {
    let world = World::new(&args.engine);
    let matrix = Matrix::load(&args.matrix, &world)?;
    let bad = args.bad_cell(&matrix)?;
    let good = (!good.is_empty()).then(|| cell(&matrix, "--good", &good, Some(&bad))).transpose()?;
    if good.as_ref() == Some(&bad) {
        let hint = "give --good a value that differs, or leave it out to compare with other hosts and nights";
        return Err(BadInput::new("--good and --bad name the same cell").hint(hint).into());
    }
    let question =
        format!("bisect {}", good.as_ref().map_or(CellId::default(), |good| plan::id(&matrix, good)));
    args.answer(&matrix, &world, &question, |searcher| search::bisect(searcher, good.as_deref(), &bad))
}

/// `run --bisect`. An interrupt ends it quietly, so that the run's own report is still written.
pub fn after_run(
    session: &Session,
    matrix: &Matrix,
    world: &World,
    run: &Run,
    repeat: u32,
    engine: &EngineArgs,
) -> Result<()> {
    let cells = session.store.load(run)?.cells;
    if interrupt::requested() || !cells.iter().any(|cell| cell.is_unexpected_failure()) {
        return Ok(());
    }
    let mut searcher = Searcher::after(session.runner(), matrix, world, run)?;
    (searcher.repeat, searcher.jobs) = (repeat as usize, engine.jobs.map(usize::from));
    match search::explain_run(&searcher, run) {
        Err(_) if interrupt::requested() => return Ok(()),
        searches => {
            let say = |search: &Search| {
                session.progress.say(&format!("bisect: {}", report::search_summary(search)))
            };
            searches?.iter().for_each(say);
        }
    }
    searcher.finish().map(drop)
}

/// The one cell that a flag's pairs name. An axis that they leave out has its value in `rest`.
fn cell(
    matrix: &Matrix,
    flag: &str,
    pairs: &[(String, String)],
    rest: Option<&Point>,
) -> Result<Point, BadInput> {
    let named = matrix.condition(pairs)?.0;
    let (mut point, mut missing) = (Vec::new(), Vec::new());
    for (at, axis) in matrix.axes.iter().enumerate() {
        match (named.get(&at).map(Vec::from_iter).as_deref(), rest) {
            (Some(&[&value]), _) => point.push(value),
            (Some(values), _) => {
                let message = format!("{flag} names {} values of the axis `{}`", values.len(), axis.name);
                return Err(BadInput::new(message).hint("a cell has one value on each axis"));
            }
            (None, Some(rest)) => point.push(rest[at]),
            (None, None) if axis.listed == 1 => point.push(0),
            (None, None) => missing.push(axis),
        }
    }
    if let [first, ..] = missing[..] {
        let names: Vec<String> = missing.iter().take(10).map(|axis| format!("`{}`", axis.name)).collect();
        let more = if missing.len() > names.len() { ", and more" } else { "" };
        let example = format!("{}={}", first.name, first.values[0].label);
        return Err(BadInput::new(format!("{flag} does not give the value of {}{more}", names.join(", ")))
            .hint(format!(
                "each axis with several values needs one, such as {flag} {}",
                crate::util::shell_words::quote(&example)
            )));
    }
    if matrix.is_excluded(&point) && !matrix.included.contains(&point) {
        return Err(BadInput::new(format!("an [[exclude]] rule drops the cell that {flag} names"))
            .hint("name another cell, or change the rule"));
    }
    Ok(point)
}

impl SearchArgs {
    pub fn bad_cell(&self, matrix: &Matrix) -> Result<Point, BadInput> {
        cell(matrix, "--bad", &self.bad, None)
    }

    /// Runs a search, stores it and prints it. `question` tells it from others of the same bad cell.
    pub fn answer(
        &self,
        matrix: &Matrix,
        world: &World,
        question: &str,
        search: impl FnOnce(&Searcher) -> Result<Search>,
    ) -> Result<Exit> {
        self.out.as_deref().map(OutputArgs::check_folder).transpose()?;
        let session = Session::open(&self.matrix, matrix, world, &self.store.store)?;
        let asked =
            (question, plan::id(matrix, &self.bad_cell(matrix)?), self.repeat, self.engine.for_rerun());
        let steps = self.begin_or_resume(&session, matrix, &digest(&asked, 16))?;
        let mut searcher = Searcher::new(session.runner(), matrix, world, steps)?;
        (searcher.repeat, searcher.jobs) = (self.repeat.into(), self.engine.jobs.map(usize::from));
        let found = search(&searcher);
        session.progress.finish();
        if interrupt::requested() {
            output::message("interrupted; the finished steps are kept, and --resume goes on from here");
            return Ok(Exit::Interrupted);
        }
        let found = found?;
        session.store.add_search(&searcher.steps, &found)?;
        let steps = searcher.finish()?;

        if self.json {
            output::json(&found)?;
            output::message(report::search_summary(&found));
        } else {
            output::data(report::search_summary(&found))?;
        }
        if let Some(out) = &self.out {
            let (store, rules) = (&session.store, &session.rules);
            let record = store.load(&steps)?;
            let record = &*search::with_searches(store, &steps, &record)?;
            let history = &store.history(&steps)?;
            report::write(
                &report::Input { record, history, rules, log_root: store.dir(), publish: false },
                out,
            )?;
            output::message(format_args!("report: {}", out.join("index.html").display()));
        }
        Ok(match found {
            found if found.has_answer() => Exit::Success,
            Search { blocked: true, .. } => Exit::CouldNotRun,
            _ => Exit::Unexpected,
        })
    }

    fn begin_or_resume(&self, session: &Session, matrix: &Matrix, selection: &str) -> Result<Run> {
        if self.resume {
            let earlier = session.store.runs(Purpose::Search, Some(&matrix.name))?;
            match earlier.into_iter().find(|run| run.selection == selection) {
                Some(run) if run.info.finished.is_none() => {
                    output::message(format_args!("resuming {}", run.info.id));
                    return Ok(run);
                }
                _ => output::message("there is no such search to resume, so this is a new one"),
            }
        }
        session.store.begin_run(new_run_info(matrix), Purpose::Search, selection)
    }
}

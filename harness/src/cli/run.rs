//! `gfxmatrix run`: the main job.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::options::{Selection, StoreArgs, axis_and_value};
use super::output;
use super::report::OutputArgs;
use super::session::{EngineArgs, Session, World, new_run_info};
use crate::exit::{BadInput, Exit};
use crate::interrupt;
use crate::matrix::Matrix;
use crate::model::{CellResult, Environment, Verdict, digest};
use crate::runner::Request;
use crate::store::{Purpose, Run};

#[derive(clap::Args)]
pub struct Args {
    matrix: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    selection: Selection,
    /// Exit with status 3 unless a cell with this value ran
    #[arg(long, value_name = "AXIS=VALUE", value_parser = axis_and_value)]
    require: Vec<(String, String)>,
    /// Run each cell N times; one whose repeats disagree is flaky
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
    /// Go on with the last run of these cells, and keep its finished results
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args) -> Result<Exit> {
    let world = World::new(&args.engine);
    let matrix = Matrix::load(&args.matrix, &world)?;
    let points = args.selection.points(&matrix)?;
    let required =
        args.require.iter().map(|pair| Requirement::new(&matrix, pair)).collect::<Result<Vec<_>, _>>()?;
    args.output.check()?;
    let session = Session::open(&args.matrix, &matrix, &world, &args.store.store)?;

    let request = |(position, point): (usize, &Vec<usize>)| Request {
        repeat: args.repeat,
        ..Request::new(&matrix, position, point)
    };
    let mut requests: Vec<Request> = points.iter().enumerate().map(request).collect();
    let (mut run, _in_progress) = begin_or_resume(&args, &matrix, &session, &mut requests)?;
    let runner = session.runner();
    let results = runner.run(&run, &requests)?;
    for (request, _) in requests.iter().zip(results).filter(|(_, result)| result.is_none()) {
        runner.save_unrun(&run, request, "the run was interrupted; --resume goes on with it")?;
    }
    run.info.finished = (!interrupt::requested()).then(jiff::Timestamp::now);
    session.store.update_run(&run)?;
    session.progress.finish();

    let record = session.store.load(&run)?;
    args.output.write(&session.store, &run, &record, &session.rules)?;
    Ok(exit_status(&record.cells, &required))
}

/// When resuming, leaves in `requests` only what is still to do.
fn begin_or_resume(
    args: &Args,
    matrix: &Matrix,
    session: &Session,
    requests: &mut Vec<Request>,
) -> Result<(Run, File)> {
    let store = &session.store;
    let selection =
        digest(&(&args.selection.only, args.selection.strength, args.repeat, args.engine.for_rerun()), 16);
    let mut info = new_run_info(matrix);
    info.strength = args.selection.strength.map(usize::from);
    let earlier =
        store.runs(Purpose::Run, Some(&matrix.name))?.into_iter().find(|run| run.selection == selection);
    let Some(mut run) = earlier.filter(|_| args.resume) else {
        if args.resume {
            output::message("there is no such run to resume, so this is a new one");
        }
        let run = store.begin_run(info, Purpose::Run, &selection)?;
        return Ok((run.clone(), store.hold(&run)?.context("another process has taken over this run")?));
    };
    let in_progress = store
        .hold(&run)?
        .with_context(|| format!("the run {} is still in progress in another process", run.info.id))?;
    let cells: Vec<_> = requests.iter().map(|request| Arc::clone(&request.cell)).collect();
    let kept = store.keep_finished(&run, &cells, &session.secrets)?;
    output::message(format_args!(
        "resuming {}: {} of {} cells are done",
        run.info.id,
        kept.len(),
        requests.len()
    ));

    // Within one run, `latest` must not mean two things.
    let mut locks: HashMap<String, Option<Arc<Environment>>> = HashMap::new();
    for (cell, key) in cells.iter().filter_map(|cell| Some((cell, kept.get(&cell.id)?.environment.as_ref()?)))
    {
        if let std::collections::hash_map::Entry::Vacant(slot) = locks.entry(digest(&cell.environment, 24)) {
            slot.insert(store.document(key)?);
        }
    }
    requests.retain(|request| !kept.contains_key(&request.cell.id));
    for request in requests {
        request.locked = locks.get(&digest(&request.cell.environment, 24)).cloned().flatten();
    }
    run.info = crate::model::RunInfo { id: run.info.id, started: run.info.started, ..info };
    Ok((run, in_progress))
}

/// One `--require`.
struct Requirement {
    written: String,
    axis: String,
    labels: Vec<String>,
}

impl Requirement {
    fn new(matrix: &Matrix, (name, value): &(String, String)) -> Result<Requirement, BadInput> {
        let axis = &matrix.axes[matrix.axis_named(name)?];
        // A GPU that has vanished leaves `gfx = "host"` without its value; that is no typing mistake.
        let values = axis
            .select(value)
            .or_else(|error| if axis.could_have(value) { Ok(Vec::new()) } else { Err(error) })?;
        let labels = values.into_iter().map(|at| axis.values[at].label.clone()).collect();
        Ok(Requirement { written: format!("{name}={value}"), axis: axis.name.clone(), labels })
    }

    fn is_met_by(&self, cell: &CellResult) -> bool {
        let ran = cell.verdict.is_conclusive() && cell.verdict != Verdict::Uninstallable;
        ran && cell.axes.get(&self.axis).is_some_and(|label| self.labels.contains(label))
    }
}

fn exit_status(cells: &[CellResult], required: &[Requirement]) -> Exit {
    if interrupt::requested() {
        output::message("interrupted; the finished results are kept, and --resume goes on from here");
        return Exit::Interrupted;
    }
    let unmet = required.iter().filter(|requirement| !cells.iter().any(|cell| requirement.is_met_by(cell)));
    let mut problems: Vec<String> = unmet
        .map(|unmet| format!("no cell with {} ran, and --require asks for one", unmet.written))
        .collect();
    if let Some(error) = cells.iter().find(|cell| cell.verdict == Verdict::Error) {
        problems.push(format!("not every cell could be run: {}", error.error.as_deref().unwrap_or_default()));
    } else if !cells.iter().any(|cell| cell.verdict.is_conclusive()) {
        problems.push(format!(
            "no cell could run: {}",
            cells.first().and_then(|cell| cell.error.as_deref()).unwrap_or_default()
        ));
    }
    problems.iter().for_each(|problem| output::message(format_args!("error: {problem}")));
    if !problems.is_empty() {
        Exit::CouldNotRun
    } else if cells.iter().any(|cell| cell.verdict.is_failure() && cell.expected.is_none()) {
        Exit::Unexpected
    } else {
        Exit::Success
    }
}

//! `gfxmatrix run`: the main job.

pub mod cells;
mod rerun;
mod status;

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use self::cells::{CellArgs, Cells};
use self::rerun::RerunArgs;
use self::status::Requirement;
use super::news::{self, FailOn};
use super::options::{StoreArgs, axis_and_value};
use super::output;
use super::report::OutputArgs;
use super::session::{EngineArgs, Session, World, new_run_info};
use crate::domain::change::Nights;
use crate::domain::exit::Exit;
use crate::domain::model::{Environment, RunRecord};
use crate::domain::spec::CellSpec;
use crate::store::{Purpose, Retention, Run};
use crate::util::digest::digest;
use crate::util::interrupt;
use crate::workflow::lock::{self, Lock};
use crate::workflow::runner::Request;

#[derive(clap::Args)]
pub struct Args {
    matrix: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    cells: CellArgs,
    #[command(flatten)]
    rerun: RerunArgs,
    /// Exit with status 3 unless a cell with this value ran
    #[arg(long, value_name = "AXIS=VALUE", value_parser = axis_and_value)]
    require: Vec<(String, String)>,
    /// Exit with status 1 on these findings
    #[arg(
        long,
        value_name = "WHAT",
        value_enum,
        value_delimiter = ',',
        default_value = "failure",
        ignore_case = true
    )]
    fail_on: Vec<FailOn>,
    /// Afterwards keep only this much of each matrix's history: N runs, or an age such as 90d [default: all]
    #[arg(long, value_name = "N|AGE")]
    keep: Option<Retention>,
    /// Run each cell N times; one whose repeats disagree is flaky
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
    /// Go on with the last run of these cells, and keep its finished results
    #[arg(long)]
    resume: bool,
    /// Then bisect each new failure: a regression over what moved, any other over the axes
    #[arg(long)]
    bisect: bool,
    /// Run each crash again with AMD_LOG_LEVEL=4 under a native debugger, and keep that log too
    #[arg(long)]
    backtrace: bool,
    /// For each cell skipped for want of a GPU, install its packages and read which targets they carry
    #[arg(long)]
    inspect: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args) -> Result<Exit> {
    let world = World::new(&args.engine);
    let cells = args.cells.load(&args.matrix, &world)?;
    let required = args.require.iter().filter_map(|pair| Requirement::new(&cells, pair).transpose());
    let required = required.collect::<Result<Vec<_>, _>>()?;
    let mut requests = cells.requests(args.repeat)?;
    requests.iter_mut().for_each(|request| request.backtrace = args.backtrace);
    let specs: Vec<Arc<CellSpec>> = requests.iter().map(|request| Arc::clone(&request.cell)).collect();
    args.output.check()?;
    let session = Session::open(&args.matrix, &cells.matrix, &world, &args.store.store)?;

    let (mut run, _in_progress) = begin_or_resume(&args, &cells, &session, &mut requests)?;
    let carried = args.rerun.narrow(&session, &run, &mut requests)?;
    let runner = session.runner();
    let results = runner.run(&run, &requests)?;
    for (request, _) in requests.iter().zip(results).filter(|(_, result)| result.is_none()) {
        runner.save_unrun(&run, request, "the run was interrupted; --resume goes on with it")?;
    }
    if args.inspect {
        super::static_evidence::add(&session, &args.engine, &world, &run, &requests)?;
    }
    run.info.finished = (!interrupt::requested()).then(jiff::Timestamp::now);
    session.store.update_run(&run)?;
    if args.bisect {
        super::bisect::after_run(&session, &cells.matrix, &world, &run, args.repeat, &args.engine)?;
    }
    session.progress.finish();

    let record = session.store.load(&run)?;
    args.output.write(&session.store, &run, &record, &session.rules)?;
    keep_lock(&args, &cells, &specs, &session, &run, &record)?;
    let diff = Nights::new(&session.store.nights_before(&run, &record)?).compare(&record);
    let shown = news::shown(&diff, &record, args.output.publish)?;
    if diff.old_run.is_some() {
        output::message(news::text(&shown));
    }
    news::append_step_summary(&shown, &args.output.out);
    if let Some(retention) = args.keep.filter(|_| run.info.finished.is_some()) {
        session.store.prune(retention)?;
    }
    let judged = FailOn::judge(&args.fail_on, &record, &diff);
    Ok(status::shortfall(&record.cells, &required, &carried).unwrap_or(judged))
}

/// Writes the run's lock beside its logs and into the report.
fn keep_lock(
    args: &Args,
    cells: &Cells,
    specs: &[Arc<CellSpec>],
    session: &Session,
    run: &Run,
    record: &RunRecord,
) -> Result<()> {
    let lock = cells.lock.clone().unwrap_or_else(|| {
        let mut lock = Lock::new(&cells.matrix.name, cells.answers.clone());
        lock.add_run(specs, record, session.store.dir(), &cells.places);
        lock
    });
    lock.write(&session.store.dir().join(run.log_folder()).join(lock::FILE))?;
    let shown = if args.output.publish { crate::report::scrubbed(record, true, &lock)? } else { lock };
    shown.write(&args.output.out.join(lock::FILE))
}

/// When resuming, leaves in `requests` only what is still to do.
fn begin_or_resume(
    args: &Args,
    Cells { matrix, shard, lock, .. }: &Cells,
    session: &Session,
    requests: &mut Vec<Request>,
) -> Result<(Run, File)> {
    let store = &session.store;
    let (only, strength) = (&args.cells.selection.only, args.cells.selection.strength);
    let selection =
        digest(&(only, strength, args.cells.shard, lock, args.repeat, args.engine.for_rerun()), 16);
    let mut info = new_run_info(matrix);
    info.warnings.clone_from(&session.warnings);
    info.strength = strength.map(usize::from);
    info.shard.clone_from(shard);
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
        if let std::collections::hash_map::Entry::Vacant(slot) = locks.entry(cell.environment.key()) {
            slot.insert(store.document(key)?);
        }
    }
    requests.retain(|request| !kept.contains_key(&request.cell.id));
    for request in requests.iter_mut().filter(|request| request.locked.is_none()) {
        request.locked = locks.get(&request.cell.environment.key()).cloned().flatten();
    }
    run.info = crate::domain::model::RunInfo { id: run.info.id, started: run.info.started, ..info };
    Ok((run, in_progress))
}

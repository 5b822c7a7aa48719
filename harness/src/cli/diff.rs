//! `gfxmatrix diff`: what is new in a run.

use std::path::Path;

use anyhow::Result;

use super::news::{self, FailOn};
use super::options::StoreArgs;
use super::output;
use crate::domain::change::Nights;
use crate::domain::exit::Exit;
use crate::domain::model::RunRecord;
use crate::store::{Purpose, Run, Store};
use crate::util::error::BadInput;
use crate::workflow::merge;

#[derive(clap::Args)]
pub struct Args {
    /// A run's id or its --out folder [default: the last but one of the newest run's matrix]
    #[arg(requires = "new")]
    old: Option<String>,
    /// Likewise [default: the newest run]
    new: Option<String>,
    #[command(flatten)]
    store: StoreArgs,
    /// Exit with status 1 on these findings [default: on none]
    #[arg(long, value_name = "WHAT", value_enum, value_delimiter = ',', ignore_case = true)]
    fail_on: Vec<FailOn>,
    /// Leave home paths and host names out
    #[arg(long)]
    publish: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, for a step summary or an issue
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub fn execute(args: Args) -> Result<Exit> {
    let (earlier, record) = match args.old.as_ref().zip(args.new.as_ref()) {
        Some((old, new)) => named(old, new, &args.store.store)?,
        None => newest(&args.store.store)?,
    };
    let diff = Nights::new(&earlier).compare(&record);
    let shown = news::shown(&diff, &record, args.publish)?;
    match (args.json, args.markdown) {
        (true, _) => output::json(&shown)?,
        (_, true) => output::data(news::markdown(&shown))?,
        _ => output::data(news::text(&shown))?,
    }
    Ok(FailOn::judge(&args.fail_on, &record, &diff))
}

fn newest(store: &Path) -> Result<(Vec<RunRecord>, RunRecord)> {
    let store = Store::open_existing(store)?;
    let run = store.runs(Purpose::Run, None)?.into_iter().next();
    let run =
        run.ok_or_else(|| BadInput::new("the store has no run").hint("a search's steps are not runs"))?;
    let record = store.load(&run)?;
    Ok((store.nights_before(&run, &record)?, record))
}

fn named(old: &str, new: &str, store: &Path) -> Result<(Vec<RunRecord>, RunRecord)> {
    let record = match Path::new(new).exists() {
        true => merge::read::output(Path::new(new))?.1,
        false => stored(new, store).and_then(|(store, run)| store.load(&run))?,
    };
    let earlier = match Path::new(old).exists() {
        true => vec![merge::read::output(Path::new(old))?.1],
        false => stored(old, store).and_then(|(store, run)| store.nights_from(&run, &record))?,
    };
    let [old, new] = [&earlier[0], &record].map(|record| &record.run.matrix);
    if old != new {
        output::message(format_args!("warning: these are runs of two matrices, `{old}` and `{new}`"));
    }
    Ok((earlier, record))
}

fn stored(id: &str, store: &Path) -> Result<(Store, Run)> {
    let unknown =
        || BadInput::new(format!("`{id}` is neither a folder nor a run in the store {}", store.display()));
    let store = Store::open_existing(store)
        .map_err(|error| if error.is::<BadInput>() { unknown().into() } else { error })?;
    let runs = store.runs(Purpose::Run, None)?;
    let Some(run) = runs.iter().find(|run| run.info.id == id).cloned() else {
        let newest: Vec<&str> = runs.iter().take(3).map(|run| &*run.info.id).collect();
        return Err(unknown().hint(format!("its newest runs are: {}", newest.join(", "))).into());
    };
    Ok((store, run))
}

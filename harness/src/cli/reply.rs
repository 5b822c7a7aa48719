//! `gfxmatrix reply`: prints Markdown to paste into a bug report's thread.

use anyhow::Result;

use super::options::StoreArgs;
use super::output;
use crate::exit::{BadInput, Exit};
use crate::explain::Rules;
use crate::report;
use crate::store::{Purpose, Run, Store};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// The run's id, or a matrix's name for its last run [default: the last run]
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
}

pub fn execute(args: Args) -> Result<Exit> {
    let store = Store::open_existing(&args.store.store)?;
    let is_wanted =
        |run: &Run| args.run.as_ref().is_none_or(|name| run.info.id == *name || run.info.matrix == *name);
    let searches = store.runs(Purpose::Search, None)?;
    let runs =
        [store.runs(Purpose::Run, None)?, searches.clone(), store.runs(Purpose::Report, None)?].concat();
    let run = runs.into_iter().find(is_wanted).ok_or_else(|| {
        let named = args.run.as_ref().map_or(String::new(), |name| format!(" `{name}`"));
        BadInput::new(format!("the store has no run{named}")).hint("a run's id is in its results.json")
    })?;
    let mut record = store.load(&run)?;
    let is_later =
        |search: &&Run| search.info.matrix == run.info.matrix && search.info.started > run.info.started;
    for later in searches.iter().filter(is_later) {
        for search in store.load(later)?.searches {
            // The same search, repeated, is told once.
            if record
                .searches
                .iter()
                .all(|known| (&known.cell, &known.answer) != (&search.cell, &search.answer))
            {
                record.searches.push(search);
            }
        }
    }
    let record = store.with_reported(&record)?;
    output::data(report::public_reply(&record, &Rules::load(&[])?)?.trim_end())?;
    Ok(Exit::Success)
}

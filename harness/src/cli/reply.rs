//! `gfxmatrix reply`: prints Markdown to paste into a bug report's thread.

use anyhow::Result;

use super::options::StoredRunArgs;
use super::output;
use crate::domain::diagnosis::Rules;
use crate::domain::exit::Exit;
use crate::report;
use crate::store::Purpose;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: StoredRunArgs,
}

pub fn execute(args: Args) -> Result<Exit> {
    let (store, run) = args.run.find(&[Purpose::Run, Purpose::Search, Purpose::Report])?;
    let mut record = store.load(&run)?;
    let searches = store.runs(Purpose::Search, Some(&run.info.matrix))?;
    for later in searches.iter().filter(|search| search.info.started > run.info.started) {
        for search in store.searches(later)? {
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

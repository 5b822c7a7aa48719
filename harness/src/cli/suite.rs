//! `gfxmatrix tests`: a run's tests by cell.

use anyhow::Result;

use super::options::StoredRunArgs;
use super::output;
use crate::domain::exit::Exit;
use crate::report::suite::listing::{Listing, baseline};
use crate::workflow::suite;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: StoredRunArgs,
    /// Only the tests whose results differ between cells
    #[arg(long)]
    differ: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print [[expect]] rules for the failures that no rule foresaw, to append to the matrix
    #[arg(long, conflicts_with_all = ["differ", "json"])]
    expect: bool,
}

pub fn execute(args: Args) -> Result<Exit> {
    let record = suite::load(&args.run.into())?;
    match (args.expect, args.json) {
        (true, _) => output::stream(|out| out.write_all(baseline(&record).as_bytes()))?,
        (_, true) => output::json(&Listing::new(&record, args.differ))?,
        _ => output::stream(|out| Listing::new(&record, args.differ).write(out))?,
    }
    Ok(Exit::Success)
}

//! `gfxmatrix runs`: lists the stored runs.

use anyhow::Result;

use super::options::StoreArgs;
use super::output;
use crate::domain::exit::Exit;
use crate::{report, workflow};

#[derive(clap::Args)]
pub struct Args {
    /// Only the runs of the matrix with this name
    name: Option<String>,
    #[command(flatten)]
    store: StoreArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<Exit> {
    let runs = workflow::runs::list(&args.store.store, args.name.as_deref())?;
    if args.json {
        output::json(&serde_json::json!({ "runs": runs }))?;
    } else if runs.is_empty() {
        output::message("the store has no such run");
    } else {
        output::data(report::runs::table(&runs))?;
    }
    Ok(Exit::Success)
}

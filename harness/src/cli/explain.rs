//! `gfxmatrix explain`: names the failure in a log.

use std::path::PathBuf;

use anyhow::Result;

use super::output;
use crate::domain::exit::Exit;
use crate::report::explanation;
use crate::report::explanation::Explanation;
use crate::workflow::explain;

#[derive(clap::Args)]
pub struct Args {
    /// The log, plain or gzipped; `-` reads standard input
    #[arg(required_unless_present = "list")]
    log: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// A file of your own rules, which outrank the built-in ones (repeatable)
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// List the kinds of failure instead
    #[arg(long, conflicts_with = "log")]
    list: bool,
}

pub fn execute(args: Args) -> Result<Exit> {
    let rules = explain::rules(&args.rules)?;
    let diagnosis = args.log.map(|log| explain::diagnose(&log, &rules)).transpose()?;
    match (diagnosis, args.json) {
        (Some(found), true) => output::json(&Explanation::of_log(found.as_ref(), &rules))?,
        (Some(found), false) => output::data(Explanation::of_log(found.as_ref(), &rules).in_words())?,
        (None, true) => output::json(&Explanation::of_every_kind(&rules))?,
        (None, false) => output::data(explanation::table(&Explanation::of_every_kind(&rules)))?,
    }
    Ok(Exit::Success)
}

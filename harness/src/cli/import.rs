//! `gfxmatrix import`: turns a pasted bug report into a matrix.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::output;
use crate::domain::exit::Exit;
use crate::intake::import::Report;
use crate::workflow::events::Listener;
use crate::workflow::import;

#[derive(clap::Args)]
pub struct Args {
    /// The report: text, the output of `gh issue view --json`, or an issue's URL; `-` reads standard input
    file: PathBuf,
    /// Print the facts as JSON instead of the matrix
    #[arg(long)]
    json: bool,
    /// Write DIR/matrix.toml and the report's scripts; a path that ends in .toml names the matrix itself
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Enable the reporter's own script, packages, indexes and image; read them first
    #[arg(long)]
    trust: bool,
    /// Replace files that exist
    #[arg(long, requires = "out")]
    force: bool,
    /// Keep the reporter's failure in this store; runs of the matrix then show it as `reported`
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// A file of your own failure rules (repeatable)
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
}

#[derive(Serialize)]
struct Imported<'a> {
    #[serde(flatten)]
    report: &'a Report,
    cell: &'a BTreeMap<String, String>,
    cannot_reproduce: &'a [String],
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let Args { file, json, out, trust, force, store, rules } = args;
    let options = import::Options { file, out, trust, force, store, rules };
    let (report, draft) = import::import(&options, listener)?;
    if json {
        output::json(&Imported {
            report: &report,
            cell: &draft.reported_cell,
            cannot_reproduce: &draft.limits,
        })?;
    } else if options.out.is_none() {
        output::data(draft.toml.trim_end())?;
    }
    Ok(Exit::Success)
}

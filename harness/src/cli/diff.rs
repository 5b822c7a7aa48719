//! `gfxmatrix diff`: what is new in a run.

use anyhow::Result;

use super::options::{FailOnArg, StoreArgs};
use super::output;
use crate::domain::exit::Exit;
use crate::report::news;
use crate::workflow::diff;
use crate::workflow::events::Listener;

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
    fail_on: Vec<FailOnArg>,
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

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let options = diff::Options {
        runs: args.old.zip(args.new),
        store: args.store.store,
        fail_on: args.fail_on.into_iter().map(Into::into).collect(),
        publish: args.publish,
    };
    let (diff, exit) = diff::compare(&options, listener)?;
    match (args.json, args.markdown) {
        (true, _) => output::json(&diff)?,
        (_, true) => output::data(news::markdown(&diff))?,
        _ => output::data(news::text(&diff))?,
    }
    Ok(exit)
}

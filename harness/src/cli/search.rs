//! `gfxmatrix bisect` and `gfxmatrix fix`.

use std::path::PathBuf;

use anyhow::Result;

use super::engine::EngineArgs;
use super::options::MatrixArgs;
use super::options::{StoreArgs, axis_and_value};
use super::output;
use crate::domain::exit::Exit;
use crate::domain::model::Search;
use crate::report;
use crate::workflow::events::Listener;
use crate::workflow::report::ReportOptions;
use crate::workflow::search;

#[derive(clap::Args)]
pub struct BisectArgs {
    /// A cell that passes; an axis left out keeps the bad cell's value [default: the nearest stored pass]
    #[arg(long, value_name = "AXIS=VALUE", value_parser = axis_and_value, num_args = 1..)]
    good: Vec<(String, String)>,
    /// Find what made this metric worse in the bad cell, instead of a failure
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// Go on from two neighbouring releases to the commit that made the change
    #[arg(long)]
    commits: bool,
    #[command(flatten)]
    search: SearchArgs,
}

#[derive(clap::Args)]
pub struct SearchArgs {
    #[command(flatten)]
    matrix: MatrixArgs,
    /// The cell that fails; an axis with one value needs no flag
    #[arg(long, value_name = "AXIS=VALUE", value_parser = axis_and_value, num_args = 1..)]
    bad: Vec<(String, String)>,
    /// Run only this test, as `gfxmatrix tests` names it; or all those of a function, class or file
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    test: Option<String>,
    /// Count a cell as passing only after N passes; use 3 or more for a flaky failure
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeat: u16,
    /// Go on with the same search after an interruption, repeats included
    #[arg(long)]
    resume: bool,
    /// Print the answer and the steps as JSON
    #[arg(long)]
    json: bool,
    /// Also write a report of the search to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn bisect(args: BisectArgs, listener: &dyn Listener) -> Result<Exit> {
    let json = args.search.json;
    let options = search::Options { metric: args.metric, commits: args.commits, ..args.search.into() };
    search::bisect(&options, &args.good, listener, |found| print_answer(found, json)).map(conclude)
}

pub fn fix(args: SearchArgs, listener: &dyn Listener) -> Result<Exit> {
    let json = args.json;
    search::fix(&args.into(), listener, |found| print_answer(found, json)).map(conclude)
}

impl From<SearchArgs> for search::Options {
    fn from(args: SearchArgs) -> search::Options {
        search::Options {
            matrix: args.matrix.into(),
            bad: args.bad,
            test: args.test,
            repeat: args.repeat,
            resume: args.resume,
            metric: None,
            commits: false,
            report: args.out.map(|out| ReportOptions { out, publish: false, results_only: false }),
            store: args.store.store,
            engine: args.engine.into(),
        }
    }
}

fn print_answer(found: &Search, json: bool) -> Result<()> {
    if json {
        output::json(found)?;
        output::message(report::search_summary(found));
    } else {
        output::data(report::search_summary(found))?;
    }
    Ok(())
}

fn conclude(ended: search::Ended) -> Exit {
    ended.report.iter().for_each(super::report::print_place);
    ended.exit
}

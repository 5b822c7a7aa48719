//! `gfxmatrix run`: the main job.

use std::sync::Mutex;

use anyhow::Result;

use super::engine::EngineArgs;
use super::options::MatrixArgs;
use super::options::{CellArgs, FailOnArg, StoreArgs, axis_and_value};
use super::output;
use super::report::OutputArgs;
use crate::domain::exit::Exit;
use crate::report::{news, search_summary};
use crate::store::Retention;
use crate::util::memo::locked;
use crate::workflow::events::{Event, Listener};
use crate::workflow::run;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    matrix: MatrixArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    cells: CellArgs,
    /// Run only the cells whose packages, image, variables, probe or host have changed
    #[arg(long)]
    changed: bool,
    /// Run only the cells that did not pass last time; with --changed, those and the changed ones
    #[arg(long)]
    failed: bool,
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
    fail_on: Vec<FailOnArg>,
    /// Afterwards keep only this much of each matrix's history: N runs, or an age such as 90d [default: all]
    #[arg(long, value_name = "N|AGE")]
    keep: Option<Retention>,
    /// Run each cell N times; one whose repeats disagree is flaky
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
    /// Go on with the last run of these cells, and keep its finished results
    #[arg(long)]
    resume: bool,
    /// Then bisect each new failure: over the inputs that changed for a regression, else over the axes
    #[arg(long)]
    bisect: bool,
    /// With --bisect, go on from two neighbouring releases to the commit
    #[arg(long, requires = "bisect")]
    commits: bool,
    /// Run each crash again with AMD_LOG_LEVEL=4 under a native debugger, and keep that log too
    #[arg(long)]
    backtrace: bool,
    /// For each cell whose GPU no host has, install its packages and read which targets they carry
    #[arg(long)]
    inspect: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let options = run::Options {
        matrix: args.matrix.into(),
        report: args.output.options(),
        store: args.store.store,
        cells: args.cells.into(),
        rerun: run::Rerun { changed: args.changed, failed: args.failed },
        require: args.require,
        fail_on: args.fail_on.into_iter().map(Into::into).collect(),
        keep: args.keep,
        repeat: args.repeat,
        resume: args.resume,
        bisect: args.bisect,
        commits: args.commits,
        backtrace: args.backtrace,
        inspect: args.inspect,
        engine: args.engine.into(),
    };
    let teller = NewsTeller {
        listener,
        copies: !args.output.is_json() && output::is_stdout_apart(),
        searches: Mutex::default(),
    };
    run::run(&options, &teller, |report| {
        args.output.print(report)?;
        Ok(locked(&teller.searches).iter().try_for_each(output::data)?)
    })
}

/// What is new in a run belongs with its summary, so `run > file` gets it too.
struct NewsTeller<'a> {
    listener: &'a dyn Listener,
    copies: bool,
    /// These end before the summary, and are printed after it.
    searches: Mutex<Vec<String>>,
}

impl Listener for NewsTeller<'_> {
    fn hear(&self, event: Event) {
        match &event {
            // The summary has met any fault of stdout already.
            Event::Compared(diff) if self.copies => _ = output::data(news::text(diff)),
            Event::Searched(search) if self.copies => {
                locked(&self.searches).push(format!("bisect: {}", search_summary(search)))
            }
            _ => {}
        }
        self.listener.hear(event);
    }
}

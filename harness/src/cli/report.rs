//! `gfxmatrix report`: renders a stored run.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::options::StoredRunArgs;
use super::output;
use crate::domain::diagnosis::Rules;
use crate::domain::exit::Exit;
use crate::domain::model::RunRecord;
use crate::report;
use crate::store::{Purpose, Run, Store};
use crate::util::error::BadInput;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: StoredRunArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The folder for index.html, results.json and the rest of the report
    #[arg(long, value_name = "DIR", default_value = "report")]
    pub out: PathBuf,
    /// Leave home paths and host names out of the report
    #[arg(long)]
    pub publish: bool,
    /// Print results.json instead of the summary
    #[arg(long)]
    pub json: bool,
}

impl OutputArgs {
    /// Finds out before a long run, not after it, that the report cannot be written.
    pub fn check(&self) -> Result<(), BadInput> {
        OutputArgs::check_folder(&self.out)
    }

    pub fn check_folder(out: &std::path::Path) -> Result<(), BadInput> {
        let writable = std::fs::create_dir_all(out).and_then(|()| tempfile::tempfile_in(out));
        writable.map(drop).map_err(|error| {
            BadInput::new(format!("cannot write in {}: {error}", out.display())).hint("choose another --out")
        })
    }

    pub fn write(&self, store: &Store, run: &Run, record: &RunRecord, rules: &Rules) -> Result<()> {
        let record = &*crate::workflow::search::with_searches(store, run, record)?;
        let record = &*store.with_reported(record)?;
        let input = report::Input {
            record,
            history: &store.history(run)?,
            rules,
            log_root: store.dir(),
            publish: self.publish,
        };
        let causes = report::write(&input, &self.out)
            .with_context(|| format!("cannot write the report in {}", self.out.display()))?;
        let summary = report::terminal_summary(record, &causes);
        if self.json {
            let mut results = std::fs::File::open(self.out.join("results.json"))?;
            output::stream(|out| std::io::copy(&mut results, out).map(drop))?;
            output::message(summary.trim_end());
        } else {
            output::data(summary.trim_end())?;
        }
        output::message(format_args!("report: {}", self.out.join("index.html").display()));
        Ok(())
    }
}

pub fn execute(args: Args) -> Result<Exit> {
    let (store, run) = args.run.find(&[Purpose::Run, Purpose::Search])?;
    args.output.check()?;
    args.output.write(&store, &run, &store.load(&run)?, &Rules::load(&[])?)?;
    Ok(Exit::Success)
}

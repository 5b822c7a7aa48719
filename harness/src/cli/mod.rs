//! The command line: one file for each command. Only this module prints.

mod bisect;
mod diff;
mod doctor;
mod explain;
mod fix;
mod gc;
mod hosts;
mod import;
mod init;
mod inspect;
mod lock;
mod merge;
mod news;
mod options;
mod output;
mod plan;
mod progress;
mod reply;
mod report;
mod repro;
mod run;
mod session;
mod shell;
mod slurm;
mod static_evidence;
mod stored_cell;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::domain::exit::Exit;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a commented first matrix
    Init(init::Args),
    /// List a matrix's cells
    Plan(plan::Args),
    /// Resolve a matrix's cells without running them, for shards to share
    Lock(lock::Args),
    /// Run a matrix's cells, then write the report
    Run(run::Args),
    /// Find the smallest change that turns a passing cell into a failing one
    Bisect(bisect::Args),
    /// Find the smallest change that makes a failing cell pass
    Fix(bisect::SearchArgs),
    /// Write the report of a stored run
    Report(report::Args),
    /// Join the outputs of shards, hosts and volunteers into one run and report
    Merge(merge::Args),
    /// Compare two runs: what regressed, what was fixed and which inputs moved
    Diff(diff::Args),
    /// Free disk: hold the cache to a size, and forget old runs
    Gc(gc::Args),
    /// Print the JSON Schema of a matrix file, for editors
    Schema,
    /// Turn a pasted bug report into a matrix
    Import(import::Args),
    /// Name the failure in a log
    Explain(explain::Args),
    /// List the gfx targets that a library, wheel, folder, image or cell carries
    Inspect(inspect::Args),
    /// Check the engine, GPUs, disk and indexes, and say how to mend each
    Doctor(doctor::Args),
    /// Export one cell as a folder that needs only Docker
    Repro(repro::Args),
    /// Open a shell in a cell
    Shell(shell::Args),
    /// Print a run as Markdown, to paste into a bug report's thread
    Reply(reply::Args),
    /// Run one batch of `--engine slurm` on its node
    #[command(name = crate::execution::scheduler::slurm::node::SUBCOMMAND, hide = true)]
    SlurmBatch(slurm::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn execute(self) -> anyhow::Result<u8> {
        let exit = match self {
            Command::Init(args) => init::execute(args),
            Command::Plan(args) => plan::execute(args),
            Command::Lock(args) => lock::execute(args),
            Command::Run(args) => run::execute(args),
            Command::Bisect(args) => bisect::execute(args),
            Command::Fix(args) => fix::execute(args),
            Command::Report(args) => report::execute(args),
            Command::Merge(args) => merge::execute(args),
            Command::Diff(args) => diff::execute(args),
            Command::Gc(args) => gc::execute(args),
            Command::Schema => init::print_schema(),
            Command::Import(args) => import::execute(args),
            Command::Explain(args) => explain::execute(args),
            Command::Inspect(args) => inspect::execute(args),
            Command::Doctor(args) => doctor::execute(args),
            Command::Repro(args) => repro::execute(args),
            Command::Shell(args) => return shell::execute(args),
            Command::Reply(args) => reply::execute(args),
            Command::SlurmBatch(args) => slurm::execute(args),
            Command::Completions { shell } => completions(shell),
        };
        exit.map(|exit| exit as u8)
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    let mut command = <Cli as clap::CommandFactory>::command();
    clap_complete::generate(shell, &mut command, "gfxmatrix", &mut script);
    output::data(String::from_utf8_lossy(&script).trim_end())?;
    Ok(Exit::Success)
}

/// Runs the command that the process's arguments name, and returns its exit status.
pub fn run_cli() -> ExitCode {
    let exit = Cli::parse().command.execute().unwrap_or_else(|error| {
        if crate::util::interrupt::requested() {
            return Exit::Interrupted as u8;
        }
        output::message(crate::util::secrets::redact(&format!("error: {error:#}")));
        Exit::of_error(&error) as u8
    });
    ExitCode::from(exit)
}

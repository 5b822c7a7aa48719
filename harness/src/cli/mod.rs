//! The command line: one file for each command. Only this module prints.

mod explain;
mod import;
mod inspect;
mod output;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::exit::Exit;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Turn a pasted bug report into a matrix
    Import(import::Args),
    /// Name the failure in a log
    Explain(explain::Args),
    /// List the gfx targets that a library, wheel or folder carries
    Inspect(inspect::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn execute(self) -> anyhow::Result<Exit> {
        match self {
            Command::Import(args) => import::execute(args),
            Command::Explain(args) => explain::execute(args),
            Command::Inspect(args) => inspect::execute(args),
            Command::Completions { shell } => completions(shell),
        }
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
        output::message(format_args!("error: {error:#}"));
        Exit::of_error(&error)
    });
    ExitCode::from(exit as u8)
}

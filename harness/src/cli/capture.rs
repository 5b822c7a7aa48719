//! `gfxmatrix capture`: records a failing command for a bug report.

use std::time::Duration;

use anyhow::Result;

use super::output;
use crate::domain::exit::Exit;
use crate::workflow::capture;

#[derive(clap::Args)]
pub struct Args {
    /// The command that fails, after `--`
    #[arg(required_unless_present = "script", trailing_var_arg = true)]
    command: Vec<String>,
    /// The container image that this runs in, which Docker does not reveal
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    /// Stop a command that hangs after this long; Ctrl-C does the same
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// Print capture.py, which does the same without gfxmatrix
    #[arg(long, conflicts_with = "command")]
    script: bool,
}

pub fn execute(args: Args) -> Result<Exit> {
    let Args { command, image, timeout, script } = args;
    if !script {
        return Err(capture::capture(&capture::Options { command, image, timeout }).into());
    }
    output::data(capture::SCRIPT.trim_end())?;
    Ok(Exit::Success)
}

//! Runs a reporter's command inside `scripts/capture.py`, which is also handed out as it is.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::util::error::BadInput;

pub const SCRIPT: &str = include_str!("../../../scripts/capture.py");

pub struct Options {
    pub command: Vec<String>,
    pub image: Option<String>,
    pub timeout: Option<std::time::Duration>,
}

/// Becomes the script, so that Ctrl-C reaches it. It returns only if there is no Python.
pub fn capture(options: &Options) -> BadInput {
    let mut python = Command::new("python3");
    // Isolated, so that no file of the reporter's can stand in for a standard module.
    python.args(["-I", "-c", SCRIPT]);
    python.args(options.image.iter().map(|image| format!("--image={image}")));
    python.args(options.timeout.map(|timeout| format!("--timeout={}", timeout.as_secs_f64())));
    let error = python.arg("--").args(&options.command).exec();
    BadInput::new(format!("cannot run python3: {error}")).hint("a capture needs Python 3.8 or later")
}

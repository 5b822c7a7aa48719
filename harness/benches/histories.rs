//! Plays 10,000 made-up histories of a nightly job through the real workflows. Exits with a failure
//! if a steady fault is given to an innocent or leaves the gate green.
#![allow(clippy::print_stdout)]

use std::process::ExitCode;
use std::time::Instant;

use gfxmatrix::internals::play_histories;

fn main() -> ExitCode {
    let start = Instant::now();
    let findings = play_histories(10_000);
    println!("{findings}in {:.1?}", start.elapsed());
    if findings.are_sound() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

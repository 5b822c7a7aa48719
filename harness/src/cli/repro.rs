//! `gfxmatrix repro`: exports one cell as a folder that needs only Docker.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::engine::EngineArgs;
use super::options::StoreArgs;
use super::output;
use crate::domain::exit::Exit;
use crate::util::shell_words::quote;
use crate::workflow::events::Listener;
use crate::workflow::repro;

#[derive(clap::Args)]
pub struct Args {
    /// The cell's id, or its first digits
    cell: String,
    /// The folder to write [default: repro-ID]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace an earlier export in that folder
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let Args { cell, out, force, store, engine } = args;
    let out = repro::export(
        repro::Options { cell, out, force, store: store.store, engine: engine.into() },
        listener,
    )?;
    output::data(out.display())?;
    let script = Path::new(".").join(&out).join("run.sh");
    output::message(format_args!("to build and run it: {}", quote(&script.to_string_lossy())));
    Ok(Exit::Success)
}

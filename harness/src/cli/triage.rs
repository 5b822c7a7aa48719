//! `gfxmatrix triage`: from a bug report to a reply.

use std::path::PathBuf;

use anyhow::Result;

use super::engine::EngineArgs;
use super::options::StoreArgs;
use super::output;
use crate::domain::exit::Exit;
use crate::workflow::events::Listener;
use crate::workflow::triage;

#[derive(clap::Args)]
pub struct Args {
    /// The report: a file, a GitHub issue's URL, or `-` for standard input
    report: PathBuf,
    /// The folder for reply.md, the matrix, the report's scripts and the results
    #[arg(long, value_name = "DIR", default_value = "triage")]
    out: PathBuf,
    /// Run the reporter's own script, packages and image; read them first
    #[arg(long)]
    trust: bool,
    /// Use this image, whatever the report says
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
    /// Replace a matrix or script in the folder that was edited
    #[arg(long)]
    force: bool,
    /// Where the reply tells the reporter to get capture.py
    #[arg(long, value_name = "URL", env = "GFXMATRIX_CAPTURE_URL")]
    capture_url: Option<String>,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let Args { report, out, trust, image, force, capture_url, store, engine } = args;
    let options = triage::Options {
        report,
        out,
        trust,
        image,
        force,
        capture_url,
        store: store.store,
        engine: engine.into(),
    };
    let triaged = triage::triage(options, listener)?;
    if let Some(reply) = &triaged.reply {
        output::data(reply.opening.trim_end())?;
        output::message(format_args!("wrote {}", reply.path.display()));
    }
    Ok(triaged.exit)
}

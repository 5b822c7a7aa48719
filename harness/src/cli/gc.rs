//! `gfxmatrix gc`: frees disk.

use anyhow::Result;

use super::engine::EngineArgs;
use super::options::StoreArgs;
use super::output;
use crate::domain::exit::Exit;
use crate::report::freed;
use crate::store::Retention;
use crate::workflow::events::Listener;
use crate::workflow::gc;

#[derive(clap::Args)]
pub struct Args {
    /// Shrink the cache to this size, such as 100G, by removing the least recently used items
    #[arg(long, value_name = "SIZE", value_parser = crate::util::units::bytes)]
    max_size: Option<u64>,
    /// Keep only this much of each matrix's history in the store: N runs, or an age such as 90d
    #[arg(long, value_name = "N|AGE")]
    keep: Option<Retention>,
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let options = gc::Options {
        max_size: args.max_size,
        keep: args.keep,
        dry_run: args.dry_run,
        store: args.store.store,
        engine: args.engine.into(),
    };
    let collected = gc::collect(&options, listener)?;
    if args.json {
        output::json(&collected)?;
    } else {
        output::data(freed::text(&collected))?;
    }
    Ok(Exit::Success)
}

//! `gfxmatrix gc`: frees disk.

use std::collections::BTreeMap;

use anyhow::Result;
use indicatif::BinaryBytes;
use serde_json::json;

use super::options::StoreArgs;
use super::output;
use super::session::{EngineArgs, World};
use crate::domain::exit::Exit;
use crate::store::{Retention, Store};
use crate::workflow::gc::{self, Freed};

#[derive(clap::Args)]
pub struct Args {
    /// Hold the engine's cache to this size, such as 100G; what was used longest ago goes first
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

#[derive(serde::Serialize)]
struct Cache {
    host: String,
    #[serde(flatten)]
    freed: Freed,
}

pub fn execute(args: Args) -> Result<Exit> {
    let forget = |retention| {
        let store = Store::open_existing(&args.store.store)?;
        if args.dry_run { Ok(store.expired(retention)?.len()) } else { store.prune(retention) }
    };
    let runs_removed = args.keep.map(forget).transpose()?;
    let mut caches = Vec::new();
    // With neither limit, it only measures.
    if args.max_size.is_some() || args.keep.is_none() {
        let world = World::new(&args.engine);
        let pool = world.pool(&world.secrets(Default::default()))?;
        let (limit, say) = (args.max_size.unwrap_or(u64::MAX), |step: &str| output::message(step));
        for machine in &pool.machines {
            let freed = gc::free(&machine.main, limit, args.dry_run, &say)?;
            caches.push(Cache { host: machine.host().name, freed });
        }
    }

    let verb = if args.dry_run { "would remove" } else { "removed" };
    if args.json {
        output::json(&json!({"dry_run": args.dry_run, "runs_removed": runs_removed, "caches": caches}))?;
    } else {
        let history = runs_removed.map(|count| format!("{verb} {count} of the store's runs"));
        let caches = caches.iter().map(|cache| describe(cache, verb));
        output::data(history.into_iter().chain(caches).collect::<Vec<_>>().join("\n"))?;
    }
    for Cache { freed, .. } in &caches {
        freed.refusals.iter().for_each(|refusal| output::message(format_args!("warning: {refusal}")));
        if args.max_size.is_some_and(|limit| freed.after > limit) {
            let keeper = if freed.in_use { "a run in progress" } else { "this gfxmatrix or the engine" };
            output::message(format_args!(
                "note: {} stays, since {keeper} needs it",
                BinaryBytes(freed.after)
            ));
        }
    }
    if args.max_size.is_none() && args.keep.is_none() {
        output::message("nothing was removed\nhint: set a limit, such as --max-size 100G or --keep 90d");
    }
    Ok(Exit::Success)
}

fn describe(Cache { host, freed }: &Cache, verb: &str) -> String {
    let mut kinds: BTreeMap<&str, (usize, u64)> = BTreeMap::new();
    for item in &freed.removed {
        let (count, bytes) = kinds.entry(&item.kind).or_default();
        (*count, *bytes) = (*count + 1, *bytes + item.bytes);
    }
    let mut text = format!("the cache on {host}: {}", BinaryBytes(freed.before));
    if !kinds.is_empty() {
        text += &format!(" → {}", BinaryBytes(freed.after));
    }
    for (kind, (count, bytes)) in kinds {
        text += &format!("\n  {verb} {count} × {kind}, {}", BinaryBytes(bytes));
    }
    text
}

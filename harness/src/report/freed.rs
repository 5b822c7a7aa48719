//! What `gc` removed.

use std::collections::BTreeMap;

use indicatif::BinaryBytes;
use serde::Serialize;

use crate::execution::protocol::free_cache::Removed;

#[derive(Serialize)]
pub struct Collected {
    pub caches: Vec<Cache>,
    pub dry_run: bool,
    /// Null unless the store's history had a limit.
    pub runs_removed: Option<usize>,
}

#[derive(Serialize)]
pub struct Cache {
    pub host: String,
    #[serde(flatten)]
    pub freed: Freed,
}

/// Sizes are in bytes on disk.
#[derive(Debug, Serialize)]
pub struct Freed {
    pub before: u64,
    pub after: u64,
    /// Least recently used first.
    pub removed: Vec<Removed>,
    /// Whether a run was in progress.
    pub in_use: bool,
    /// Why the engine kept each image that was to go.
    pub refusals: Vec<String>,
}

pub fn text(collected: &Collected) -> String {
    let verb = if collected.dry_run { "would remove" } else { "removed" };
    let history = collected.runs_removed.map(|count| format!("{verb} {count} of the store's runs"));
    let caches = collected.caches.iter().map(|cache| describe(cache, verb));
    history.into_iter().chain(caches).collect::<Vec<_>>().join("\n")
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

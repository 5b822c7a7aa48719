//! Remembers which host has made which environment. A wrong memory costs one install, never a result.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use crate::util::digest::digest;

/// About 40,000 environments. A longer list starts again.
const MAX_BYTES: u64 = 1 << 20;

fn file(host: &str) -> Option<PathBuf> {
    Some(crate::execution::runtime::local::cache_dir().ok()?.join("placements").join(digest(&host, 16)))
}

pub fn recall(host: &str) -> HashSet<String> {
    let text = file(host).and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
    text.lines().map(String::from).collect()
}

pub fn remember(host: &str, environment: &str) -> Option<()> {
    let path = file(host)?;
    std::fs::create_dir_all(path.parent()?).ok()?;
    let mut file = std::fs::File::options().create(true).append(true).open(path).ok()?;
    if file.metadata().ok()?.len() > MAX_BYTES {
        file.set_len(0).ok()?;
    }
    file.write_all(format!("{environment}\n").as_bytes()).ok()
}

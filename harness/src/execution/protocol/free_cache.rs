//! The messages of `containers/free_cache.py`, which holds a cache to a size.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Request;

pub const SCRIPT: &str = include_str!("../../../../containers/free_cache.py");

/// Answered with the images that the cache has used.
#[derive(Serialize)]
pub struct Start<'a> {
    pub cache: &'a str,
    pub max_bytes: u64,
    pub dry_run: bool,
    pub current_tools: &'a [String],
}

/// The bytes of each of those images that still exists.
#[derive(Serialize)]
pub struct ImageSizes(pub BTreeMap<String, u64>);

#[derive(Serialize, Deserialize)]
pub struct Cleared {
    pub before: u64,
    pub after: u64,
    pub removed: Vec<Removed>,
    pub in_use: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Removed {
    pub kind: String,
    pub name: String,
    /// A file with several links counts for the last item that had it.
    pub bytes: u64,
}

impl Request for Start<'_> {
    type Answer = Vec<String>;
}

impl Request for ImageSizes {
    type Answer = Cleared;
}

//! The messages of `containers/keeper.py`, which reads a remote host's GPUs and holds their leases.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Request;

pub const SCRIPT: &str = include_str!("../../../../containers/keeper.py");

#[derive(Serialize)]
pub struct Start {
    /// The files to read.
    pub patterns: &'static [&'static str],
    /// The lease files are in `folder`, under the first of these that everyone may write.
    pub parents: Vec<String>,
    pub folder: String,
    /// After this many seconds with no message, the leases end.
    pub silence: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub files: BTreeMap<String, String>,
    pub on_sysfs: bool,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "acquire")]
pub struct Acquire<'a> {
    pub lease: &'a str,
    pub minors: &'a [u32],
    pub slots: u32,
}

/// These get no answer.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Notice<'a> {
    Release { lease: &'a str },
    Heartbeat,
}

impl Request for Start {
    type Answer = Snapshot;
}

impl Request for Acquire<'_> {
    type Answer = bool;
}

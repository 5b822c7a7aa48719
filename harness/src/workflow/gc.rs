//! Holds one runtime's cache to a size. containers/free_cache.py chooses and removes the files.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::execution::install::{Provisioner, tools};
use crate::execution::runtime::{Launch, Process, Role};

const SCRIPT: &str = include_str!("../../../containers/free_cache.py");
const PATIENCE: Duration = Duration::from_secs(3 * 3600);

/// Sizes are in bytes on disk.
#[derive(Debug, Deserialize, Serialize)]
pub struct Freed {
    pub before: u64,
    pub after: u64,
    /// Least recently used first.
    pub removed: Vec<Removed>,
    /// Whether a run was in progress.
    pub in_use: bool,
    /// Why the engine kept each image that was to go.
    #[serde(default)]
    pub refusals: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Removed {
    pub kind: String,
    pub name: String,
    /// A file with several links counts for the last item that had it.
    pub bytes: u64,
}

pub fn free(provisioner: &Provisioner, max_bytes: u64, dry_run: bool, say: &dyn Fn(&str)) -> Result<Freed> {
    let runtime = &*provisioner.runtime;
    let base = provisioner.base_with(&Default::default(), &[], say)?;
    let argv = ["python3", "-I", "-c", SCRIPT].map(String::from).to_vec();
    let mut script = runtime.spawn(&Launch { base: &base, argv, role: Role::Builder })?;
    let system = runtime.system();
    let current_tools = [tools::folder(&system.cache), tools::uv_folder(system)];
    let request = json!({"cache": system.cache, "max_bytes": max_bytes, "dry_run": dry_run, "current_tools": current_tools});

    let mut sizes = BTreeMap::new();
    for image in ask::<Vec<String>>(&mut script, &request)? {
        sizes.extend(runtime.derived_image_bytes(&image)?.map(|bytes| (image, bytes)));
    }
    let mut freed: Freed = ask(&mut script, &json!(sizes))?;
    freed.removed.retain(|item| {
        if item.kind != "image" || dry_run {
            return true;
        }
        let Err(refusal) = runtime.remove_derived_image(&item.name) else { return true };
        freed.after += item.bytes;
        freed.refusals.push(format!("{refusal:#}"));
        false
    });
    Ok(freed)
}

fn ask<T: DeserializeOwned>(script: &mut Process, question: &serde_json::Value) -> Result<T> {
    script.ask(question, PATIENCE)?.map_err(|last_words| {
        anyhow!("cannot clear the cache: {}", last_words.as_deref().unwrap_or("its host went away"))
    })
}

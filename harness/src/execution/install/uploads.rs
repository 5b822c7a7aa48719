//! Makes the host's wheels and folders visible to a builder in a container.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use url::Url;

use super::EnvironmentJob;
use super::builder::QUICK;
use crate::execution::protocol::builder::{FindMissing, LinkTree};
use crate::util::digest::digest;

const MAX_FILES: usize = 200_000;

/// The URLs that were changed on the way to the builder, so that its answers can be changed back.
#[derive(Default)]
pub struct Moved(Vec<Sent>);

struct Sent {
    here: PathBuf,
    there: PathBuf,
    depth: usize,
}

impl Moved {
    /// A file's place in a folder that was sent. uv unpacks a wheel once for each path that it has.
    fn find_file(&self, path: &Path) -> Option<PathBuf> {
        self.0.iter().filter(|_| path.is_file()).find_map(|sent| {
            let inner = path.strip_prefix(&sent.here).ok()?;
            (1..=sent.depth).contains(&inner.iter().count()).then(|| sent.there.join(inner))
        })
    }

    pub fn to_host(&self, url: &str) -> String {
        let back = |path: PathBuf| {
            let Sent { here, there, .. } = self.0.iter().find(|sent| path.starts_with(&sent.there))?;
            Url::from_file_path(here.join(path.strip_prefix(there).ok()?).components().as_path()).ok()
        };
        local_path(url).and_then(back).map_or(url.to_owned(), String::from)
    }

    /// For messages, which must not differ with the place that a file was sent to.
    pub fn in_text(&self, text: &str) -> String {
        let replace = |text: String, Sent { here, there, .. }: &Sent| {
            text.replace(&*there.to_string_lossy(), &here.to_string_lossy())
        };
        self.0.iter().fold(text.to_owned(), replace)
    }
}

pub fn local_path(url: &str) -> Option<PathBuf> {
    url.starts_with("file:").then(|| Url::parse(url).ok()?.to_file_path().ok()).flatten()
}

/// Changes with a file. Hashing gigabytes at each run would cost more than all else; uv hashes what it uses.
pub fn stamp(status: &std::fs::Metadata) -> (u64, u64, i64, i64, i64, i64) {
    (status.ino(), status.len(), status.mtime(), status.mtime_nsec(), status.ctime(), status.ctime_nsec())
}

impl EnvironmentJob<'_> {
    /// A URL as the builder can reach it. `depth` limits how far into a folder the files are sent.
    pub(super) fn reachable(&self, url: &str, depth: usize, moved: &mut Moved) -> Result<String> {
        let Some(path) =
            local_path(url).filter(|_| !self.provisioner.runtime.capabilities().sees_harness_files)
        else {
            return Ok(url.to_owned());
        };
        if let Some(there) = moved.find_file(&path).and_then(|there| Url::from_file_path(there).ok()) {
            return Ok(there.into());
        }
        let there = self.builder.uploads.get(&(&path, depth), || {
            self.upload(&path, depth).with_context(|| format!("cannot send {} to the engine", path.display()))
        })?;
        moved.0.push(Sent { here: path, there: PathBuf::from(&there), depth });
        Ok(Url::from_file_path(&there).map_or(there, String::from))
    }

    fn upload(&self, path: &Path, depth: usize) -> Result<String> {
        let store = format!("{}/uploads", self.provisioner.runtime.system().cache);
        let root = path.parent().unwrap_or(path);
        let (mut folders, mut files, mut sources) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
        for entry in walkdir::WalkDir::new(path).max_depth(depth).follow_links(true).sort_by_file_name() {
            let entry = entry?;
            let name = entry.path().strip_prefix(root)?.to_string_lossy().into_owned();
            let status = std::fs::metadata(entry.path())?;
            if status.is_dir() {
                folders.push(name);
            } else if status.is_file() {
                let received =
                    format!("{store}/{}.file", digest(&(entry.path().to_string_lossy(), stamp(&status)), 32));
                sources.insert(received.clone(), (entry.into_path(), status.len()));
                files.insert(name, received);
            }
            if files.len() + folders.len() > MAX_FILES {
                bail!("it holds more than {MAX_FILES} files");
            }
        }
        let tree = format!("{store}/{}", digest(&(&folders, &files), 32));
        if self.builder.lacks(&tree)? {
            let paths = sources.keys().map(String::as_str).collect();
            for received in self.builder.call(&FindMissing { paths }, QUICK)? {
                let (source, size) =
                    sources.get(&received).context("the install process asked for an unknown file")?;
                self.builder.put(&received, *size, &mut File::open(source)?)?;
            }
            self.builder.call(&LinkTree { path: &tree, folders: &folders, files: &files }, QUICK)?;
        }
        Ok(format!("{tree}/{}", path.strip_prefix(root)?.display()))
    }
}

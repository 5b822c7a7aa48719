//! The indexes of one environment, as its builder can reach them.

use anyhow::Result;
use url::Url;

use super::EnvironmentJob;
use super::uploads::{Moved, local_path};
use super::uv_project::Sources;
use crate::domain::spec::Index;

/// A simple index's folder holds one folder for each package, and often a folder of files.
pub const INDEX_DEPTH: usize = 4;

impl EnvironmentJob<'_> {
    /// The values' own indexes first, since they hold what those values depend on.
    pub(super) fn sources(&self, moved: &mut Moved) -> Result<Sources> {
        let settings = &self.provisioner.index.settings;
        let mut indexes: Vec<Index> = Vec::new();
        let of_values = self.spec.packages.values().filter_map(|package| package.index.clone());
        for index in of_values.chain(settings.extra_indexes(&self.spec.install)) {
            if !indexes.contains(&index) {
                indexes.push(index);
            }
        }
        self.reachable_sources(indexes, settings.default_index(&self.spec.install), moved)
    }

    pub(super) fn reachable_sources(
        &self,
        indexes: Vec<Index>,
        default: Option<String>,
        moved: &mut Moved,
    ) -> Result<Sources> {
        let insecure_hosts = self.provisioner.index.settings.insecure_hosts.clone();
        let mut sources = Sources { insecure_hosts, ..Default::default() };
        let default = default.map(|url| (Index { url, flat: false }, true));
        for (index, is_default) in indexes.into_iter().map(|index| (index, false)).chain(default) {
            let url = self.reachable(&index.url, if index.flat { 1 } else { INDEX_DEPTH }, moved)?;
            match folders_without_pages(&index) {
                Some(folders) => {
                    let flat = |folder: String| Index {
                        url: format!("{}/{folder}", url.trim_end_matches('/')),
                        flat: true,
                    };
                    sources.indexes.extend(folders.into_iter().map(flat));
                }
                None if is_default => sources.default = Some(url),
                None => sources.indexes.push(Index { url, ..index }),
            }
        }
        Ok(sources)
    }
}

/// uv reads a folder as an index only through its `index.html` pages, and without them would say
/// that the packages do not exist. So such a folder, and each one in it, is given as a flat one.
fn folders_without_pages(index: &Index) -> Option<Vec<String>> {
    let root = local_path(&index.url).filter(|_| !index.flat)?;
    let entries = std::fs::read_dir(root).ok()?.flatten().map(|entry| entry.path());
    let mut folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    folders.sort();
    let name = |folder: &std::path::PathBuf| {
        Some(Url::from_file_path(folder).ok()?.path_segments()?.next_back()?.to_owned())
    };
    let has_pages = folders.iter().any(|folder| folder.join("index.html").exists());
    (!has_pages).then(|| folders.iter().filter_map(name).chain([String::new()]).collect())
}

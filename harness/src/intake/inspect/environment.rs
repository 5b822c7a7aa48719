//! Scans a cell's environment where it lies: its packages, and the ROCm of its image.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use super::{Library, Scan, TargetId, scan_tar};
use crate::domain::knowledge::targets::{OVERRIDE, Targets, name_from_override};
use crate::domain::spec::{CellSpec, Container};
use crate::execution::install::{Prepared, tools};
use crate::execution::protocol::stream_folder::StreamFolder;
use crate::execution::runtime::{Devices, Launch, Role, Runtime};

/// Reads each folder once, however many cells share it.
pub struct EnvironmentScanner<'a> {
    table: &'a Targets,
    /// By image and folder.
    known: HashMap<(String, String), Vec<Library>>,
}

impl<'a> EnvironmentScanner<'a> {
    pub fn new(table: &'a Targets) -> EnvironmentScanner<'a> {
        EnvironmentScanner { table, known: HashMap::new() }
    }

    /// A package's files are named from its site folder, and ROCm's by their whole path.
    pub fn scan(&mut self, runtime: &dyn Runtime, cell: &CellSpec, prepared: &Prepared) -> Result<Scan> {
        let own_rocm = cell.env.get("ROCM_PATH").and_then(Option::as_ref).filter(|path| !path.contains("{{"));
        let rocm = own_rocm.or(prepared.base.env.get("ROCM_PATH")).filter(|path| path.starts_with('/'));
        let rocm = rocm.map_or("/opt/rocm", String::as_str);
        let mut sites: Vec<&String> =
            std::iter::once(&prepared.site_packages).chain(&prepared.image_sites).collect();
        sites.dedup();
        let sites = sites.into_iter().filter(|site| !site.is_empty()).map(|site| (site.as_str(), ""));
        let mut libraries = BTreeMap::new();
        for (folder, shown_as) in sites.chain([(rocm, rocm)]) {
            let key = (prepared.base.runnable.clone(), folder.to_owned());
            if !self.known.contains_key(&key) {
                let scan = self.scan_folder(runtime, prepared, folder, shown_as);
                self.known
                    .insert(key.clone(), scan.with_context(|| format!("cannot read {folder}"))?.libraries);
            }
            // The cell's own copy of a package hides the image's.
            for library in &self.known[&key] {
                libraries.entry(library.path.clone()).or_insert_with(|| library.clone());
            }
        }
        Ok(Scan { libraries: libraries.into_values().collect(), table: self.table.clone() })
    }

    fn scan_folder(
        &self,
        runtime: &dyn Runtime,
        prepared: &Prepared,
        folder: &str,
        shown_as: &str,
    ) -> Result<Scan> {
        let argv = tools::worker("stream_folder", &prepared.base_python, &runtime.system().cache);
        let role = Role::Probe { container: &Container::default(), devices: &Devices::default() };
        let mut process = runtime.spawn(&Launch { base: &prepared.base, argv, role })?;
        // If it has already ended, its output says why.
        let _ = process.send_line(&StreamFolder { folder, shown_as });
        Ok(scan_tar(process.output.stdout(), self.table)?)
    }
}

/// The target whose code the cell's runtime would look for: under an override, not the GPU's own.
pub fn sought_target(cell: &CellSpec) -> TargetId {
    let posed = cell.env.get(OVERRIDE).and_then(|value| name_from_override(value.as_ref()?));
    TargetId::plain(posed.as_deref().unwrap_or(cell.gfx.as_str()))
}

/// A result's `static_support`: each library's status in words.
pub fn static_support(scan: &Scan, cell: &CellSpec) -> BTreeMap<String, String> {
    let target = sought_target(cell);
    let posing = if target.name == cell.gfx.as_str() { String::new() } else { format!(" as {target}") };
    let describe = |library: super::support::LibrarySupport| {
        let cure = library.overrides.first().map(|value| format!("{OVERRIDE}={value} finds code"));
        let notes = library.note.into_iter().chain(cure).map(|note| format!("; {note}"));
        (library.path, format!("{}{posing}{}", library.status, notes.collect::<String>()))
    };
    let mut support: BTreeMap<_, _> = scan.support(&target).libraries.into_iter().map(describe).collect();
    if support.is_empty() {
        support.insert("the environment".to_owned(), "no AMD GPU code found".to_owned());
    }
    support
}

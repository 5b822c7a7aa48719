//! Gathers files into libraries.

use std::collections::BTreeMap;
use std::io::{self, Read};

use super::binary::{self, Contents};
use super::window::Window;
use super::{Format, Library, Scan, TargetSet, file_names, invalid};
use crate::domain::knowledge::targets::Targets;

/// A rough bound on the memory that the findings take. All of ROCm needs a few megabytes.
const MAX_FINDINGS_BYTES: usize = 96 << 20;
const BYTES_PER_LIBRARY: usize = 2048;
const BYTES_PER_TARGET: usize = 96;

pub struct Collector<'a> {
    table: &'a Targets,
    /// The scanned folder, ending in a slash. It helps to recognize files, and is left out of their paths.
    pub root: String,
    files: Vec<(Library, Option<String>)>,
    named: BTreeMap<(String, Format), TargetSet>,
    packed: BTreeMap<String, TargetSet>,
    findings_bytes: usize,
}

impl<'a> Collector<'a> {
    pub fn new(table: &'a Targets) -> Collector<'a> {
        Collector {
            table,
            root: String::new(),
            files: Vec::new(),
            named: BTreeMap::new(),
            packed: BTreeMap::new(),
            findings_bytes: 0,
        }
    }

    /// Adds a file whose name tells its target, and says whether it was one.
    pub fn add_by_name(&mut self, path: &str) -> io::Result<bool> {
        let whole = format!("{}{path}", self.root);
        let Some(named) = file_names::recognize(&whole) else { return Ok(false) };
        let folder = named.folder.get(self.root.len()..).filter(|folder| !folder.is_empty()).unwrap_or(".");
        if self.named.entry((folder.to_owned(), named.format)).or_default().insert(named.target) {
            self.spend(BYTES_PER_LIBRARY + folder.len())?;
        }
        Ok(true)
    }

    pub fn read(&self, source: &mut dyn Read, size: u64) -> io::Result<Option<Contents>> {
        binary::read(&mut Window::new(source, size), self.table)
    }

    /// Adds what `read` gave. A file that could not be read is an unknown library, and no error.
    pub fn add(&mut self, path: &str, outcome: io::Result<Option<Contents>>) -> io::Result<()> {
        let contents = match outcome {
            Ok(Some(contents)) if !contents.is_empty() => contents,
            Ok(_) => return Ok(()),
            Err(error) => {
                let library = Library { unknown: Some(error.to_string()), ..Library::default() };
                Contents { library, ..Contents::default() }
            }
        };
        let Contents { library, kpack_name, packed } = contents;
        let targets: usize =
            library.bundles.keys().chain([&library.targets]).chain(packed.values()).map(TargetSet::len).sum();
        let names: usize = packed.keys().chain(&kpack_name).map(String::len).sum();
        self.spend(BYTES_PER_LIBRARY + path.len() + names + targets * BYTES_PER_TARGET)?;
        for (name, targets) in packed {
            self.packed.entry(name).or_default().extend(targets);
        }
        self.files.push((Library { path: path.to_owned(), ..library }, kpack_name));
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> io::Result<()> {
        self.findings_bytes += bytes;
        if self.findings_bytes > MAX_FINDINGS_BYTES {
            return Err(invalid("oversized: it holds too many libraries to list; inspect a part of it"));
        }
        Ok(())
    }

    pub fn finish(self) -> Scan {
        let mut siblings = BTreeMap::<String, Vec<Library>>::new();
        for (mut library, kpack_name) in self.files {
            match kpack_name.map(|name| self.packed.get(&name)) {
                Some(Some(targets)) => library.targets.clone_from(targets),
                Some(None) => {
                    library.unknown = Some("its code is in a kpack archive that is not here".to_owned())
                }
                None => {}
            }
            siblings.entry(path_for_any_target(&library)).or_default().push(library);
        }
        let named = self.named.into_iter().map(|((path, format), targets)| Library {
            path,
            targets,
            formats: [format].into(),
            ..Library::default()
        });
        let mut libraries: Vec<Library> = siblings.into_iter().flat_map(merged).chain(named).collect();
        libraries.sort_by(|a, b| a.path.cmp(&b.path));
        Scan { libraries, table: self.table.clone() }
    }
}

/// The path of a file built for one target, with `*` for that target's name.
fn path_for_any_target(library: &Library) -> String {
    match (library.targets.first(), library.targets.last()) {
        (Some(first), Some(last)) if first.name == last.name => library.path.replace(&first.name, "*"),
        _ => library.path.clone(),
    }
}

/// `blas_gfx942.kpack` and `blas_gfx1151.kpack` are one library, or each would seem to lack the other's target.
fn merged((path, siblings): (String, Vec<Library>)) -> Vec<Library> {
    if siblings.iter().all(|library| library.path == siblings[0].path) {
        return siblings;
    }
    let mut merged = Library { path, ..Library::default() };
    for library in siblings {
        merged.targets.extend(library.targets);
        merged.formats.extend(library.formats);
        merged.code_object_versions.extend(library.code_object_versions);
        merged.unknown = merged.unknown.or(library.unknown);
    }
    vec![merged]
}

//! Lists the gfx targets that binaries carry, with no GPU. Every file is read once, from front to back.

mod archive;
mod binary;
mod bundle;
mod collect;
mod elf;
pub mod environment;
mod file_names;
#[cfg(test)]
mod fuzz;
mod kpack;
#[cfg(test)]
mod samples;
pub mod support;
mod target_id;
#[cfg(test)]
mod tests;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::Path;

use serde::Serialize;

use crate::domain::knowledge::targets::Targets;
use crate::util::error::BadInput;
use collect::Collector;
pub use support::Support;
pub use target_id::TargetId;

type TargetSet = BTreeSet<TargetId>;

#[derive(Debug)]
pub struct Scan {
    /// By path. A file with no AMD GPU code is no library.
    pub libraries: Vec<Library>,
    table: Targets,
}

/// A file, or a set of files that differ in their target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Library {
    pub path: String,
    pub targets: TargetSet,
    pub formats: BTreeSet<Format>,
    pub code_object_versions: BTreeSet<u8>,
    /// Why its targets are not known.
    pub unknown: Option<String>,
    /// How many of its bundles carry each set of targets.
    #[serde(skip)]
    bundles: BTreeMap<TargetSet, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Bundle,
    CompressedBundleV1,
    CompressedBundleV2,
    CompressedBundleV3,
    /// A bundle among a library's data, which the library loads itself, if it needs it.
    Embedded,
    CodeObject,
    Kpack,
    /// A library whose code was moved to kpack archives.
    KpackReference,
    /// The kernel files of rocBLAS, hipBLASLt and hipSPARSELt.
    Tensile,
    MiopenDatabase,
    Bitcode,
}

impl Scan {
    /// The targets that at least one library carries.
    pub fn targets(&self) -> BTreeSet<&TargetId> {
        self.libraries.iter().flat_map(|library| &library.targets).collect()
    }
}

/// Scans a library, code object, kpack archive, wheel, tar file or folder; `-` is a tar stream on standard input.
///
/// A damaged file is an error if it is the one named, and an unknown library if it is inside it.
pub fn scan_path(path: &Path, table: &Targets) -> Result<Scan, BadInput> {
    let mut collector = Collector::new(table);
    archive::read_path(path, &mut collector)
        .map_err(|error| BadInput::new(format!("cannot inspect {}: {error}", path.display())))?;
    Ok(collector.finish())
}

/// Scans a tar stream, plain, gzip or zstd. A stream that breaks or ends early is an error, never a short list.
pub fn scan_tar(reader: impl Read, table: &Targets) -> io::Result<Scan> {
    let mut collector = Collector::new(table);
    archive::read_tar(reader, &mut collector)?;
    Ok(collector.finish())
}

fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}

fn truncated(what: &str, end: u64, size: u64) -> io::Error {
    invalid(format!("truncated: {what} ends at byte {end}, but there are only {size}"))
}

fn oversized(what: &str, size: u64, limit: u64) -> io::Error {
    let (size, limit) = (indicatif::BinaryBytes(size), indicatif::BinaryBytes(limit));
    invalid(format!("oversized: {what} {size}, and the limit is {limit}"))
}

//! Finds the GPU code in one file.
//!
//! An ELF file's section table comes last, and a stream cannot go back. So one pass notes all that looks like a
//! bundle or like the name `.hip_fatbin`, and the table then says which of those were real.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::window::Window;
use super::{Format, Library, TargetSet, bundle, elf, invalid, kpack, oversized, truncated};
use crate::domain::knowledge::targets::Targets;

pub const MAX_FILE_BYTES: u64 = 16 << 30;
const MAX_SIGHTINGS: usize = 100_000;
const MAX_TARGET_SETS: usize = 1_000;
const CHUNK_BYTES: usize = 512 << 10;
/// Bundles start on 4096-byte boundaries, so a longer gap is something that was not understood.
const MAX_GAP_BYTES: u64 = 8192;

#[derive(Default)]
pub struct Contents {
    pub library: Library,
    /// Its name in the kpack archives that hold its code.
    pub kpack_name: Option<String>,
    /// If it is a kpack archive, the targets of each library in it.
    pub packed: BTreeMap<String, TargetSet>,
}

impl Contents {
    pub fn is_empty(&self) -> bool {
        self.library.targets.is_empty() && self.library.unknown.is_none() && self.kpack_name.is_none()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Elf,
    Bundle,
    Kpack,
    /// A static or Windows library, which is searched for bundles.
    OtherLibrary,
}

fn kind_of(start: &[u8]) -> Option<Kind> {
    let kinds = [
        (elf::MAGIC, Kind::Elf),
        (bundle::PLAIN_MAGIC, Kind::Bundle),
        (bundle::COMPRESSED_MAGIC, Kind::Bundle),
        (kpack::MAGIC, Kind::Kpack),
        (b"!<arch>\n", Kind::OtherLibrary),
        (b"MZ", Kind::OtherLibrary),
    ];
    // A Debian package is an `ar` archive too, but a compressed one.
    let is_package = start.starts_with(b"!<arch>\ndebian-binary");
    kinds.into_iter().find(|(magic, _)| start.starts_with(magic) && !is_package).map(|(_, kind)| kind)
}

/// None if the file is of no kind that can hold GPU code.
pub fn read(window: &mut Window, table: &Targets) -> io::Result<Option<Contents>> {
    let Some(kind) = kind_of(window.peek(elf::HEADER_BYTES)?) else { return Ok(None) };
    if window.size() > MAX_FILE_BYTES {
        return Err(oversized("the file is", window.size(), MAX_FILE_BYTES));
    }
    let mut contents = Contents::default();
    match kind {
        Kind::Elf => read_elf(window, table, &mut contents)?,
        Kind::Kpack => {
            let kpack = kpack::parse(window)?;
            contents.library.formats.insert(Format::Kpack);
            (contents.library.targets, contents.packed) = (kpack.targets, kpack.libraries);
        }
        Kind::Bundle => read_bundles(window, &mut contents.library)?,
        Kind::OtherLibrary => {
            let sightings = Sightings::find(window)?;
            window.finish()?;
            sightings.add_all(&mut contents.library);
        }
    }
    Ok(Some(contents))
}

fn read_elf(window: &mut Window, table: &Targets, contents: &mut Contents) -> io::Result<()> {
    let size = window.size();
    let start = window.peek(elf::HEADER_BYTES)?;
    if start.len() >= elf::MAGIC_64_LITTLE.len() && !start.starts_with(elf::MAGIC_64_LITTLE) {
        return Ok(());
    }
    let header = elf::Header::parse(start, size)?;
    let library = &mut contents.library;
    if header.is_code_object {
        library.code_object_versions.extend(elf::code_object_version(start));
        library.formats.insert(Format::CodeObject);
        library.targets.insert(header.target(table)?);
        return window.finish().map(drop);
    }
    window.keep(header.section_table.clone());
    let sightings = Sightings::find(window)?;
    let sections = window.finish()?;
    if sightings.kpack_name.is_some() {
        library.formats.insert(Format::KpackReference);
        contents.kpack_name = sightings.kpack_name;
        return Ok(());
    }
    elf::Header::check_sections(&sections, size)?;
    match header.section_named(&sections, &sightings.section_names) {
        None => {
            sightings.add_all(library);
            library.formats.extend((!header.section_table.is_empty()).then_some(Format::Embedded));
        }
        Some(section) => sightings.add_within(section, library)?,
    }
    Ok(())
}

fn read_bundles(window: &mut Window, library: &mut Library) -> io::Result<()> {
    let size = window.size();
    let first = bundle::parse(window.peek(bundle::LOOK_AHEAD)?, size)?;
    if first.length.is_some() {
        Sightings::find(window)?.add_within(0..size, library)?;
    } else {
        bundle::check_complete(window)?;
        FoundBundle::of(first, &mut BTreeSet::new()).add_to(library);
    }
    window.finish().map(drop)
}

/// A bundle. Thousands in one library share a few sets of targets.
struct FoundBundle {
    format: Format,
    length: Option<u64>,
    targets: Rc<TargetSet>,
    code_object_version: Option<u8>,
}

impl FoundBundle {
    fn of(bundle: bundle::Bundle, sets: &mut BTreeSet<Rc<TargetSet>>) -> FoundBundle {
        let targets = sets.get(&bundle.targets).cloned().unwrap_or_else(|| Rc::new(bundle.targets));
        sets.insert(targets.clone());
        FoundBundle {
            format: bundle.format,
            length: bundle.length,
            targets,
            code_object_version: bundle.code_object_version,
        }
    }

    fn add_to(&self, library: &mut Library) {
        if self.targets.is_empty() {
            return;
        }
        library.formats.insert(self.format);
        library.code_object_versions.extend(self.code_object_version);
        library.targets.extend(self.targets.iter().cloned());
        *library.bundles.entry(TargetSet::clone(&self.targets)).or_default() += 1;
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Magic {
    Bundle,
    SectionName,
    KpackName,
}

static FINDERS: LazyLock<[(Finder, Magic); 4]> = LazyLock::new(|| {
    [
        (Finder::new(bundle::PLAIN_MAGIC), Magic::Bundle),
        (Finder::new(bundle::COMPRESSED_MAGIC), Magic::Bundle),
        (Finder::new(b".hip_fatbin\0"), Magic::SectionName),
        (Finder::new(kpack::REFERENCE_KEY), Magic::KpackName),
    ]
});

/// What one pass saw, by offset. A compiler or runtime holds the same bytes as plain constants.
#[derive(Default)]
struct Sightings {
    bundles: Vec<(u64, io::Result<FoundBundle>)>,
    section_names: Vec<u64>,
    kpack_name: Option<String>,
    target_sets: BTreeSet<Rc<TargetSet>>,
}

impl Sightings {
    fn find(window: &mut Window) -> io::Result<Sightings> {
        let mut sightings = Sightings::default();
        let mut count = 0;
        while window.position() < window.size() {
            let start = window.position();
            // The overlap catches magic bytes that lie across two chunks.
            let chunk = window.peek(CHUNK_BYTES + bundle::PLAIN_MAGIC.len())?;
            let mut seen: Vec<(usize, Magic)> = Vec::new();
            for (finder, magic) in FINDERS.iter() {
                seen.extend(finder.find_iter(chunk).filter(|at| *at < CHUNK_BYTES).map(|at| (at, *magic)));
            }
            seen.sort_unstable();
            count += seen.len();
            for (at, magic) in seen {
                if count > MAX_SIGHTINGS || sightings.target_sets.len() > MAX_TARGET_SETS {
                    let limits = format!("{MAX_SIGHTINGS} bundles or {MAX_TARGET_SETS} sets of targets");
                    return Err(invalid(format!("oversized: it has more than {limits}")));
                }
                if start + at as u64 >= window.position() {
                    window.skip_to(start + at as u64)?;
                    sightings.note(magic, window)?;
                }
            }
            window.skip_to(start + CHUNK_BYTES as u64)?;
        }
        Ok(sightings)
    }

    fn note(&mut self, magic: Magic, window: &mut Window) -> io::Result<()> {
        let offset = window.position();
        match magic {
            Magic::SectionName => self.section_names.push(offset),
            Magic::KpackName => {
                self.kpack_name =
                    kpack::reference(window.peek(kpack::MAX_NAME_BYTES)?).or(self.kpack_name.take());
            }
            Magic::Bundle => {
                let available = window.size() - offset;
                let found = bundle::parse(window.peek(bundle::LOOK_AHEAD)?, available)
                    .map(|bundle| FoundBundle::of(bundle, &mut self.target_sets));
                window.skip_to(offset + found.as_ref().ok().and_then(|found| found.length).unwrap_or(0))?;
                self.bundles.push((offset, found));
            }
        }
        Ok(())
    }

    fn add_all(&self, library: &mut Library) {
        self.bundles
            .iter()
            .filter_map(|(_, found)| found.as_ref().ok())
            .for_each(|found| found.add_to(library));
    }

    /// Adds the bundles of a range that should hold nothing else.
    fn add_within(self, range: Range<u64>, library: &mut Library) -> io::Result<()> {
        let inside: Vec<_> = self.bundles.into_iter().filter(|(offset, _)| range.contains(offset)).collect();
        if inside.is_empty() {
            library.unknown = Some("its .hip_fatbin section holds no bundle".to_owned());
            return Ok(());
        }
        let check_gap = |from: Option<u64>, to: u64| match from {
            Some(from) if from > to => Err(truncated("a bundle", from, to)),
            Some(from) if to - from > MAX_GAP_BYTES => {
                Err(invalid(format!("bytes {from} to {to} are no bundle")))
            }
            _ => Ok(()),
        };
        let mut end = Some(range.start);
        for (offset, found) in inside {
            // The magic can turn up by chance inside a bundle of no stated length.
            if end.is_none() && found.is_err() {
                continue;
            }
            let found = found.map_err(|error| invalid(format!("{error} (the bundle at byte {offset})")))?;
            check_gap(end, offset)?;
            found.add_to(library);
            end = found.length.map(|length| offset + length);
        }
        check_gap(end, range.end)
    }
}

//! The table of contents of a kpack archive, which holds the code taken out of TheRock's libraries.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};

use rmpv::Value;

use super::window::Window;
use super::{TargetId, TargetSet, invalid, oversized, truncated};

pub const MAGIC: &[u8] = b"KPAK";
/// The MessagePack key under which a library states its name in the archives.
pub const REFERENCE_KEY: &[u8] = b"\xabkernel_name";
pub const MAX_NAME_BYTES: usize = 4096;
const HEADER_BYTES: usize = 16;
const MAX_TABLE_BYTES: u64 = 32 << 20;
/// A parsed value can be forty times its size, so the table is parsed piece by piece.
const MAX_VALUE_BYTES: u64 = 2 << 20;
const MAX_DEPTH: usize = 32;
const MAX_RECORDS: usize = 100_000;

#[derive(Default)]
pub struct Kpack {
    pub targets: TargetSet,
    /// The targets of each library whose code it holds.
    pub libraries: BTreeMap<String, TargetSet>,
}

pub fn parse(window: &mut Window) -> io::Result<Kpack> {
    let size = window.size();
    let header: [u8; HEADER_BYTES] = window
        .peek(HEADER_BYTES)?
        .try_into()
        .map_err(|_| truncated("the kpack header", HEADER_BYTES as u64, size))?;
    let [_, _, _, _, v0, v1, v2, v3, offset @ ..] = header;
    let (version, offset) = (u32::from_le_bytes([v0, v1, v2, v3]), u64::from_le_bytes(offset));
    if version != 1 {
        return Err(invalid(format!("the kpack archive has the unknown version {version}")));
    }
    if offset >= size {
        return Err(invalid(format!(
            "truncated: the kpack table is at byte {offset}, but there are only {size}"
        )));
    }
    if size - offset > MAX_TABLE_BYTES {
        return Err(oversized("the kpack table is", size - offset, MAX_TABLE_BYTES));
    }
    window.skip_to(offset)?;
    let kpack = parse_table(&mut BufReader::new(&mut *window))
        .map_err(|error| invalid(format!("the kpack table is truncated or damaged ({error})")))?;
    window.finish()?;
    Ok(kpack)
}

fn parse_table(source: &mut impl Read) -> io::Result<Kpack> {
    let mut kpack = Kpack::default();
    for _ in 0..map_length(source)? {
        match value(source)?.as_str() {
            Some("gfx_arches") => kpack.targets = targets(value(source)?.as_array().into_iter().flatten()),
            Some("toc") => kpack.libraries = parse_libraries(source)?,
            _ => drop(value(source)?),
        }
    }
    if kpack.targets.is_empty() {
        kpack.targets = kpack.libraries.values().flatten().cloned().collect();
    }
    if kpack.targets.is_empty() { Err(invalid("it names no target")) } else { Ok(kpack) }
}

fn parse_libraries(source: &mut impl Read) -> io::Result<BTreeMap<String, TargetSet>> {
    let mut libraries = BTreeMap::<String, TargetSet>::new();
    let mut records = 0;
    for _ in 0..map_length(source)? {
        let (key, code) = (value(source)?, value(source)?);
        let name = library_name(key.as_str().ok_or_else(|| invalid("a library's name is not text"))?);
        for target in targets(code.as_map().into_iter().flatten().map(|(target, _)| target)) {
            records += usize::from(libraries.entry(name.to_owned()).or_default().insert(target));
        }
        if records > MAX_RECORDS {
            return Err(invalid(format!("it has more than {MAX_RECORDS} records")));
        }
    }
    Ok(libraries)
}

/// The name that follows `REFERENCE_KEY` at the start of `bytes`.
pub fn reference(bytes: &[u8]) -> Option<String> {
    Some(library_name(value(&mut bytes.strip_prefix(REFERENCE_KEY)?).ok()?.as_str()?).to_owned())
}

/// Each bundle of a library is filed as `name#index`.
fn library_name(key: &str) -> &str {
    key.rsplit_once('#').filter(|(_, index)| index.parse::<u32>().is_ok()).map_or(key, |(name, _)| name)
}

fn targets<'a>(values: impl Iterator<Item = &'a Value>) -> TargetSet {
    values.filter_map(|value| TargetId::parse(value.as_str()?)).collect()
}

fn value(source: &mut impl Read) -> io::Result<Value> {
    Ok(rmpv::decode::read_value_with_max_depth(&mut source.take(MAX_VALUE_BYTES), MAX_DEPTH)?)
}

fn map_length(source: &mut impl Read) -> io::Result<u32> {
    let mut big_endian = |width: usize| {
        let mut bytes = [0; 4];
        source.read_exact(&mut bytes[4 - width..]).map(|()| u32::from_be_bytes(bytes))
    };
    match big_endian(1)? {
        marker @ 0x80..=0x8f => Ok(marker & 0xf),
        0xde => big_endian(2),
        0xdf => big_endian(4),
        _ => Err(invalid("a map was expected")),
    }
}

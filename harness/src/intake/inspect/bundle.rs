//! The header of a clang offload bundle, plain or compressed. The code after it is not unpacked.

use std::io::{self, Read};

use super::{Format, TargetId, TargetSet, elf, invalid, oversized, truncated};

pub const PLAIN_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// Enough for a header, and for the first blocks of a compressed one.
pub const LOOK_AHEAD: usize = 320 << 10;
const MAX_HEADER_BYTES: u64 = 64 << 10;
const MAX_ENTRIES: u64 = 256;
const MAX_UNPACKED_BYTES: u64 = 16 << 30;

pub struct Bundle {
    pub format: Format,
    /// The first compressed format does not state it.
    pub length: Option<u64>,
    pub targets: TargetSet,
    pub code_object_version: Option<u8>,
}

/// Parses the bundle at the start of `bytes`, which are the first of `available`.
pub fn parse(bytes: &[u8], available: u64) -> io::Result<Bundle> {
    if bytes.starts_with(PLAIN_MAGIC) {
        return parse_plain(bytes, available);
    }
    let mut fields = Fields(bytes);
    let header = CompressedHeader::parse(&mut fields)?;
    let header_length = (bytes.len() - fields.0.len()) as u64;
    let length = header.length.unwrap_or(available);
    if length > available {
        return Err(truncated("a compressed bundle", length, available));
    }
    let packed = fields.0.take(length.saturating_sub(header_length));
    let mut start = Vec::new();
    header.unpack(packed)?.take(MAX_HEADER_BYTES).read_to_end(&mut start).map_err(cannot_unpack)?;
    if start.len() as u64 > header.unpacked_length {
        return Err(header.unpacks_to_more());
    }
    Ok(Bundle {
        format: header.format,
        length: header.length,
        ..parse_plain(&start, header.unpacked_length)?
    })
}

/// Unpacks a whole bundle to nowhere: the only way to see that one of no stated length is complete.
pub fn check_complete(source: &mut impl Read) -> io::Result<()> {
    let mut header = [0; 20];
    source.read_exact(&mut header)?;
    let header = CompressedHeader::parse(&mut Fields(&header))?;
    let mut unpacked = header.unpack(source)?.take(header.unpacked_length + 1);
    match io::copy(&mut unpacked, &mut io::sink()).map_err(cannot_unpack)? {
        length if length < header.unpacked_length => {
            Err(truncated("the code", header.unpacked_length, length))
        }
        length if length > header.unpacked_length => Err(header.unpacks_to_more()),
        _ => Ok(()),
    }
}

fn cannot_unpack(error: io::Error) -> io::Error {
    invalid(format!("a compressed bundle is truncated or damaged ({error})"))
}

struct CompressedHeader {
    format: Format,
    method: u64,
    length: Option<u64>,
    unpacked_length: u64,
}

impl CompressedHeader {
    fn parse(fields: &mut Fields) -> io::Result<CompressedHeader> {
        fields.bytes(COMPRESSED_MAGIC.len() as u64)?;
        let (version, method) = (fields.number(2)?, fields.number(2)?);
        let (format, length, unpacked_length) = match version {
            1 => (Format::CompressedBundleV1, None, fields.number(4)?),
            2 => (Format::CompressedBundleV2, Some(fields.number(4)?), fields.number(4)?),
            3 => (Format::CompressedBundleV3, Some(fields.number(8)?), fields.number(8)?),
            _ => return Err(invalid(format!("a compressed bundle has the unknown version {version}"))),
        };
        let _hash = fields.number(8)?;
        if unpacked_length > MAX_UNPACKED_BYTES {
            return Err(oversized("a compressed bundle unpacks to", unpacked_length, MAX_UNPACKED_BYTES));
        }
        Ok(CompressedHeader { format, method, length, unpacked_length })
    }

    fn unpack<'a>(&self, packed: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        match self.method {
            0 => Ok(Box::new(flate2::read::ZlibDecoder::new(packed))),
            1 => Ok(Box::new(zstd::Decoder::new(packed)?.single_frame())),
            method => Err(invalid(format!("a compressed bundle has the unknown method {method}"))),
        }
    }

    fn unpacks_to_more(&self) -> io::Error {
        let stated = self.unpacked_length;
        invalid(format!("oversized: a compressed bundle unpacks to more than its stated {stated} bytes"))
    }
}

fn parse_plain(bytes: &[u8], available: u64) -> io::Result<Bundle> {
    let rest =
        bytes.strip_prefix(PLAIN_MAGIC).ok_or_else(|| invalid("a compressed bundle holds no bundle"))?;
    let mut fields = Fields(rest);
    let count = fields.number(8)?;
    if count > MAX_ENTRIES {
        return Err(invalid(format!(
            "oversized: a bundle claims {count} entries, and the limit is {MAX_ENTRIES}"
        )));
    }
    let mut bundle =
        Bundle { format: Format::Bundle, length: None, targets: TargetSet::new(), code_object_version: None };
    let mut end = 0;
    for _ in 0..count {
        let (offset, size, id_length) = (fields.number(8)?, fields.number(8)?, fields.number(8)?);
        let id = String::from_utf8_lossy(fields.bytes(id_length)?);
        end = end.max(offset.saturating_add(size));
        if end > available {
            return Err(truncated("a bundle", end, available));
        }
        if size > 0 && !id.starts_with("host-") && id.contains("amdgcn") {
            bundle.targets.insert(target_of(&id)?);
            let version = bytes.get(offset as usize..).and_then(elf::code_object_version);
            bundle.code_object_version = bundle.code_object_version.max(version);
        }
    }
    bundle.length = Some(end.max((bytes.len() - fields.0.len()) as u64));
    Ok(bundle)
}

/// The triple before the target has had three parts and four.
fn target_of(id: &str) -> io::Result<TargetId> {
    let start = id.find("gfx").or_else(|| id.find("amdgcnspirv"));
    start.and_then(|start| TargetId::parse(&id[start..])).ok_or_else(|| {
        let shown: String = id.chars().take(80).collect();
        invalid(format!("a bundle has an entry for the unknown target {shown:?}"))
    })
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: u64) -> io::Result<&'a [u8]> {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        self.0.split_off(..length).ok_or_else(|| invalid("a bundle's header is truncated or damaged"))
    }

    fn number(&mut self, width: u64) -> io::Result<u64> {
        Ok(self.bytes(width)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }
}

//! The parts of an ELF file that say where its GPU code is, or what it is for.

use std::io;
use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{EM_AMDGPU, FileHeader64, SHT_NOBITS, SectionHeader64};
use object::pod;

use super::{TargetId, invalid, truncated};
use crate::domain::knowledge::targets::Targets;

pub const MAGIC: &[u8] = b"\x7fELF";
/// ROCm has no 32-bit or big-endian host.
pub const MAGIC_64_LITTLE: &[u8] = b"\x7fELF\x02\x01";
pub const HEADER_BYTES: usize = size_of::<FileHeader64<Le>>();
const OS_ABI_HSA: u8 = 64;

pub struct Header {
    pub is_code_object: bool,
    /// Empty in a file that has none.
    pub section_table: Range<u64>,
    names_section: usize,
    flags: u32,
    version: Option<u8>,
}

impl Header {
    pub fn parse(bytes: &[u8], size: u64) -> io::Result<Header> {
        let (header, _) = pod::from_bytes::<FileHeader64<Le>>(bytes)
            .map_err(|()| truncated("the ELF header", HEADER_BYTES as u64, size))?;
        let start = header.e_shoff.get(Le);
        let length = u64::from(header.e_shnum.get(Le)) * size_of::<SectionHeader64<Le>>() as u64;
        let section_table = start..start.saturating_add(length);
        if section_table.end > size {
            return Err(truncated("the ELF section table", section_table.end, size));
        }
        Ok(Header {
            is_code_object: header.e_machine.get(Le) == EM_AMDGPU,
            section_table,
            names_section: usize::from(header.e_shstrndx.get(Le).0),
            flags: header.e_flags.get(Le).0,
            version: code_object_version(bytes),
        })
    }

    /// A code object's target.
    pub fn target(&self, table: &Targets) -> io::Result<TargetId> {
        let mach = self.flags & 0xff;
        let name =
            table.by_mach(mach).map(|target| target.name.as_str()).or_else(|| table.generic_by_mach(mach));
        let name =
            name.ok_or_else(|| invalid(format!("no target has `mach = {mach:#x}`; add it to targets.toml")))?;
        // From version 4 a feature has two bits: unsupported, any, off, on. Before that it had one.
        let (xnack, sramecc) = if self.version >= Some(4) {
            let setting = |shift: u32| (self.flags >> shift & 2 != 0).then_some(self.flags >> shift & 1 != 0);
            (setting(8), setting(10))
        } else {
            let setting = |shift: u32| (self.flags >> shift & 1 != 0).then_some(true);
            (setting(8), setting(9))
        };
        Ok(TargetId { name: name.to_owned(), sramecc, xnack })
    }

    /// Tools that edit a library can leave its section table in the middle, where it survives a cut.
    pub fn check_sections(table: &[u8], size: u64) -> io::Result<()> {
        match sections(table)
            .iter()
            .map(bytes_of)
            .filter(|bytes| !bytes.is_empty())
            .map(|bytes| bytes.end)
            .max()
        {
            Some(end) if end > size => Err(truncated("an ELF section", end, size)),
            _ => Ok(()),
        }
    }

    /// The bytes of the section whose name lies at one of `name_offsets` in the file.
    pub fn section_named(&self, table: &[u8], name_offsets: &[u64]) -> Option<Range<u64>> {
        let sections = sections(table);
        let names = sections.get(self.names_section)?.sh_offset.get(Le);
        let is_named = |section: &&SectionHeader64<Le>| {
            name_offsets.binary_search(&names.saturating_add(section.sh_name.get(Le).into())).is_ok()
        };
        sections.iter().find(is_named).map(bytes_of)
    }
}

fn sections(table: &[u8]) -> &[SectionHeader64<Le>] {
    pod::slice_from_all_bytes(table).unwrap_or_default()
}

fn bytes_of(section: &SectionHeader64<Le>) -> Range<u64> {
    let start = section.sh_offset.get(Le);
    let length = if section.sh_type.get(Le) == SHT_NOBITS { 0 } else { section.sh_size.get(Le) };
    start..start.saturating_add(length)
}

pub fn code_object_version(bytes: &[u8]) -> Option<u8> {
    match bytes.strip_prefix(MAGIC_64_LITTLE)? {
        [_, OS_ABI_HSA, abi_version, ..] => abi_version.checked_add(2),
        _ => None,
    }
}

//! Builds small files of each format for the tests.

use std::io::{Cursor, Write};

use rmpv::Value;

pub const ZLIB: u16 = 0;
pub const ZSTD: u16 = 1;

fn elf_header(machine: u16, flags: u32, section_table: usize, sections: u16) -> Vec<u8> {
    let mut header = b"\x7fELF\x02\x01\x01\x40\x03".to_vec();
    header.resize(64, 0);
    header[18..20].copy_from_slice(&machine.to_le_bytes());
    header[40..48].copy_from_slice(&(section_table as u64).to_le_bytes());
    header[48..52].copy_from_slice(&flags.to_le_bytes());
    header[60..62].copy_from_slice(&sections.to_le_bytes());
    header
}

/// Of version 5.
pub fn code_object(flags: u32) -> Vec<u8> {
    elf_header(224, flags, 0, 0)
}

/// An x86-64 file. The first section holds the names.
pub fn library(sections: &[(&str, &[u8])]) -> Vec<u8> {
    let names: String = sections.iter().map(|(name, _)| format!("{name}\0")).collect();
    let mut file = vec![0; 64];
    let mut table = Vec::new();
    let mut add = |name: usize, content: &[u8]| {
        table.extend(
            [name as u64 | 1 << 32, 0, 0, file.len() as u64, content.len() as u64, 0, 0, 0]
                .map(u64::to_le_bytes),
        );
        file.extend(content);
    };
    add(names.len() - 1, names.as_bytes());
    for (name, content) in sections {
        add(names.find(name).unwrap(), content);
    }
    let header = elf_header(62, 0, file.len(), sections.len() as u16 + 1);
    [&header, &file[64..], table.as_flattened()].concat()
}

pub fn fat_library(bundles: &[Vec<u8>]) -> Vec<u8> {
    let mut section = Vec::new();
    for bundle in bundles {
        section.resize(section.len().next_multiple_of(64), 0);
        section.extend(bundle);
    }
    library(&[(".hip_fatbin", &section)])
}

pub fn bundle(targets: &[&str]) -> Vec<u8> {
    let ids = targets.iter().map(|target| format!("hipv4-amdgcn-amd-amdhsa--{target}"));
    let ids: Vec<String> = ids.chain(["host-x86_64-unknown-linux-gnu-".to_owned()]).collect();
    let code = code_object(0);
    let offset = 32 + ids.iter().map(|id| 24 + id.len()).sum::<usize>();
    let mut bundle = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &(ids.len() as u64).to_le_bytes()].concat();
    for id in ids {
        bundle
            .extend([offset, code.len(), id.len()].map(|field| (field as u64).to_le_bytes()).as_flattened());
        bundle.extend(id.as_bytes());
    }
    [bundle, code].concat()
}

pub fn compressed(version: u16, method: u16, plain: &[u8]) -> Vec<u8> {
    let packed = if method == ZSTD {
        zstd::encode_all(plain, 1).unwrap()
    } else {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).and_then(|()| encoder.finish()).unwrap()
    };
    let sizes = match version {
        1 => (plain.len() as u32).to_le_bytes().to_vec(),
        2 => [24 + packed.len(), plain.len()].map(|size| (size as u32).to_le_bytes()).concat(),
        _ => [32 + packed.len(), plain.len()].map(|size| (size as u64).to_le_bytes()).concat(),
    };
    [&b"CCOB"[..], &version.to_le_bytes(), &method.to_le_bytes(), &sizes, &[0; 8], &packed].concat()
}

fn message_pack(entries: Vec<(&str, Value)>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let map = entries.into_iter().map(|(key, value)| (key.into(), value)).collect();
    rmpv::encode::write_value(&mut bytes, &Value::Map(map)).unwrap();
    bytes
}

pub fn kpack(target: &str, library: &str) -> Vec<u8> {
    let code = Value::Map(vec![(target.into(), Value::Map(vec![("ordinal".into(), 0.into())]))]);
    let table = message_pack(vec![
        ("group_name", "blas".into()),
        ("gfx_arches", Value::Array(vec![target.into()])),
        ("toc", Value::Map(vec![(format!("{library}#0").into(), code)])),
    ]);
    [&b"KPAK"[..], &1u32.to_le_bytes(), &64u64.to_le_bytes(), &[0; 48], &table].concat()
}

pub fn kpack_library(name: &str) -> Vec<u8> {
    let paths = Value::Array(vec!["../.kpack/blas_@GFXARCH@.kpack".into()]);
    let reference = message_pack(vec![("kpack_search_paths", paths), ("kernel_name", name.into())]);
    library(&[(".hip_fatbin", &[]), (".rocm_kpack_ref", &reference)])
}

pub fn tar(files: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, path, content.as_slice()).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn wheel(files: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, content) in files {
        writer.start_file(*path, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

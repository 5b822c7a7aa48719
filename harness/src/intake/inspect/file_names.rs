//! Files that state their target in their name, and are not opened.

use super::{Format, TargetId};

const TENSILE_LIBRARIES: [&str; 3] = ["rocblas", "hipblaslt", "hipsparselt"];
const TENSILE_EXTENSIONS: [&str; 4] = ["co", "hsaco", "dat", "yaml"];
const MIOPEN_EXTENSIONS: [&str; 4] = ["db", "fdb", "kdb", "model"];

#[derive(Debug, PartialEq, Eq)]
pub struct TargetFile<'a> {
    /// The folder whose files make one library.
    pub folder: &'a str,
    pub format: Format,
    pub target: TargetId,
}

pub fn recognize(path: &str) -> Option<TargetFile<'_>> {
    let (folder, file) = split(path);
    bitcode(folder, file).or_else(|| tensile(folder, file)).or_else(|| miopen(folder, file))
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Any of its extensions, since these files are also shipped as `.dat.gz` or `.db.txt`.
fn has_extension(file: &str, extensions: &[&str]) -> bool {
    file.split('.').skip(1).any(|extension| extensions.contains(&extension))
}

fn bitcode<'a>(folder: &'a str, file: &str) -> Option<TargetFile<'a>> {
    let version = file.strip_prefix("oclc_isa_version_")?.strip_suffix(".bc")?;
    Some(TargetFile { folder, format: Format::Bitcode, target: TargetId::parse(&format!("gfx{version}"))? })
}

fn tensile<'a>(folder: &'a str, file: &str) -> Option<TargetFile<'a>> {
    let (parent, last) = split(folder);
    let folder_target = TargetId::parse(last);
    let folder = if folder_target.is_some() { parent } else { folder };
    let (parent, last) = split(folder);
    let is_tensile = (last == "library" && TENSILE_LIBRARIES.contains(&split(parent).1))
        || file.starts_with("TensileLibrary")
        || file.starts_with("Kernels.so-");
    if !is_tensile || !has_extension(file, &TENSILE_EXTENSIONS) {
        return None;
    }
    let file_target = file.find("gfx").and_then(|start| TargetId::parse_start(&file[start..]));
    Some(TargetFile {
        folder,
        format: Format::Tensile,
        target: file_target.map(|(id, _)| id).or(folder_target)?,
    })
}

/// MIOpen glues the count of compute units to the target: `gfx942130`, `gfx90a6e`, `gfx1030_36`.
fn miopen<'a>(folder: &'a str, file: &str) -> Option<TargetFile<'a>> {
    let digits = file.strip_prefix("gfx").filter(|_| has_extension(file, &MIOPEN_EXTENSIONS))?;
    let length = "gfx".len() + if digits.starts_with('1') { 4 } else { 3 };
    Some(TargetFile { folder, format: Format::MiopenDatabase, target: TargetId::parse(file.get(..length)?)? })
}

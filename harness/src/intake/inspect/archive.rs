//! Walks the files of a folder, wheel or tar stream.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use tar::EntryType;

use super::collect::Collector;
use super::{invalid, oversized};

const MAX_ARCHIVE_BYTES: u64 = 512 << 30;
/// The `tar` crate holds long names and extended headers in memory.
const MAX_TAR_HEADER_BYTES: u64 = 1 << 20;
const TAR_BLOCK_BYTES: u64 = 512;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

pub fn read_path(path: &Path, collector: &mut Collector) -> io::Result<()> {
    if path == Path::new("-") {
        return read_tar(io::stdin().lock(), collector);
    }
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        return read_folder(&path.canonicalize()?, collector);
    }
    if !metadata.is_file() {
        return Err(invalid(
            "it is neither a file nor a folder; for a tar stream on standard input, write -",
        ));
    }
    let mut file = File::open(path)?;
    let start = first_block(&mut file)?;
    file.rewind()?;
    if start.starts_with(b"PK") {
        return read_zip(file, "", collector);
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if let Some(contents) = collector.read(&mut file, metadata.len())? {
        return collector.add(&name, Ok(Some(contents)));
    }
    if metadata.len() == 0 {
        return Err(invalid("it is empty"));
    }
    if collector.add_by_name(&name)? {
        return Ok(());
    }
    if is_tar(&start) || start.starts_with(GZIP_MAGIC) || start.starts_with(ZSTD_MAGIC) {
        file.rewind()?;
        return read_tar(file, collector);
    }
    Err(invalid("it is not a library, code object, kpack archive, wheel, tar file or folder"))
}

fn first_block(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    source.take(TAR_BLOCK_BYTES).read_to_end(&mut block)?;
    Ok(block)
}

/// An empty archive is all zeros.
fn is_tar(block: &[u8]) -> bool {
    block.get(257..262) == Some(b"ustar") || block == [0; TAR_BLOCK_BYTES as usize]
}

fn read_folder(root: &Path, collector: &mut Collector) -> io::Result<()> {
    fs::read_dir(root)?;
    collector.root = format!("{}/", root.to_string_lossy().trim_end_matches('/'));
    let shown = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned();
    let mut linked = BTreeSet::new();
    for entry in walkdir::WalkDir::new(root).sort_by_file_name() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                collector.add(&shown(error.path().unwrap_or(root)), Err(error.into()))?;
                continue;
            }
        };
        // A link within the folder would list a library twice.
        let mut leads_outside = || {
            let target = entry.path().canonicalize();
            target.is_ok_and(|target| !target.starts_with(root) && target.is_file() && linked.insert(target))
        };
        if entry.file_type().is_file() || (entry.path_is_symlink() && leads_outside()) {
            read_folder_file(entry.path(), &shown(entry.path()), collector)?;
        }
    }
    Ok(())
}

fn read_folder_file(path: &Path, shown: &str, collector: &mut Collector) -> io::Result<()> {
    if collector.add_by_name(shown)? {
        return Ok(());
    }
    let outcome = File::open(path).and_then(|mut file| {
        if shown.to_ascii_lowercase().ends_with(".whl") {
            return read_zip(file, &format!("{shown}/"), collector).map(|()| None);
        }
        let size = file.metadata()?.len();
        collector.read(&mut file, size)
    });
    collector.add(shown, outcome)
}

fn read_zip(file: File, prefix: &str, collector: &mut Collector) -> io::Result<()> {
    let damaged = |error| invalid(format!("the zip archive is truncated or damaged ({error})"));
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let unpacked = u64::try_from(archive.decompressed_size().unwrap_or(0)).unwrap_or(u64::MAX);
    if unpacked > MAX_ARCHIVE_BYTES {
        return Err(oversized("the archive unpacks to", unpacked, MAX_ARCHIVE_BYTES));
    }
    if archive.has_overlapping_entries().map_err(damaged)? {
        return Err(invalid("the archive's files overlap, as those of a decompression bomb do"));
    }
    for index in 0..archive.len() {
        let name = archive.name_for_index(index).transpose().map_err(damaged)?.unwrap_or_default();
        let path = format!("{prefix}{name}");
        if !path.ends_with('/') && !collector.add_by_name(&path)? {
            let outcome = archive.by_index(index).map_err(io::Error::from).and_then(|mut member| {
                let size = member.size();
                collector.read(&mut member, size)
            });
            collector.add(&path, outcome)?;
        }
    }
    Ok(())
}

pub fn read_tar(mut source: impl Read, collector: &mut Collector) -> io::Result<()> {
    let start = first_block(&mut source)?;
    let whole = start.as_slice().chain(BufReader::new(source));
    let mut unpacked: Box<dyn Read> = if start.starts_with(GZIP_MAGIC) {
        Box::new(flate2::bufread::MultiGzDecoder::new(whole))
    } else if start.starts_with(ZSTD_MAGIC) {
        Box::new(zstd::Decoder::with_buffer(whole)?)
    } else {
        Box::new(whole)
    };
    let start = first_block(&mut unpacked)?;
    if !is_tar(&start) {
        return Err(invalid("it holds no tar archive"));
    }
    let allowance = Cell::new(MAX_TAR_HEADER_BYTES);
    let mut archive =
        tar::Archive::new(TarSource { source: start.as_slice().chain(unpacked), allowance: &allowance });
    let mut total = 0u64;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let size = entry.size();
        total = total.saturating_add(size).saturating_add(TAR_BLOCK_BYTES);
        if total > MAX_ARCHIVE_BYTES {
            return Err(oversized("the archive unpacks to at least", total, MAX_ARCHIVE_BYTES));
        }
        allowance.set(u64::MAX);
        let path = String::from_utf8_lossy(&entry.path_bytes()).trim_start_matches("./").to_owned();
        if is_image_layer(&path) {
            return Err(invalid("it holds an image's layers; inspect the output of `docker export` instead"));
        }
        let kind = entry.header().entry_type();
        let is_file = matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse);
        if kind == EntryType::Link {
            // Its content came earlier, under another name.
            collector.add_by_name(&path)?;
        } else if is_file && !collector.add_by_name(&path)? {
            let outcome = collector.read(&mut entry, size);
            if allowance.get() == 0 {
                return Err(outcome.err().unwrap_or_else(|| invalid("the tar stream broke")));
            }
            collector.add(&path, outcome)?;
        }
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_TAR_HEADER_BYTES);
    }
    Ok(())
}

/// As `docker save` names them.
fn is_image_layer(path: &str) -> bool {
    path.starts_with("blobs/sha256/") || path.strip_suffix("/layer.tar").is_some_and(|id| id.len() == 64)
}

/// A tar archive ends with a mark, so the end of its source is always an error.
struct TarSource<'a, R> {
    source: R,
    /// The bytes that may still be read; none once the source has failed.
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for TarSource<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let allowance = self.allowance.get();
        if allowance == 0 {
            return Err(invalid("oversized: a tar header is longer than the limit of 1 MiB"));
        }
        let outcome = match self.source.read(out) {
            Ok(0) if !out.is_empty() => Err(invalid("truncated: the tar archive ends early")),
            outcome => outcome,
        };
        match &outcome {
            Ok(length) => self.allowance.set(allowance.saturating_sub(*length as u64)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(_) => self.allowance.set(0),
        }
        outcome
    }
}

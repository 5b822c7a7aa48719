//! Lays a commit's files over a release's wheel, so that its Python code is tested with no build.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use zip::write::SimpleFileOptions;

use super::mirror::Mirror;
use crate::domain::build::Overlay;

/// Writes the new wheel. The inner error says why this commit cannot be laid over it.
pub fn write(
    mirror: &Mirror,
    commit: &str,
    overlay: &Overlay,
    release: &Path,
    new: &Path,
) -> Result<Result<(), String>> {
    let mut wheel = zip::ZipArchive::new(File::open(release)?).context("the release is not a wheel")?;
    let mut names = BTreeSet::new();
    for at in 0..wheel.len() {
        names.insert(String::from_utf8_lossy(wheel.by_index_raw(at)?.name_raw()).into_owned());
    }
    let (scratch, release_commit) = (tempfile::tempdir()?, mirror.resolve(&overlay.commit)?);
    let (mut laid, mut dropped) = (BTreeMap::new(), BTreeSet::new());
    let [own, of_release] = [mirror.entries(commit)?, mirror.entries(&release_commit)?];
    for (number, (from, to)) in overlay.folders.iter().enumerate() {
        let [from, to] = [from, to].map(|folder| folder.trim_start_matches("./").trim_matches('/'));
        let files_in = |entries: &[[String; 3]]| -> Vec<(String, bool)> {
            let inside = |[path, mode, _]: &[String; 3]| {
                let name = path.strip_prefix(from)?.strip_prefix('/').filter(|_| mode.starts_with("100"))?;
                Some((name.to_owned(), mode == "100755"))
            };
            entries.iter().filter_map(inside).collect()
        };
        // A folder that is wrong would leave the release as it is, and every commit would seem alike.
        if !names.iter().any(|name| name.starts_with(&format!("{to}/"))) {
            return Ok(Err(format!("the wheel of {} has no folder {to}", overlay.version)));
        }
        if files_in(&own).is_empty() {
            return Ok(Err(format!("this commit has no folder {from}")));
        }
        let folder = scratch.path().join(number.to_string());
        mirror.write_files(&format!("{commit}:{from}"), &folder)?;
        dropped.extend(files_in(&of_release).into_iter().map(|(name, _)| format!("{to}/{name}")));
        laid.extend(
            files_in(&own)
                .into_iter()
                .map(|(name, runs)| (format!("{to}/{name}"), (folder.join(name), runs))),
        );
    }

    let is_record = |name: &str| name.matches('/').count() == 1 && name.ends_with(".dist-info/RECORD");
    let record = names.iter().find(|name| is_record(name)).context("the release's wheel has no RECORD")?;
    let (mut out, mut listed) = (zip::ZipWriter::new(File::create(new)?), vec![record.clone()]);
    for at in 0..wheel.len() {
        let file = wheel.by_index_raw(at)?;
        let name = String::from_utf8_lossy(file.name_raw()).into_owned();
        if !(name == *record || name.ends_with('/') || dropped.contains(&name) || laid.contains_key(&name)) {
            out.raw_copy_file(file)?;
            listed.push(name);
        }
    }
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, (path, is_executable)) in laid {
        out.start_file(&name, stored.unix_permissions(if is_executable { 0o755 } else { 0o644 }))?;
        std::io::copy(&mut File::open(path)?, &mut out)?;
        listed.push(name);
    }
    out.start_file(record, stored)?;
    for name in listed {
        writeln!(out, "\"{}\",,", name.replace('"', "\"\""))?;
    }
    out.finish()?;
    Ok(Ok(()))
}

//! Which files a folder or a glob stands for.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use walkdir::WalkDir;

use super::git;
use crate::util::digest::digest;
use crate::util::error::BadInput;

pub const MAX_FILES: usize = 200_000;
/// Tools write these, and they change with every run.
const GENERATED: [&str; 6] =
    [".git", ".gfxmatrix", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"];
/// By these, a virtual environment, a report, a store and a cache are known under any name.
const MARKS_OF_GENERATED: [&str; 4] = ["pyvenv.cfg", "locks/cache", ".gfxmatrix-files", "opening.lock"];
const START_OF_A_LOCK: &[u8] = b"{\n  \"lock_version\"";

pub fn too_many(folder: &Path) -> BadInput {
    BadInput::new(format!("{} holds more than {MAX_FILES} files", folder.display()))
        .hint("have git ignore what is not needed, and list large data under `mounts`")
}

pub fn unreadable(path: &Path, error: impl std::fmt::Display) -> BadInput {
    BadInput::new(format!("cannot read {}: {error}", path.display()))
}

fn is_generated(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| GENERATED.iter().any(|known| name == *known))
        || MARKS_OF_GENERATED.iter().any(|mark| folder.join(mark).exists())
}

/// A lock names the content of the folder that it lies in, so it cannot be part of that content.
fn is_lock(path: &Path) -> bool {
    let mut start = [0; START_OF_A_LOCK.len()];
    path.extension().is_some_and(|end| end == "json")
        && path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == START_OF_A_LOCK
}

/// The files and links in a folder, relative to it, less those that git ignores and that tools generate.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>, BadInput> {
    let listed = match by_git(folder) {
        Some(listed) => listed,
        None => walk(folder, usize::MAX)?.into_iter().filter(|(_, is_folder)| !is_folder).collect(),
    };
    let (mut files, mut last_parent) = (Vec::new(), (PathBuf::new(), false));
    for (name, is_tracked) in listed {
        let path = folder.join(&name);
        // Git lists a file that has been deleted.
        let Ok(about) = path.symlink_metadata() else { continue };
        let parent = if about.is_dir() { &name } else { name.parent().unwrap_or(&name) };
        if !is_tracked && last_parent.0 != parent {
            let mut above = parent.ancestors().filter(|inner| !inner.as_os_str().is_empty());
            last_parent = (parent.to_owned(), above.any(|inner| is_generated(&folder.join(inner))));
        }
        if (!is_tracked && last_parent.1) || is_lock(&path) {
            continue;
        }
        if about.is_dir() {
            // A submodule, or a repository inside this one. One that was never checked out is empty.
            if path.join(".git").exists() {
                files.extend(files_in(&path)?.into_iter().map(|inner| name.join(inner)));
            }
        } else if about.is_file() || about.is_symlink() {
            files.push(name);
        }
        if files.len() > MAX_FILES {
            return Err(too_many(folder));
        }
    }
    Ok(files)
}

/// Each name, with whether git tracks it.
fn by_git(folder: &Path) -> Option<Vec<(PathBuf, bool)>> {
    let list = ["ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"].map(OsStr::new);
    // A folder that is ignored as a whole was named on purpose, so only its own rules apply.
    let output = git::ask(folder, list).filter(|output| !output.is_empty()).or_else(|| {
        let empty = tempfile::tempdir().ok()?;
        git::ask(empty.path(), ["init", "--quiet", "--bare", "--template="])?;
        let place = [OsStr::new("--git-dir"), empty.path().as_os_str(), OsStr::new("--work-tree=.")];
        git::ask(folder, place.into_iter().chain(list))
    })?;
    let entry = |line: &[u8]| Some((OsStr::from_bytes(line.get(2..)?).into(), line[0] != b'?'));
    Some(output.split(|byte| *byte == 0).filter_map(entry).collect())
}

/// Each name down to a depth, with whether it is a folder.
fn walk(folder: &Path, depth: usize) -> Result<Vec<(PathBuf, bool)>, BadInput> {
    let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).sort_by_file_name().into_iter();
    let mut found = Vec::new();
    for entry in walk.filter_entry(|entry| !(entry.file_type().is_dir() && is_generated(entry.path()))) {
        let entry = entry.map_err(|error| unreadable(folder, error))?;
        let name = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        found.push((name.to_owned(), entry.file_type().is_dir()));
        if found.len() > MAX_FILES {
            return Err(too_many(folder));
        }
    }
    Ok(found)
}

/// What a glob matches in a folder, relative to it. Matching nothing is a mistake.
pub fn matches(folder: &Path, glob: &str) -> Result<Vec<PathBuf>, BadInput> {
    let built = GlobBuilder::new(glob).literal_separator(true).build();
    let matcher =
        built.map_err(|error| BadInput::new(format!("`{glob}` is not a glob: {}", error.kind())))?;
    let matcher = matcher.compile_matcher();
    let depth = if glob.contains("**") { usize::MAX } else { glob.split('/').count() };
    let names = walk(folder, depth)?.into_iter().map(|(name, _)| name);
    let found: Vec<PathBuf> = names.filter(|name| matcher.is_match(name)).collect();
    if found.is_empty() {
        return Err(BadInput::new(format!("`{glob}` matches nothing in {}", folder.display()))
            .hint("`*` stays within one folder, `**/` enters any number of them, and letter case counts"));
    }
    Ok(found)
}

/// Changes with the names, sizes and times of the first `MAX_FILES` files under a path. It reads none.
pub fn stamp(path: &Path) -> String {
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().flatten().take(MAX_FILES);
    let of_file = |entry: walkdir::DirEntry| {
        let about = entry.path().metadata().ok().filter(|about| about.is_file())?;
        let name = entry.path().strip_prefix(path).ok()?.to_string_lossy().into_owned();
        Some((name, about.len(), about.mtime(), about.mtime_nsec()))
    };
    digest(&entries.filter_map(of_file).collect::<Vec<_>>(), 16)
}

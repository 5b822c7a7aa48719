//! A project's folder on this machine.

use std::collections::BTreeMap;
use std::path::Path;

use super::{git, snapshot};
use crate::domain::build::{Folder, FolderState};
use crate::util::error::BadInput;
use crate::util::input::read_text;

const BUILD_FILES: [&str; 4] = ["pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt"];
/// The tools that take a version from git, and the ways in which a build script calls it.
const SIGNS_OF_GIT: [&str; 9] =
    ["scm", "-vcs", "versioneer", "versioning", "pbr", "rev-parse", "git describe", "\"git\"", "'git'"];
/// A new file of another kind, such as a matrix or a log, is seldom part of a package.
const CODE: [&str; 9] = ["py", "pyx", "c", "cc", "cpp", "h", "hpp", "cu", "hip"];

/// `project` is the Python project in `folder`, which may be the folder itself.
pub fn state(folder: &Path, project: &Path) -> Result<FolderState, BadInput> {
    let content = snapshot::take(Folder::parts(folder.to_owned()), &BTreeMap::new())?.digest;
    let has_history = folder.join(".git").exists() && asks_git(project);
    let described =
        has_history.then(|| git::line(folder, ["describe", "--tags", "--long", "--always", "--abbrev=40"]));
    Ok(FolderState { content, described: described.flatten() })
}

/// Whether the project's build seems to need its history.
pub fn asks_git(project: &Path) -> bool {
    let mut texts = BUILD_FILES.iter().filter_map(|name| read_text(&project.join(name), 4 << 20).ok());
    texts.any(|text| SIGNS_OF_GIT.iter().any(|sign| text.contains(sign)))
}

/// The files that differ from HEAD, if `rev` is HEAD.
pub fn uncommitted(folder: &Path, rev: Option<&str>) -> Vec<String> {
    let commit =
        |rev: &str| git::line(folder, ["rev-parse", "--verify", "--quiet", &format!("{rev}^{{commit}}")]);
    if rev.is_some_and(|rev| commit(rev) != commit("HEAD")) {
        return Vec::new();
    }
    let status = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"];
    let output = git::ask(folder, status).unwrap_or_default();
    let counts = |line: &str| {
        let (state, name) = (line.get(..2)?, line.get(3..)?);
        let is_code = name.contains('/') && name.rsplit_once('.').is_some_and(|(_, end)| CODE.contains(&end));
        (state != "??" || is_code).then(|| name.to_owned())
    };
    String::from_utf8_lossy(&output).split('\0').filter_map(counts).collect()
}

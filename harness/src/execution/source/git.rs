//! Runs the host's `git`.

use std::ffi::OsStr;
use std::path::Path;

/// A hook's or a rebase's variables would point every command at that repository.
const OF_ANOTHER_REPOSITORY: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

fn bare_command<S: AsRef<OsStr>>(
    folder: &Path,
    arguments: impl IntoIterator<Item = S>,
    index: Option<&Path>,
) -> duct::Expression {
    let arguments = arguments.into_iter().map(|word| word.as_ref().to_owned());
    // The innermost setting of a variable wins.
    let command =
        index.iter().fold(duct::cmd("git", arguments), |command, index| command.env("GIT_INDEX_FILE", index));
    let command = OF_ANOTHER_REPOSITORY.iter().fold(command, |command, name| command.env_remove(name));
    command.dir(folder).env("GIT_OPTIONAL_LOCKS", "0").env("GIT_TERMINAL_PROMPT", "0").env("LC_ALL", "C")
}

pub fn command<S: AsRef<OsStr>>(folder: &Path, arguments: impl IntoIterator<Item = S>) -> duct::Expression {
    bare_command(folder, arguments, None).stdin_null()
}

pub fn fed<S: AsRef<OsStr>>(
    folder: &Path,
    arguments: impl IntoIterator<Item = S>,
    input: impl Into<Vec<u8>>,
) -> duct::Expression {
    bare_command(folder, arguments, None).stdin_bytes(input)
}

/// With an index of its own, so that the repository's is left alone.
pub fn with_index<S: AsRef<OsStr>>(
    folder: &Path,
    arguments: impl IntoIterator<Item = S>,
    index: &Path,
) -> duct::Expression {
    bare_command(folder, arguments, Some(index)).stdin_null()
}

/// What a command printed. Null if it failed, or if there is no git.
pub fn ask<S: AsRef<OsStr>>(folder: &Path, arguments: impl IntoIterator<Item = S>) -> Option<Vec<u8>> {
    Some(command(folder, arguments).stdout_capture().stderr_null().run().ok()?.stdout)
}

/// The same, for an answer of one line.
pub fn line<S: AsRef<OsStr>>(folder: &Path, arguments: impl IntoIterator<Item = S>) -> Option<String> {
    Some(String::from_utf8_lossy(&ask(folder, arguments)?).trim_end().to_owned())
}

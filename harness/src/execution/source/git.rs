//! Runs the host's `git`.

use std::ffi::OsStr;
use std::path::Path;

/// A hook's or a rebase's variables would point every command at that repository.
const OF_ANOTHER_REPOSITORY: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

pub fn command<S: AsRef<OsStr>>(folder: &Path, arguments: impl IntoIterator<Item = S>) -> duct::Expression {
    let arguments = arguments.into_iter().map(|word| word.as_ref().to_owned());
    let command = duct::cmd("git", arguments).dir(folder).stdin_null();
    let command = OF_ANOTHER_REPOSITORY.iter().fold(command, |command, name| command.env_remove(name));
    command.env("GIT_OPTIONAL_LOCKS", "0").env("GIT_TERMINAL_PROMPT", "0").env("LC_ALL", "C")
}

/// What a command printed. Null if it failed, or if there is no git.
pub fn ask<S: AsRef<OsStr>>(folder: &Path, arguments: impl IntoIterator<Item = S>) -> Option<Vec<u8>> {
    Some(command(folder, arguments).stdout_capture().stderr_null().run().ok()?.stdout)
}

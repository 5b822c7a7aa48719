//! The user's own files and repositories, read on the machine that runs the harness.

pub mod git;
pub mod listing;
pub mod snapshot;

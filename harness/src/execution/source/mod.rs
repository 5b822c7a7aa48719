//! The user's own files and repositories, read on the machine that runs the harness.

pub mod checkout;
pub mod git;
pub mod listing;
pub mod mirror;
pub mod overlay;
pub mod snapshot;

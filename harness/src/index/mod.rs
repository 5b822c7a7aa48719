//! Package indexes as the host reaches them: its settings, and the listing of a package's files.

mod client;
mod listing;
mod settings;

pub use client::Client;
pub use listing::{file_name, file_version};
pub use settings::{HostSettings, PYPI};

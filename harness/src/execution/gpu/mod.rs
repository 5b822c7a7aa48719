//! Finds a host's AMD GPUs, and leases them to cells.

pub mod lease;
mod sysfs;
mod topology;

use std::path::Path;

pub use sysfs::Sysfs;
pub use topology::{Discovery, from_snapshot};

/// The GPUs under `root`, which is `/` except in tests and simulations.
pub fn discover(root: &Path) -> Discovery {
    from_snapshot(&Sysfs::read(root), !sysfs::is_the_kernels_own(root))
}

#[cfg(test)]
mod tests;

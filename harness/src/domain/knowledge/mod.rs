//! Knowledge is data: each TOML file in `harness/data/` can be extended by one of the same name
//! in the user's configuration folder.

pub mod indexes;
mod products;
pub mod rocm_setup;
pub mod targets;
pub mod workarounds;

//! Knowledge is data: each TOML file in `harness/data/` can be extended by one of the same name
//! in the user's configuration folder.

pub mod indexes;
mod products;
pub mod rocm_setup;
pub mod targets;
pub mod workarounds;

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::util::error::BadInput;
use crate::util::input;

const MAX_FILE_BYTES: u64 = 4 << 20;

pub fn config_dir() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("GFXMATRIX_CONFIG")
        .or_else(|| variable("XDG_CONFIG_HOME").map(|dir| dir.join("gfxmatrix")))
        .or_else(|| variable("HOME").map(|dir| dir.join(".config/gfxmatrix")))
}

/// The user's file of that name, if there is one.
pub fn user_file<T: DeserializeOwned>(name: &str) -> Result<Option<T>, BadInput> {
    let path = config_dir().map(|dir| dir.join(name)).filter(|path| path.exists());
    path.map(|path| read_toml(&path)).transpose()
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, BadInput> {
    let text = input::read_text(path, MAX_FILE_BYTES)?;
    toml::from_str(&text).map_err(|error| BadInput::new(format!("{}: {error}", path.display())))
}

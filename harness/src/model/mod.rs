//! The plain data that passes between steps, and that the store and `results.json` keep.
//!
//! These types are a stored format: add fields with `#[serde(default)]`, and rename none.

mod environment;
mod host;
mod record;
mod result;
mod search;

pub use environment::*;
pub use host::*;
pub use record::*;
pub use result::*;
pub use search::*;

/// A cell's value on each axis, by label.
pub type Axes = std::collections::BTreeMap<String, String>;

/// The gfx value of a cell that needs no GPU.
pub const CPU: &str = "cpu";
/// The label of a variable that is absent.
pub const UNSET: &str = "unset";

/// The first `digits` hex digits of the SHA-256 of a value's JSON.
pub fn digest(value: &impl serde::Serialize, digits: usize) -> String {
    let json = serde_json::to_vec(value).expect("plain data serialises");
    let mut hex = sha256_hex(&json);
    hex.truncate(digits);
    hex
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    use sha2::Digest;
    let nibbles = sha2::Sha256::digest(bytes).into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles.map(|nibble| char::from(b"0123456789abcdef"[usize::from(nibble)])).collect()
}

/// Sixteen hex digits that no other process or call will produce.
pub fn unique_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(std::time::SystemTime::now()))
}

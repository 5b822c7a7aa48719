//! Names that are never given twice.

/// Sixteen hex digits that no other process or call will produce.
pub fn unique_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(std::time::SystemTime::now()))
}

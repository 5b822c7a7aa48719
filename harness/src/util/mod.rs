//! Helpers that know nothing of the product.

pub mod addresses;
pub mod digest;
pub mod error;
mod escaped;
pub mod input;
pub mod interrupt;
pub mod memo;
pub mod random;
pub mod secrets;
pub mod shell_words;
pub mod snippet;
pub mod text;
pub mod unique;
pub mod units;

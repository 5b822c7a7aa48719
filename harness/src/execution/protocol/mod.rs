//! What the harness and the Python beside a cell say to each other: one module for each script.
//!
//! Each message is a line of JSON with a type here, and both sides are strict. [`decode`] refuses a
//! missing or an unknown key. Python passes each message as keyword arguments, which does the same.

pub mod builder;
pub mod cell_shell;
pub mod free_cache;
pub mod gateway;
pub mod keeper;
pub mod stream_folder;
pub mod suite;
pub mod supervise;
#[cfg(test)]
mod tests;
pub mod workspace;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A message that gets exactly one answer.
pub trait Request: Serialize {
    type Answer: Serialize + DeserializeOwned;
}

/// An image's own Python may print a banner as it starts, which is no message.
pub fn is_message(line: &[u8]) -> bool {
    line.starts_with(b"{")
}

pub fn decode<T: Serialize + DeserializeOwned>(line: &[u8]) -> Result<T> {
    decode_value(&serde_json::from_slice(line).context(UNREADABLE)?)
}

/// Serde reads a missing `Option` as null, so the keys are also compared with those that `T` writes.
pub fn decode_value<T: Serialize + DeserializeOwned>(received: &Value) -> Result<T> {
    let message = T::deserialize(received).context(UNREADABLE)?;
    require_same_keys(received, &serde_json::to_value(&message)?).context(UNREADABLE)?;
    Ok(message)
}

const UNREADABLE: &str = "gfxmatrix cannot read a message from one of its own scripts";

fn require_same_keys(received: &Value, expected: &Value) -> Result<()> {
    match (received, expected) {
        (Value::Object(received), Value::Object(expected)) => {
            if let Some(key) = received.keys().find(|key| !expected.contains_key(*key)) {
                bail!("unknown field `{key}`");
            }
            expected.iter().try_for_each(|(key, value)| {
                require_same_keys(received.get(key).with_context(|| format!("missing field `{key}`"))?, value)
            })
        }
        (Value::Array(received), Value::Array(expected)) => {
            received.iter().zip(expected).try_for_each(|(item, value)| require_same_keys(item, value))
        }
        _ => Ok(()),
    }
}

//! Names the failure in a log: its kind, the line that matters, and a signature that groups one
//! fault across versions.

mod choose;
mod excerpt;
mod fallback;
mod lines;
mod matcher;
mod rules;
#[cfg(test)]
pub(crate) mod tests;
mod text;

pub use excerpt::Excerpt;
#[allow(unused_imports)]
pub use fallback::fallback_line;
pub use rules::{Kind, Rules};
#[allow(unused_imports)]
pub use text::{ascii_regex, normalise, shorten, strip_colour};

/// The kind of a failure that no rule names.
pub const UNKNOWN: &str = "unknown";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    pub kind: String,
    /// The line that matters: uncoloured, redacted and of bounded length.
    pub error: String,
    /// That line without what changes between runs and versions.
    pub signature: String,
}

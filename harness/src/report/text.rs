//! Small pieces of wording that every output shares.

use jiff::Timestamp;

use crate::domain::model::Axes;
use crate::util::digest::digest;
pub use crate::util::text::{amount, capitalised, counted, line, listed};

/// An axis, value or other name, cut to what a table can hold.
pub fn name(text: &str) -> String {
    if text.is_empty() { "\"\"".to_owned() } else { line(text, 120) }
}

pub fn sentence(text: &str) -> String {
    line(text, 600)
}

pub fn assignments(axes: &Axes) -> String {
    axes.iter().map(|(axis, value)| format!("{}={}", name(axis), name(value))).collect::<Vec<_>>().join(", ")
}

pub fn date(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d").to_string()
}

pub fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// A name that is safe in a path and a URL: the text itself if it is plain, else its digest.
pub fn slug(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    if (1..=40).contains(&text.len()) && text.bytes().all(plain) {
        text.to_owned()
    } else {
        digest(&text, 16)
    }
}

/// The text, if it is a web address that is safe to link to.
pub fn web_link(text: &str) -> Option<String> {
    let url = url::Url::parse(text).ok()?;
    (matches!(url.scheme(), "http" | "https") && !text.contains(char::is_whitespace)).then(|| url.into())
}

/// A link to a cell, relative to the site's root.
pub fn cell_link(id: &str) -> String {
    format!(
        "index.html#cell={}",
        percent_encoding::utf8_percent_encode(id, percent_encoding::NON_ALPHANUMERIC)
    )
}

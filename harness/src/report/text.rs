//! Small pieces of wording that every output shares.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::domain::model::Axes;
use crate::util::digest::digest;

/// Controls, and the characters that reorder text or that XML forbids.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// One printable line of at most `limit` characters.
pub fn line(text: &str, limit: usize) -> String {
    let mut rest = text.trim().chars().map(|c| if is_unprintable(c) { ' ' } else { c });
    let mut line: String = rest.by_ref().take(limit).collect();
    if rest.next().is_some() {
        line.push('…');
    }
    line
}

/// An axis, value or other name, cut to what a table can hold.
pub fn name(text: &str) -> String {
    if text.is_empty() { "\"\"".to_owned() } else { line(text, 120) }
}

pub fn sentence(text: &str) -> String {
    line(text, 600)
}

pub fn capitalised(text: &str) -> String {
    let mut rest = text.chars();
    rest.next().into_iter().flat_map(char::to_uppercase).chain(rest).collect()
}

/// A number of cells, which for a whole matrix can be astronomical.
pub fn amount(count: f64) -> String {
    if count < 1e12 { indicatif::HumanCount(count as u64).to_string() } else { format!("{count:.1e}") }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", amount(count as f64), if count == 1 { "" } else { "s" })
}

/// The distinct items, sorted, and cut short after `limit` of them.
pub fn listed<T: AsRef<str> + Ord>(items: impl IntoIterator<Item = T>, limit: usize) -> String {
    let items: BTreeSet<T> = items.into_iter().collect();
    let shown: Vec<_> = items.iter().take(limit).map(|item| line(item.as_ref(), 200)).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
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

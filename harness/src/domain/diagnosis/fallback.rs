//! Watches a whole log, however big, for word that the software is on the CPU.

use std::sync::LazyLock;

use memchr::{memchr2, memmem, memrchr2};
use regex::bytes::Regex;

use super::text::presentable;
use super::{matcher, rules};
use crate::domain::names::Kind;
use crate::util::text::strip_colour;

/// Every wording holds one of these, so most bytes never meet a regular expression.
const CLUES: [&str; 3] = ["PU", "cpu", "arch="];
/// How much of a line is read on each side of a clue.
const REACH: usize = 1024;

/// Healthy in itself, but not in a cell that asked for a GPU.
const STARTED_ON_CPU: [&str; 2] = [
    r"Starting on arch=(x64|x86_64|arm64|cpu)\b",
    r"Running on .* with backend \W*(gs\.|gs_backend\.)?cpu\b",
];

static ON_CPU: LazyLock<Regex> = LazyLock::new(|| {
    let wordings: Vec<&str> = rules::builtin_patterns(Kind::CPU_FALLBACK).chain(STARTED_ON_CPU).collect();
    matcher::compile(&format!("(?:{})", wordings.join(")|(?:"))).expect("the built-in rules are valid")
});

/// The first line that says that the software fell back to the CPU, or started on it.
pub fn fallback_line(bytes: &[u8]) -> Option<String> {
    let found = CLUES.iter().filter_map(|clue| first_with_clue(bytes, clue));
    found.min().map(|(_, line)| line)
}

fn first_with_clue(bytes: &[u8], clue: &str) -> Option<(usize, String)> {
    let finder = memmem::Finder::new(clue);
    let mut from = 0;
    while let Some(offset) = finder.find(&bytes[from..]) {
        let at = from + offset;
        let (low, high) = (at.saturating_sub(REACH), bytes.len().min(at + REACH));
        let start = memrchr2(b'\n', b'\r', &bytes[low..at]).map_or(low, |end| low + end + 1);
        let end = memchr2(b'\n', b'\r', &bytes[at..high]).map(|end| at + end);
        let line = String::from_utf8_lossy(&bytes[start..end.unwrap_or(high)]);
        let line = strip_colour(&line);
        if !line.starts_with(crate::domain::marker::PREFIX) && ON_CPU.is_match(line.as_bytes()) {
            return Some((start, presentable(&line)));
        }
        from = end.unwrap_or(bytes.len().min(at + REACH / 2));
    }
    None
}

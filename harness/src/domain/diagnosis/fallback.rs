//! Watches a whole log, however big, for word that the software is on the CPU.

use std::sync::LazyLock;

use memchr::{memchr2, memmem, memrchr2};
use regex::bytes::Regex;

use super::rules::{Meaning, Rules};
use super::text::presentable;
use super::{lines, matcher, rules};
use crate::domain::marker;
use crate::domain::names::Kind;
use crate::util::text::{ascii_regex, strip_colour};

/// Every wording holds one of these, so most bytes never meet a regular expression.
const CLUES: [&str; 3] = ["PU", "cpu", "arch="];
/// How much of a line is read on each side of a clue.
const REACH: usize = 1024;

/// Healthy in itself, but not in a cell that asked for a GPU.
pub const STARTED_ON_CPU: [&str; 2] = [
    r"Starting on arch=(x64|x86_64|arm64|cpu)\b",
    r"Running on .* with backend \W*(gs\.|gs_backend\.)?cpu\b",
];

/// The same lines, whatever backend they name.
pub const STARTED_ON_ANY: &str = r"Starting on arch=\w|Running on .* with backend ";

static ON_CPU: LazyLock<Regex> = LazyLock::new(|| {
    let wordings: Vec<&str> = rules::builtin_patterns(Kind::CPU_FALLBACK).chain(STARTED_ON_CPU).collect();
    matcher::compile(&format!("(?:{})", wordings.join(")|(?:"))).expect("the built-in rules are valid")
});

impl Rules {
    /// The first line that says that the software fell back to the CPU, or started on it.
    pub fn cpu_line(&self, bytes: &[u8]) -> Option<String> {
        let found = CLUES.iter().filter_map(|clue| first_with_clue(self, bytes, clue));
        self.in_users_words(bytes).or_else(|| found.min().map(|(_, line)| line))
    }

    /// Like `cpu_line`, but a line that only says that the software started on the CPU is passed over.
    pub fn fallback_line(&self, bytes: &[u8]) -> Option<String> {
        let text = String::from_utf8_lossy(bytes);
        let others: String = text.split_inclusive('\n').filter(|line| !tells_of_cpu_start(line)).collect();
        self.cpu_line(others.as_bytes())
    }

    fn in_users_words(&self, bytes: &[u8]) -> Option<String> {
        let wordings = self.users_cpu_wordings()?;
        let text = String::from_utf8_lossy(bytes);
        let text = strip_colour(&text);
        let found = lines::split(&text).into_iter().find(|line| !wordings.matches(&line.text).is_empty());
        found.map(|line| presentable(&line.text))
    }

    fn calls_harmless(&self, line: &str) -> bool {
        let compiled = self.compiled();
        let is_harmless = |(rule, _): (usize, usize)| compiled.rules[rule].meaning == Meaning::Harmless;
        lines::split(line)
            .iter()
            .any(|line| compiled.matcher.matches(&line.text).into_iter().any(is_harmless))
    }
}

pub fn tells_of_cpu_start(line: &str) -> bool {
    static STARTED: LazyLock<regex::Regex> =
        LazyLock::new(|| ascii_regex(&format!("(?i){}", STARTED_ON_CPU.join("|"))));
    STARTED.is_match(&strip_colour(line))
}

/// Whether the words about the CPU at `column` only deny a fall back, offer one, or name a test of one.
pub(super) fn tells_of_no_fallback(line: &str, column: usize) -> bool {
    static BEFORE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(\b(not|never|no|no longer|without|cannot|unable|would|should|whether|refus\w+|avoid\w*|prevent\w*",
            r"|disabl(e|es|ing)|instead of|rather than)|n't|n\xE2\x80\x99t)",
            r"( (to|be|going|allow\w*|permitted|silent\w*|automatic\w*|ever|any|a|the|try\w*|attempt\w*|need|have))* $",
            r"|\b(set|pass|export) \S+( \S+)? to (allow |enable )?$|\btest\w*\[[^\]]*$"
        ))
    });
    static AFTER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^\S+( back)? (to|on) (the )?cpu\W? ?(is |was |has been |[:=] ?)?",
            r"(disabled|forbidden|off\b|false|not (allowed|permitted|enabled|supported|needed))",
            r"|(\bnot|\bnever|n't) (use|using|running on|defaulting to|switching to) (the )?cpu\b"
        ))
    });
    static OF_A_TEST: LazyLock<regex::Regex> = LazyLock::new(|| {
        ascii_regex(concat!(
            r"^\s*(?:✓|✔|(?:not )?ok \d+ |PASS(?:ED)?\b|--- PASS|=== RUN|\[ +(?:RUN|OK) +\]|[Tt]est(?: case)?:? )",
            r"| \.\.\. (?:ok|skipped.*|FAIL|ERROR)\s*$| (?:PASSED|SKIPPED)(?: +\[ *\d+%\])?\s*$"
        ))
    });
    // A test is named for what the software does, and a log says what it is doing or did.
    static IS_HAPPENING: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"falling|fell|fallen|using|running|starting"));
    let (before, after) = line.split_at(line.floor_char_boundary(column));
    BEFORE.is_match(before.as_bytes())
        || AFTER.is_match(after.as_bytes())
        || (OF_A_TEST.is_match(line) && !IS_HAPPENING.is_match(after.as_bytes()))
        || marker::is_quoted_source(before)
}

fn pattern(source: &str) -> Regex {
    matcher::compile(source).expect("the pattern is valid")
}

fn first_with_clue(rules: &Rules, bytes: &[u8], clue: &str) -> Option<(usize, String)> {
    let finder = memmem::Finder::new(clue);
    let mut from = 0;
    while let Some(offset) = finder.find(&bytes[from..]) {
        let at = from + offset;
        let (low, high) = (at.saturating_sub(REACH), bytes.len().min(at + REACH));
        let start = memrchr2(b'\n', b'\r', &bytes[low..at]).map_or(low, |end| low + end + 1);
        let end = memchr2(b'\n', b'\r', &bytes[at..high]).map(|end| at + end);
        let line = String::from_utf8_lossy(&bytes[start..end.unwrap_or(high)]);
        let line = strip_colour(&line);
        let tells =
            ON_CPU.find_iter(line.as_bytes()).any(|found| !tells_of_no_fallback(&line, found.start()));
        if tells && !line.starts_with(marker::PREFIX) && !rules.calls_harmless(&line) {
            return Some((start, presentable(&line)));
        }
        from = end.unwrap_or(bytes.len().min(at + REACH / 2));
    }
    None
}

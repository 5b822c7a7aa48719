//! The `[gfxmatrix]` lines with which a probe reports its stages, facts and findings.

use std::sync::LazyLock;

use memchr::{memchr2, memmem, memrchr2};
use regex::Regex;

use crate::util::text::{ascii_regex, strip_colour};

pub const PREFIX: &str = "[gfxmatrix] ";
/// The prefix without its space, before which a colour may end.
pub const TAG: &str = "[gfxmatrix]";
/// Ends the note that stands for the dropped middle of a big log.
pub const LEFT_OUT: &str = "bytes of output are left out here";
/// How much of its line is read before a marker, and after it.
const REACH: (usize, usize) = (512, 8192);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker<'a> {
    Stage(&'a str),
    /// A misspelt stage marker, such as `stage: init`. It shows that the probe got so far, and names nothing.
    UnnamedStage,
    Fact {
        key: &'a str,
        value: &'a str,
    },
    /// `NAME=NUMBER`, if it is well formed.
    Metric(&'a str),
    Failure(&'a str),
    Fallback(&'a str),
    Done,
}

impl<'a> Marker<'a> {
    /// Reads what follows the prefix. Null for anything else, such as a note of the harness.
    pub fn parse(message: &'a str) -> Option<Marker<'a>> {
        if let Some(text) = message.strip_prefix("fail:") {
            return Some(Marker::Failure(text.trim_start()));
        }
        if let Some(text) = message.strip_prefix("fallback:") {
            return Some(Marker::Fallback(text.trim_start()));
        }
        let (word, text) = message.split_once(' ').unwrap_or((message, ""));
        match word {
            "stage" => Some(Marker::Stage(text)),
            "fact" => text.split_once('=').map(|(key, value)| Marker::Fact { key, value }),
            "metric" => Some(Marker::Metric(text)),
            "done" => Some(Marker::Done),
            _ => word.starts_with("stage").then_some(Marker::UnnamedStage),
        }
    }
}

/// The uncoloured message of each marker in a probe's output. A marker may stand anywhere in its line,
/// since stderr shares the stream and a progress bar ends no line.
pub fn messages_in(output: &[u8]) -> impl Iterator<Item = String> {
    let text = |bytes: &[u8]| strip_colour(&String::from_utf8_lossy(bytes)).into_owned();
    memmem::find_iter(output, TAG).filter_map(move |at| {
        let before = &output[at.saturating_sub(REACH.0)..at];
        let before = &before[memrchr2(b'\n', b'\r', before).map_or(0, |end| end + 1)..];
        let rest = &output[at + TAG.len()..output.len().min(at + REACH.1)];
        let rest = &rest[..memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())];
        message(&text(before), &text(rest)).map(str::to_owned)
    })
}

/// The same for one uncoloured line.
pub fn messages_within(line: &str) -> impl Iterator<Item = &str> {
    memmem::find_iter(line.as_bytes(), TAG).filter_map(|at| {
        message(&line[line.floor_char_boundary(at.saturating_sub(REACH.0))..at], &line[at + TAG.len()..])
    })
}

/// As much of a marker's text as a result keeps.
pub fn clipped(text: &str) -> String {
    text.chars().take(500).collect()
}

fn message<'a>(before: &str, rest: &'a str) -> Option<&'a str> {
    let own = rest.split_once(TAG).map_or(rest, |(own, _)| own);
    (!is_quoted_source(before)).then(|| own.trim())
}

/// Whether what follows `before` in its line is in a string or a comment of source code, as a
/// traceback, a test runner or `sh -x` quotes it.
pub fn is_quoted_source(before: &str) -> bool {
    static SET_OFF: LazyLock<Regex> =
        LazyLock::new(|| ascii_regex(r"^(?:  |\t|-*> |\++ |│)|^\S+:     |\b(?:print|println!?|printf)\("));
    static OPEN: LazyLock<Regex> = LazyLock::new(|| {
        ascii_regex(r#"(?:^|[\s(\[=,+])[bfr]{0,2}(?:"+[^"]*|'+[^']*)$|\s# [A-Za-z][^|\]]*$|\s# $"#)
    });
    let is_json_value = before.ends_with("\": \"");
    before.contains(['"', '\'', '#']) && !is_json_value && SET_OFF.is_match(before) && OPEN.is_match(before)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_marker_is_read_and_a_note_is_none() {
        for (message, marker) in [
            ("stage init", Some(Marker::Stage("init"))),
            ("stage: init", Some(Marker::UnnamedStage)),
            ("fact a=b=c", Some(Marker::Fact { key: "a", value: "b=c" })),
            ("fact a", None),
            ("metric a=1", Some(Marker::Metric("a=1"))),
            ("fail: wrong result", Some(Marker::Failure("wrong result"))),
            ("fallback: x64", Some(Marker::Fallback("x64"))),
            ("done", Some(Marker::Done)),
            ("9 bytes of output are left out here", None),
        ] {
            assert_eq!(Marker::parse(message), marker, "{message}");
        }
    }

    #[test]
    fn a_marker_is_found_wherever_it_stands() {
        for line in [
            "\r 50%|#####     | 1/2[gfxmatrix] fail: x\r100%|##########| 2/2",
            "  5%|#         | Don't wait[gfxmatrix] fail: x",
            "  Loading 'weights':   0%|  |[gfxmatrix] fail: x",
            "\x1b[31m[gfxmatrix]\x1b[0m \x1b[1mfail:\x1b[0m x\r\n",
            "[rank0]: [gfxmatrix] fail:x",
            "    [gfxmatrix] fail: x",
            "[gfxmatrix] stage a[gfxmatrix] fail: x[gfxmatrix] done",
        ] {
            let is_it = |message: &str| Marker::parse(message) == Some(Marker::Failure("x"));
            assert!(messages_in(line.as_bytes()).any(|message| is_it(&message)), "{line:?}");
            assert!(strip_colour(line).split('\r').flat_map(messages_within).any(is_it), "{line:?}");
        }
    }

    #[test]
    fn quoted_source_code_is_no_marker() {
        for line in [
            "    print('[gfxmatrix] fail: x') if wrong() else None",
            "    check(a, f\"\\n[gfxmatrix] fail: {a}\")",
            "[rank0]:     say(\"[gfxmatrix] fail: x\")",
            ">       assert ok, '[gfxmatrix] fail: x'",
            "│ ❱ 3 say('[gfxmatrix] fail: x')",
            "    load()  # may print [gfxmatrix] fail: x",
            "+ grep '[gfxmatrix] fail: x' log",
        ] {
            assert_eq!(
                (messages_in(line.as_bytes()).count(), messages_within(line).count()),
                (0, 0),
                "{line}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_noise_hides_a_marker_on_a_line_of_its_own(
            noise in prop::collection::vec(
                prop_oneof![
                    prop::collection::vec(any::<u8>(), 0..40),
                    prop::sample::select(vec![TAG, "\r", "\n", "\x1b[", "  '", "fail:", " # "]).prop_map(Vec::from),
                ],
                0..30,
            ),
        ) {
            let noise = noise.concat();
            let output = [&noise[..], b"\n[gfxmatrix] fail: x\n", &noise].concat();
            let messages: Vec<String> = messages_in(&output).collect();
            prop_assert!(messages.iter().any(|message| Marker::parse(message) == Some(Marker::Failure("x"))));
            let text = String::from_utf8_lossy(&output);
            prop_assert!(text.lines().flat_map(messages_within).any(|message| message == "fail: x"));
        }
    }
}

//! The `[gfxmatrix]` lines with which a probe reports its stages, facts and findings.

pub const PREFIX: &str = "[gfxmatrix] ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker<'a> {
    Stage(&'a str),
    /// A misspelt stage marker, such as `stage: init`. It shows that the probe got so far, and names nothing.
    UnnamedStage,
    Fact {
        key: &'a str,
        value: &'a str,
    },
    Failure(&'a str),
    Fallback(&'a str),
    Done,
}

impl<'a> Marker<'a> {
    /// Reads what follows the prefix. Null for anything else, such as a note of the harness.
    pub fn parse(message: &'a str) -> Option<Marker<'a>> {
        let (word, text) = message.split_once(' ').unwrap_or((message, ""));
        match word {
            "stage" => Some(Marker::Stage(text)),
            "fact" => text.split_once('=').map(|(key, value)| Marker::Fact { key, value }),
            "fail:" => Some(Marker::Failure(text)),
            "fallback:" => Some(Marker::Fallback(text)),
            "done" => Some(Marker::Done),
            _ => word.starts_with("stage").then_some(Marker::UnnamedStage),
        }
    }
}

/// What follows the prefix on each line that starts with it, in a probe's own output.
pub fn messages_in(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts = memchr::memmem::find_iter(output, PREFIX).filter(|at| *at == 0 || output[at - 1] == b'\n');
    starts.map(|at| {
        let rest = &output[at + PREFIX.len()..];
        &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())]
    })
}

/// The same for a line of a pasted log, where anything may stand before the prefix.
pub fn message_within(line: &str) -> Option<&str> {
    line.split_once(PREFIX).map(|(_, message)| message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_marker_is_read_and_a_note_is_none() {
        for (message, marker) in [
            ("stage init", Some(Marker::Stage("init"))),
            ("stage: init", Some(Marker::UnnamedStage)),
            ("fact a=b=c", Some(Marker::Fact { key: "a", value: "b=c" })),
            ("fact a", None),
            ("fail: wrong result", Some(Marker::Failure("wrong result"))),
            ("fallback: x64", Some(Marker::Fallback("x64"))),
            ("done", Some(Marker::Done)),
            ("9 bytes of output are left out here", None),
        ] {
            assert_eq!(Marker::parse(message), marker, "{message}");
        }
    }

    #[test]
    fn in_a_probes_output_a_marker_must_start_its_line() {
        let output = b"[gfxmatrix] a\nx [gfxmatrix] b\n[gfxmatrix] c";
        assert_eq!(messages_in(output).collect::<Vec<_>>(), [b"a", b"c"]);
        assert_eq!(message_within("x [gfxmatrix] b"), Some("b"));
    }
}

//! Cleans one line of a log: for reading, and for grouping.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::domain::names::Signature;
use crate::util::secrets;
use crate::util::text::{ascii_regex, shorten, strip_colour};

pub const MAX_ERROR_CHARS: usize = 500;
const MAX_SIGNATURE_CHARS: usize = 300;

/// One line, fit to store and show.
pub fn presentable(line: &str) -> String {
    shorten(&single_line(line), MAX_ERROR_CHARS)
}

fn single_line(line: &str) -> String {
    let line = strip_colour(line);
    let words = line.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    secrets::redact(&words.collect::<Vec<_>>().join(" ")).into_owned()
}

/// Applied in order, before numbers go.
const REWRITES: &[(&str, &str)] = &[
    // Loggers' tags.
    (r"\[[TDIWEF] ?\d[\d/-]+ [\d:.]+[^\]]*\] *|\b[IWEF]\d{4} [\d:.]+ +\d+ \S+\] *", ""),
    (r"\[[\w.]+:[\w~<>()]*@\d+\] *|\[[\w./]+\.\w+:\d+\] *|\[(?:pid|tid|rank):? ?[^\]]*\]:? *", ""),
    (r"\([\w:]+ pid=\d+\) *|^\[ *\d+\.\d+\] *|^\[Genesis\] (?:\[[^\]]*\] *)*", ""),
    (r"^(?::\d:)?[\w.]+ *: ?\d+ *: \d+ us: *(?:\d+ ?: *)?", ""),
    (
        r"\[?(?:time=)?\b(?:\d{4}[-/]\d\d[-/]\d\d[T ]|\d\d-\d\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:\d\d)?\]?:? *",
        "",
    ),
    (r"\b[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d\b", "PCI"),
    // Text that only some versions add.
    (r"\.? Did you mean:? .*|( of memory)\. Tried to allocate .*|(Cannot select:) 0x.*", "${1}${2}"),
    (r"(cannot import name '[^']*' from '[^']*') \(.*", "${1}"),
    (r" \(from versions: \d.*", ""),
    (r"<(\w+\.\w+): -?\d+>", "${1}"),
    (r"^\S+: (\S+:\d+: ).*: (Assertion )", "${1}${2}"),
    // The random part of a temporary file's name.
    (
        r"((?:/tmp|/shm)/[\w.-]*?)(?:-[0-9A-Za-z]{6}|[-_][0-9a-z_]{8}|\.[0-9A-Za-z]{10})((?:\.\w{1,5})*(?:[^\w./-]|\.?$|\. ))",
        "${1}-N${2}",
    ),
    (r"(/cc)[0-9A-Za-z]{6}(\.(?:s|o|res|ltrans))", "${1}N${2}"),
    // Places. A file keeps its name and a device its path.
    (r"\b(?:https?|file)://[^\s`'\x22)]+", "URL"),
    (r"(^|[\s`'\x22(\[=])/dev/", "${1}\u{1}"),
    (r"(^|[\s`'\x22(\[=])(?:~|\.+)?/(?:[^\s/`'\x22():]*/)*", "${1}"),
    (r"\b[A-Za-z]:[\\/](?:[^\\/:\x22']*[\\/])*", ""),
    (r"\x01", "/dev/"),
    (r"(\.(?:py|jl|go|rs|cc?|cpp|cu|hip|h|hpp)):\d+(?::\d+)?", "${1}"),
    (r"\.cpython-[\w-]+\.so|\.so(?:\.\d+)+", ".so"),
    // Names made up for one run.
    (r"\b0x[0-9a-fA-F]+\b", "ADDR"),
    (r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "ID"),
    (r"\b(tmp)[0-9A-Za-z_]{6,}", "${1}"),
    (r"_c\d+_\d+(?:_kernel_\d+)?", ""),
    (r"\b(gfx)\d[0-9a-f]{2,3}\b|(_gfx)\d[0-9a-f]{2,3}|\b(cp)3\d+t?\b|(renderD)\d+", "${1}${2}${3}${4}N"),
    (r"\b\d+(?:\.\d+)? ?(?:[KMGT]i?B|bytes)\b", "SIZE"),
    // Versions and fractions.
    (r"(^|[^A-Za-z0-9.])-?v?\d+(?:\.\d+)+(?:e[-+]\d+|[\w+!]*(?:\.[\w+]+)*)|(python)3\.\d+", "${1}${2}N"),
    (r"(^|[ =(\[])-\d{7,}\b", "${1}N"),
    // Hashes, in hex or base 32. One may have only digits, so it is written as a number is.
    (r"(^|[^0-9A-Za-z.])(?:[0-9a-f]{8,}|[0-9A-F]{16,}|[a-z2-7]{51,52}|[A-Z2-7]{52})(\b|_)", "${1}N${2}"),
    (r"([A-Za-z]-)[0-9a-f]{6}\b|\b(?:\d[0-9a-f]{6}|[a-f]\d[0-9a-f]{5}|[a-f]{2}[0-9a-f]{5})\b", "${1}N"),
    (r"(?:_\d+)*_(?:\d{4,}|N)(?:_\d+|_N)*\b", "_N"),
    (r"([A-Za-z_])\d{6,}", "${1}N"),
];

/// A readable signature: the line without times, places, addresses, counts and versions.
pub fn normalise(line: &str) -> Signature {
    static COMPILED: LazyLock<Vec<Regex>> =
        LazyLock::new(|| REWRITES.iter().map(|(source, _)| ascii_regex(source)).collect());
    // An error code tells faults apart, so it stays; so does a quoted literal.
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        ascii_regex(concat!(
            r"(?P<kept>\b(?:[Ee]rror|[Ee]rrno|code|status|signal):? [#(]?-?\d{1,5}\b)",
            r"|(?P<before>^|[ =(\[])-\d+\b|\b\d+(?:e[-+]?\d+|[mun]?s)?\b"
        ))
    });
    let mut text = shorten(&single_line(line), 4 * MAX_ERROR_CHARS);
    for (shape, (_, replacement)) in COMPILED.iter().zip(REWRITES) {
        if let Cow::Owned(rewritten) = shape.replace_all(&text, *replacement) {
            text = rewritten;
        }
    }
    let text = NUMBER.replace_all(&text, |found: &Captures| match found.name("kept") {
        Some(kept) => kept.as_str().to_owned(),
        None => format!("{}N", found.name("before").map_or("", |before| before.as_str())),
    });
    shorten(text.trim(), MAX_SIGNATURE_CHARS).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), cases: 100, failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_made_up_name_does_not_split_a_fault(hex in "[0-9a-f]{64}", mixed in "[0-9A-Za-z]{6}", lower in "[0-9a-z_]{8}", base32 in "[a-z2-7]{51}", pid in 1..99_999u32) {
            for (line, signature) in [
                (format!("kernel {hex} failed"), "kernel N failed"),
                (format!("kernel_{} of {}.hsaco", &hex[..16], &hex[..8]), "kernel_N of N.hsaco"),
                (format!("clang failed on /tmp/kernel-{}.o", &hex[..6]), "clang failed on kernel-N.o"),
                (format!("cannot open /tmp/x/tmp/comgr-{mixed}"), "cannot open comgr-N"),
                (format!("/tmp/cc{mixed}.s: bad opcode in /tmp/build_{lower}"), "ccN.s: bad opcode in build-N"),
                (format!("no object </torch_{pid}_{}_0>", 7919 * pid), "no object </torch_N>"),
                (format!("cannot load /cache/c{base32}.py"), "cannot load N.py"),
            ] {
                prop_assert_eq!(&*normalise(&line), signature, "{}", line);
            }
        }
    }
}

//! Makes a `.netrc` fit for a parser that gives up on a word it does not know, such as `port`.

use std::sync::LazyLock;

use regex::Regex;

/// The same logins, in a file that parses.
pub fn parsable(text: &str) -> String {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:\\.|[^"\\])*"|(?:\\.|\S)+"#).expect("a fixed pattern is valid"));
    if text.parse::<netrc::Netrc>().is_ok() {
        return text.to_owned();
    }
    let (mut kept, mut key, mut in_macro) = (String::new(), None, false);
    for line in text.lines() {
        in_macro &= !line.trim().is_empty();
        for word in WORD.find_iter(line).map(|word| word.as_str()) {
            match (key.take(), word) {
                _ if in_macro => break,
                (Some(key), value) => kept += &format!("{key} {value}\n"),
                (None, "machine") => key = Some(word),
                (None, "login" | "user" | "account" | "password") if !kept.is_empty() => key = Some(word),
                (None, "default") => kept += "default\n",
                (None, "macdef") => in_macro = true,
                _ if word.starts_with('#') => break,
                _ => {}
            }
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn unknown_words_cost_no_login(other in prop::array::uniform3("(port 993|protocol https|#old login z\n|[x-z0-9é]{1,4})"), noise in "\\PC{0,30}") {
            let [a, b, c] = other;
            let text = format!("{a} machine h {b} login me\n{c} password \"#two words\"\nmacdef m\nlogin no\n\nport 1");
            let entry = &super::parsable(&text).parse::<netrc::Netrc>().unwrap().hosts["h"];
            prop_assert_eq!((&*entry.login, &*entry.password), ("me", "#two words"));
            super::parsable(&noise);
        }
    }
}

//! Commands for a person to paste.

use std::borrow::Cow;

/// Quotes only where a shell needs it, so that `--only a=1` stays readable.
pub fn quote(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-./:=@_,".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

pub fn join<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_reads_back_the_same_words() {
        let words = ["a=1", "", "it's", "$(id) `id` \"x\" \\ *", "two\nlines", "~"];
        let printed = duct::cmd!("sh", "-c", format!("printf '%s|' {}", super::join(words))).read().unwrap();
        assert_eq!(printed, words.join("|") + "|");
    }
}

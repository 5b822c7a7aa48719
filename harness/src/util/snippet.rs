//! Errors that show the place in a file, and TOML files read with such errors.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::DeTable;

use crate::util::error::BadInput;
use crate::util::secrets;
use crate::util::text::{head, shorten};

/// How much of a long line an error shows on each side of the mistake.
const CONTEXT_CHARS: usize = 80;
const MAX_MESSAGE_CHARS: usize = 1000;
/// More than the part that is shown can fill, so that the renderer cuts nothing itself.
const COLUMNS: usize = 1000;

/// A file that a user wrote.
#[derive(Clone, Copy)]
pub struct SourceFile<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl<'a> SourceFile<'a> {
    pub fn error_at(self, span: Range<usize>, message: &str) -> BadInput {
        self.labelled_error_at(span, message, None)
    }

    /// `label` stands beside the marks under the line.
    pub fn labelled_error_at(self, span: Range<usize>, message: &str, label: Option<&str>) -> BadInput {
        let start = self.text.floor_char_boundary(span.start);
        let line = self.line_at(start);
        let number = self.text[..start].matches('\n').count() + 1;
        let column = self.text[line.start..start].chars().count();
        let end = self.text.floor_char_boundary(span.end.clamp(start, line.end));
        let width = self.text[start..end].chars().count().min(CONTEXT_CHARS);

        // The renderer gets a short part of one line, so its work does not grow with the file.
        let masked = without_credentials(&self.text[line]);
        let skipped = column.min(masked.chars().count()).saturating_sub(CONTEXT_CHARS);
        let shown = head(&masked[head(&masked, skipped).len()..], 2 * CONTEXT_CHARS);
        let marked = head(shown, column - skipped).len()..head(shown, column - skipped + width).len();
        // An empty source would be drawn with no line.
        let snippet = Snippet::source(if shown.is_empty() { " " } else { shown })
            .line_start(number)
            .annotation(AnnotationKind::Primary.span(marked).label(label));
        let group = Group::with_level(Level::ERROR).element(snippet);
        let drawn = Renderer::plain().term_width(COLUMNS).render(&[group]);
        // The renderer would count the column from the start of that part.
        let gutter = " ".repeat(number.to_string().len());
        let place = format!("{gutter}--> {}:{number}:{}", self.path.display(), column + 1);
        let message = shorten(&secrets::redact(message), MAX_MESSAGE_CHARS);
        BadInput::new(format!("{message}\n{place}\n{drawn}"))
    }

    fn line_at(self, offset: usize) -> Range<usize> {
        let offset = self.text.floor_char_boundary(offset);
        let start = self.text[..offset].rfind('\n').map_or(0, |at| at + 1);
        start..self.text[offset..].find('\n').map_or(self.text.len(), |at| offset + at)
    }

    /// The document, with the place of every key and value.
    pub fn toml_table(self) -> Result<Spanned<DeTable<'a>>, BadInput> {
        DeTable::parse(self.text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            let hint = self.syntax_hint(&self.text[self.line_at(span.start)], error.message());
            self.error_at(span, error.message()).hint(hint)
        })
    }

    pub fn toml<T: DeserializeOwned>(self) -> Result<T, BadInput> {
        T::deserialize(toml::de::Deserializer::from(self.toml_table()?))
            .map_err(|error| self.error_at(error.span().unwrap_or(0..0), error.message()))
    }

    fn syntax_hint(self, line: &str, message: &str) -> &'static str {
        if line.contains(['“', '”', '‘', '’']) {
            "this line has curly quotes; TOML needs straight ones"
        } else if line.contains('\u{a0}') {
            "this line has a no-break space; replace it with a plain one"
        } else if line.trim_start().starts_with("```") {
            "remove the Markdown fence"
        } else if self.text.contains('\0') {
            "the file is not text, or is UTF-16 with no byte-order mark; save it as UTF-8"
        } else if message.contains("duplicate") {
            "a key can be set once in a table; list its values as [\"a\", \"b\"]"
        } else {
            "the file must be TOML; versions and other text go in quotes, as in [\"2.9.1\", \"latest\"]"
        }
    }
}

fn without_credentials(line: &str) -> String {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let secret_key = line.match_indices('=').map(|(at, _)| at).find(|&at| {
        let key = line[..at].trim_end_matches([' ', '"']).rsplit(|c| !is_word(c)).next();
        key.is_some_and(secrets::is_secret_name)
    });
    match secret_key {
        Some(at) => format!("{}= {}", secrets::redact(&line[..at]), secrets::MASK),
        None => secrets::redact(line).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn file(text: &str) -> SourceFile<'_> {
        SourceFile { path: Path::new("a.toml"), text }
    }

    fn refusal(text: &str) -> String {
        file(text).toml::<BTreeMap<String, Vec<String>>>().unwrap_err().to_string()
    }

    #[test]
    fn an_error_shows_its_place_and_line() {
        let error = file("\ntorch = [2.10]\n").labelled_error_at(10..14, "wrong", Some("a number"));
        assert_eq!(
            error.message,
            "wrong\n --> a.toml:2:10\n  |\n2 | torch = [2.10]\n  |          ^^^^ a number"
        );
    }

    #[test]
    fn what_pasting_does_to_a_file_is_named() {
        for (text, place, words) in [
            ("```toml\na = []\n```", "a.toml:1:", "Markdown fence"),
            ("a = []\nb = [“x”]", "a.toml:2:", "curly quotes"),
            ("a =\u{a0}[]", "a.toml:1:", "no-break space"),
            ("a\0 \0=\0", "a.toml:1:", "UTF-16"),
            ("a = []\na = []", "a.toml:2:1", "set once"),
            ("a = []\nb = [1]", "a.toml:2:6", "expected a string"),
        ] {
            let shown = refusal(text);
            assert!(shown.contains(place) && shown.contains(words), "{shown}");
        }
    }

    #[test]
    fn a_long_line_is_cut_and_keeps_its_true_column() {
        let shown = refusal(&format!("a = ['{0}', 17, '{0}']", "é".repeat(100_000)));
        assert!(shown.contains("a.toml:1:100010") && shown.contains("é', 17, 'é"), "{shown}");
        assert!(shown.len() < 1000, "{shown}");
    }

    #[test]
    fn a_credential_on_the_line_is_masked() {
        for text in ["HF_TOKEN = ['hunter2hunter2', 1]", "a = ['https://me:hunter2@h/', 1]"] {
            assert!(!refusal(text).contains("hunter2"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(3), cases: 500, failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_span_of_any_text_can_be_shown(
            text in "(a|é|漢|\u{301}|\u{202e}|\t|\n|\r|\x00| {50}|TOKEN=){0,30}",
            start in 0..200usize,
            end in 0..200usize,
        ) {
            prop_assert!(file(&text).error_at(start..end, "wrong").message.contains("--> a.toml:"));
        }
    }
}

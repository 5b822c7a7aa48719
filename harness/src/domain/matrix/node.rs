//! A TOML value that knows where it was written, so that every mistake can point at its line.

use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Files;
use crate::domain::template;
use crate::util::error::BadInput;
use crate::util::snippet::SourceFile;

pub type Parsed<T> = Result<T, BadInput>;

const MAX_LISTED_CHOICES: usize = 20;

pub struct File<'a> {
    pub source: SourceFile<'a>,
    pub files: &'a dyn Files,
    pub warnings: &'a std::cell::RefCell<Vec<String>>,
    /// Whether flags have replaced values, which its rules may still name.
    pub has_lost_values: bool,
}

impl File<'_> {
    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub file: &'a File<'a>,
    pub value: &'a Spanned<DeValue<'a>>,
}

pub struct Entry<'a> {
    pub key: &'a str,
    key_span: Range<usize>,
    pub node: Node<'a>,
}

impl Entry<'_> {
    pub fn error(&self, message: &str) -> BadInput {
        self.node.file.source.error_at(self.key_span.clone(), message)
    }

    /// Points an error that has no place yet at this key.
    pub fn locate(&self, error: BadInput) -> BadInput {
        BadInput { hint: error.hint, ..self.error(&error.message) }
    }
}

/// A table whose keys have been checked.
pub struct Table<'a> {
    pub node: Node<'a>,
    entries: Vec<Entry<'a>>,
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        self.entries.iter().find(|entry| entry.key == key).map(|entry| entry.node)
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(Node<'a>) -> Parsed<T>) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Reads each item of a list, or a lone value as a list of one.
    pub fn each<T>(&self, key: &str, read: impl FnMut(Node<'a>) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.get(key).map_or(Vec::new(), Node::items).into_iter().map(read).collect()
    }

    pub fn text(&self, key: &str) -> Parsed<Option<String>> {
        self.read(key, |node| node.text(&format!("`{key}`")))
    }

    pub fn flag(&self, key: &str) -> Parsed<bool> {
        let hint = format!("write `{key} = true` or `{key} = false`, with no quotes");
        let wrong = |node: Node| node.error(&format!("`{key}` must be true or false")).hint(hint);
        Ok(self.read(key, |node| node.value.get_ref().as_bool().ok_or_else(|| wrong(node)))?.unwrap_or(false))
    }

    /// The one key of `keys` that is present, if any is.
    pub fn one_of(&self, keys: &[&str]) -> Parsed<Option<&Entry<'a>>> {
        let mut present = self.entries.iter().filter(|entry| keys.contains(&entry.key));
        match (present.next(), present.next()) {
            (Some(first), Some(second)) => {
                let message = format!("`{}` cannot be used with `{}`", second.key, first.key);
                Err(second.error(&message).hint("keep one of them"))
            }
            (first, _) => Ok(first),
        }
    }
}

impl<'a> Node<'a> {
    pub fn error(self, message: &str) -> BadInput {
        self.file.source.error_at(self.value.span(), message)
    }

    /// Points an error that has no place yet at this value.
    pub fn locate(self, error: BadInput) -> BadInput {
        BadInput { hint: error.hint, ..self.error(&error.message) }
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn is_list(self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn items(self) -> Vec<Node<'a>> {
        match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|value| Node { value, ..self }).collect(),
            _ => vec![self],
        }
    }

    /// A table's entries in the order written.
    pub fn entries(self, what: &str) -> Parsed<Vec<Entry<'a>>> {
        let table: &DeTable = self.value.get_ref().as_table().ok_or_else(|| {
            let found = self.value.get_ref().type_str();
            self.error(&format!("{what} must be a table, but this is of type {found}"))
                .hint("a table is a [section], or { key = \"value\" }")
        })?;
        let entry = |(key, value): (&'a Spanned<toml::de::DeString<'a>>, _)| Entry {
            key: key.get_ref(),
            key_span: key.span(),
            node: Node { value, ..self },
        };
        let mut entries: Vec<Entry> = table.iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.key_span.start);
        Ok(entries)
    }

    pub fn table(self, what: &str, keys: &[&[&str]]) -> Parsed<Table<'a>> {
        let entries = self.entries(what)?;
        let known = || keys.iter().flat_map(|group| group.iter().copied());
        match entries.iter().find(|entry| !known().any(|key| key == entry.key)) {
            Some(entry) => {
                let message = format!("unknown key `{}` in {what}", entry.key);
                Err(entry.error(&message).hint(suggestion(entry.key, known(), "the keys here are")))
            }
            None => Ok(Table { node: self, entries }),
        }
    }

    pub fn text(self, what: &str) -> Parsed<String> {
        let written = self.file.source.text.get(self.value.span()).unwrap_or_default();
        let quote = || format!("write \"{written}\"");
        match self.value.get_ref() {
            DeValue::String(text) if text.contains('\0') => {
                Err(self.error(&format!("{what} cannot hold a NUL character")).hint("remove it"))
            }
            DeValue::String(text) => Ok(text.to_string()),
            DeValue::Float(number) => {
                let number = number.as_str().parse::<f64>().unwrap_or(f64::NAN);
                let message = format!("{what} must be a string");
                let label = format!("TOML reads this as the number {number}");
                Err(self
                    .file
                    .source
                    .labelled_error_at(self.value.span(), &message, Some(&label))
                    .hint(quote()))
            }
            DeValue::Array(_) | DeValue::Table(_) => {
                Err(self.error(&format!("{what} must be a string")).hint("write one value, in quotes"))
            }
            _ => Err(self.error(&format!("{what} must be a string")).hint(quote())),
        }
    }

    /// A string, or a whole number as written: neither can be misread.
    pub fn text_or_integer(self, what: &str) -> Parsed<String> {
        match self.value.get_ref() {
            DeValue::Integer(_) => Ok(self.file.source.text[self.value.span()].to_owned()),
            _ => self.text(what),
        }
    }

    /// A string in which `{{ name }}` is filled in. A name close to a real one is a mistake.
    pub fn template(self, what: &str, allowed: &[&[&str]]) -> Parsed<String> {
        let text = self.text_or_integer(what)?;
        let allowed = || allowed.iter().flat_map(|group| group.iter().copied());
        let all = || template::OF_CELL.into_iter().chain(template::OF_ENVIRONMENT);
        let misspelt = |name: &&str| !allowed().any(|known| known == *name) && closest(name, all()).is_some();
        match template::names(&text).into_iter().find(misspelt) {
            Some(name) => Err(self
                .error(&format!("`{{{{ {name} }}}}` cannot be filled in here"))
                .hint(suggestion(name, allowed(), "the names here are"))),
            None => Ok(text),
        }
    }

    /// One of a fixed set of words, in any letter case.
    pub fn choice(self, what: &str, choices: &[&str]) -> Parsed<String> {
        let word = self.text(what)?.to_ascii_lowercase();
        if choices.contains(&word.as_str()) {
            return Ok(word);
        }
        let hint = suggestion(&word, choices.iter().copied(), "the choices are");
        Err(self.error(&format!("`{word}` is not {what}")).hint(hint))
    }

    /// A path relative to the matrix file, which must exist.
    pub fn existing_path(self, what: &str) -> Parsed<PathBuf> {
        self.path_of(&self.text(what)?, what)
    }

    /// The same for a part of this value's text.
    pub fn path_of(self, written: &str, what: &str) -> Parsed<PathBuf> {
        let path = self.file.source.path.parent().unwrap_or(Path::new("")).join(written);
        let path = self.file.files.absolute(&path);
        match self.file.files.check_exists(&path) {
            Ok(()) => Ok(path.components().collect()),
            Err(error) => Err(self.error(&format!("cannot read {what} `{written}`: {error}")).hint(
                match self.file.source.path == Path::new(super::Given::PLACE) {
                    true => format!("this is {}", path.display()),
                    false => format!("paths are relative to the matrix file, so this is {}", path.display()),
                },
            )),
        }
    }
}

pub fn closest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.chars().take(200).collect::<String>().to_lowercase().replace('_', "-");
    let word = plain(word);
    let scored = choices.map(|choice| (strsim::damerau_levenshtein(&word, &plain(choice)), choice));
    scored.filter(|(distance, choice)| *distance <= (choice.len() / 3).max(1)).min().map(|(_, choice)| choice)
}

/// "did you mean", where a choice is close; else the choices, after `lead`.
pub fn suggestion<'a>(word: &str, choices: impl Iterator<Item = &'a str> + Clone, lead: &str) -> String {
    if let Some(choice) = closest(word, choices.clone()) {
        return format!("did you mean `{choice}`?");
    }
    let listed: Vec<&str> = choices.clone().take(MAX_LISTED_CHOICES).collect();
    match (listed.is_empty(), choices.count() > listed.len()) {
        (true, _) => "there are none to choose from".to_owned(),
        (_, more) => format!("{lead} {}{}", listed.join(", "), if more { ", ..." } else { "" }),
    }
}

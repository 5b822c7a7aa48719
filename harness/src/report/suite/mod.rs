//! A run's tests, in every output.

pub(super) mod junit;
pub mod listing;
pub(super) mod page;

use super::text;
use crate::domain::model::{Alone, CellResult, TestNote, TestVerdict};

/// Such as "2 fail, 5 skipped, 180 pass". Null if no cell has tests.
pub fn tally<'a>(cells: impl IntoIterator<Item = &'a CellResult>) -> Option<String> {
    let suites: Vec<_> = cells.into_iter().filter_map(|cell| cell.tests.as_ref()).collect();
    let part = |verdict: TestVerdict| {
        let count: usize = suites.iter().map(|tests| tests.count(verdict)).sum();
        (count > 0).then(|| format!("{count} {}", verdict.name()))
    };
    let parts: Vec<String> = TestVerdict::ALL.into_iter().filter_map(part).collect();
    (!suites.is_empty()).then(|| if parts.is_empty() { "none".to_owned() } else { parts.join(", ") })
}

/// What running a failure again showed.
pub fn recheck_words(note: &TestNote) -> Option<String> {
    Some(match (note.alone?, &note.after) {
        (_, Some(after)) => format!("passes alone, and fails after {}", text::sentence(after)),
        (Alone::Passes, None) => "passes alone; no single test was found to upset it".to_owned(),
        (Alone::Fails, None) => "also fails alone".to_owned(),
        (Alone::Flaky, None) => "passed when it was run again".to_owned(),
    })
}

/// A link to a test, relative to the site's root.
pub fn link(test: &str) -> String {
    format!(
        "tests.html#test={}",
        percent_encoding::utf8_percent_encode(test, percent_encoding::NON_ALPHANUMERIC)
    )
}

/// The first few, such as "a, b and 3 more".
pub fn named(tests: &[crate::domain::model::TestId]) -> String {
    const NAMED: usize = 3;
    let names = Vec::from_iter(tests.iter().take(NAMED).map(|test| text::line(test, 200))).join(", ");
    if tests.len() > NAMED { format!("{names} and {} more", tests.len() - NAMED) } else { names }
}

//! `{{ name }}` in a matrix's values. Only known names are replaced; all else stays text.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Known when the cell is planned.
pub const OF_CELL: [&str; 2] = ["gfx", "gfx_family"];
/// Known once the environment exists. `inherited` is the image's value of the variable being set.
pub const OF_ENVIRONMENT: [&str; 3] = ["site_packages", "venv", "inherited"];

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{ *([A-Za-z_][A-Za-z0-9_-]*) *\}\}").expect("a fixed pattern is valid"));

pub fn names(text: &str) -> Vec<&str> {
    if !text.contains("{{") {
        return Vec::new();
    }
    PLACEHOLDER.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str())).collect()
}

/// The first placeholder in `texts` that none of the `known` lists has.
pub fn unknown_in<'a>(texts: impl IntoIterator<Item = &'a String>, known: &[&[&str]]) -> Option<&'a str> {
    texts.into_iter().flat_map(|text| names(text)).find(|name| !known.iter().any(|list| list.contains(name)))
}

pub fn fill(text: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    if !text.contains("{{") {
        return text.to_owned();
    }
    let replace = |found: &Captures| value(&found[1]).unwrap_or_else(|| found[0].to_owned());
    PLACEHOLDER.replace_all(text, replace).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_names_are_replaced_and_only_once() {
        let filled =
            fill("{{gfx}} {{ 7*7 }} {{ other }}", |name| (name == "gfx").then(|| "{{ gfx }}$1".into()));
        assert_eq!(filled, "{{ gfx }}$1 {{ 7*7 }} {{ other }}");
    }
}

//! Holds the source to the layers that `docs/architecture.md` lists.

use std::path::Path;

use regex::Regex;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const BESIDE_THE_LAYERS: [&str; 3] = ["layers.rs", "lib.rs", "main.rs"];

/// From the top down, as the document's table has them.
fn layers() -> Vec<String> {
    let document = std::fs::read_to_string(format!("{REPOSITORY}/docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| `(\w+)/` \|").unwrap();
    row.captures_iter(&document).map(|found| found[1].to_owned()).collect()
}

struct Source {
    path: String,
    /// Without comments.
    code: String,
}

impl Source {
    fn new(path: &str, text: &str) -> Source {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        Source { path: path.to_owned(), code: lines.collect::<Vec<_>>().join("\n") }
    }

    fn of_layer(layer: &str) -> Vec<Source> {
        let root = Path::new(REPOSITORY).join("harness/src");
        let files =
            walkdir::WalkDir::new(root.join(layer)).into_iter().map(|entry| entry.unwrap().into_path());
        let read = |file: std::path::PathBuf| {
            let path = file.strip_prefix(&root).unwrap().to_str().unwrap();
            Source::new(path, &std::fs::read_to_string(&file).unwrap())
        };
        files.filter(|file| file.extension().is_some_and(|end| end == "rs")).map(read).collect()
    }

    /// Tests may read their samples from files.
    fn outside_tests(&self) -> &str {
        let is_test = self.path.contains("/tests") || self.path.ends_with("_tests.rs");
        if is_test { "" } else { self.code.split("#[cfg(test)]\nmod tests {").next().unwrap() }
    }

    fn matches(&self, code: &str, pattern: &Regex) -> Vec<String> {
        pattern.find_iter(code).map(|found| format!("{}: {}", self.path, found.as_str())).collect()
    }

    fn imports_of(&self, above: &[String]) -> Vec<String> {
        let start = r"\b(crate|super)::(\{([^;]*[\s,{])?)?";
        let layers = above.join("|");
        // `super::report` in `cli` is a module of its own, unless the path climbs to the root.
        let depth = self.path.matches('/').count() + usize::from(!self.path.ends_with("/mod.rs"));
        let from_root = start.replace("super", &vec!["super"; depth].join("::"));
        self.matches(&self.code, &Regex::new(&format!(r"{from_root}({layers})\b")).unwrap())
    }

    fn effects(&self) -> Vec<String> {
        let effects = concat!(
            r"\bstd::(\{([^;]*[\s,{])?)?(fs|process|env|net|thread|io|os)\b|\b(Instant|SystemTime|RandomState)\b|::now\b",
            r"|\.(try_exists|exists|is_file|is_dir|metadata|canonicalize|read_dir|read_link)\(\)|\bpath::absolute\b",
            r"|\butil::(\{([^;]*[\s,{])?)?(input|interrupt|unique)\b",
            r"|\b(duct|rustix|tempfile|walkdir|reqwest|rusqlite|tokio|bollard)::",
        );
        self.matches(self.outside_tests(), &Regex::new(effects).unwrap())
    }
}

#[test]
fn the_folder_listing_is_the_documents_table() {
    let entries = std::fs::read_dir(format!("{REPOSITORY}/harness/src")).unwrap();
    let mut listed: Vec<String> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    let mut documented = [layers(), BESIDE_THE_LAYERS.map(String::from).to_vec()].concat();
    listed.sort();
    documented.sort();
    assert_eq!(listed, documented);
    assert!(listed.len() <= 12);
}

#[test]
fn no_import_goes_upward() {
    let layers = layers();
    let upward = |at: usize| -> Vec<String> {
        Source::of_layer(&layers[at]).iter().flat_map(|source| source.imports_of(&layers[..at])).collect()
    };
    assert_eq!((1..layers.len()).flat_map(upward).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_domain_uses_no_file_clock_or_process() {
    assert_eq!(Source::of_layer("domain").iter().flat_map(Source::effects).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_checks_see_each_way_of_breaking_them() {
    let above = ["cli".to_owned(), "store".to_owned()];
    let source = |code| Source::new("domain/plan.rs", code);
    for code in [
        "use crate::cli::output;",
        "use crate::{\n    util::text,\n    store::Store};",
        "super::super::cli::run()",
    ] {
        assert_eq!(source(code).imports_of(&above).len(), 1, "{code}");
    }
    for code in ["use crate::util::store;", "use super::store;", "// crate::cli"] {
        assert_eq!(source(code).imports_of(&above), [""; 0], "{code}");
    }
    for code in [
        "std::fs::read(x)",
        "use std::{fmt, process};",
        "Timestamp::now()",
        "x.exists()",
        "crate::util::input::read",
    ] {
        assert_eq!(source(code).effects().len(), 1, "{code}");
    }
}

//! What goes into a probe's working folder besides single files, and what comes out of it.
//!
//! These types are part of a stored spec: add fields with defaults, and rename none.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const DEFAULT_ARTIFACT_BYTES: u64 = 256 << 20;
pub const MAX_ARTIFACT_BYTES: u64 = 4 << 30;
pub const MAX_ARTIFACTS: usize = 1000;
const MAX_PATH_BYTES: usize = 1000;
/// Leaves room for an extension under the usual limit of 255.
const MAX_NAME_BYTES: usize = 240;
/// No browser runs these, whoever wrote them.
const INERT_EXTENSIONS: [&str; 25] = [
    "bin",
    "csv",
    "gif",
    "gz",
    "jpeg",
    "jpg",
    "json",
    "jsonl",
    "log",
    "mp4",
    "npy",
    "npz",
    "png",
    "prof",
    "pt",
    "safetensors",
    "tar",
    "tgz",
    "tsv",
    "txt",
    "wav",
    "webm",
    "webp",
    "zip",
    "zst",
];
const MARKUP_EXTENSIONS: [&str; 9] = ["css", "htm", "html", "js", "md", "py", "svg", "xhtml", "xml"];

/// Files as they were when the matrix was read. The cache keeps them as one archive.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// Of the archive, which holds no time and no owner.
    pub digest: String,
    /// How to make it again.
    pub parts: Vec<Part>,
    /// Names that were left out, since a probe gets them in another way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub without: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    /// A file or a folder.
    pub from: PathBuf,
    /// Takes only what this matches in the folder.
    pub glob: Option<String>,
    /// Where `from` lands. It is empty for the top.
    pub to: String,
}

/// A file or folder that a probe reads where it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mount {
    pub from: PathBuf,
    pub to: String,
    /// Changes with the names, sizes and times of its files.
    pub stamp: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Artifacts {
    pub patterns: Vec<String>,
    /// For all of one attempt's files together.
    pub max_bytes: u64,
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// The folders before the first wildcard, and the rest.
pub fn split_glob(written: &str) -> (&str, &str) {
    let wildcard = written.find(['*', '?', '[']).unwrap_or(written.len());
    written.split_at(written[..wildcard].rfind('/').map_or(0, |slash| slash + 1))
}

/// Where a path lands in a working folder. `../tests` and `/data/tests` both land as `tests`.
pub fn landing_place(written: &str) -> String {
    let mut names = Vec::new();
    for part in Path::new(written).components() {
        match part {
            Component::Normal(name) => names.push(name.to_string_lossy()),
            Component::ParentDir => _ = names.pop(),
            _ => {}
        }
    }
    let skipped = if written.starts_with('/') { names.len().saturating_sub(1) } else { 0 };
    names[skipped..].join("/")
}

/// Whether a name stays under the folder that it is joined to, links aside.
pub fn stays_inside(name: &str) -> bool {
    !name.contains('\0') && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// The folder of an attempt's artifacts.
pub fn artifacts_beside(log: &str) -> String {
    format!("{}.artifacts", log.trim_end_matches(".log"))
}

/// An artifact's name within its folder.
pub fn artifact_name(path: &str) -> Option<&str> {
    Some(path.split_once(".artifacts/")?.1)
}

/// A name that stays in its folder, is the same in a URL, and that no browser or web server takes for
/// a page, a script or a setting. A name that is safe already stays as it is.
pub fn safe_artifact_name(name: &str) -> String {
    let plain = |part: &str| {
        let keep = |(at, c): (usize, char)| match c {
            '.' if at == 0 => '_',
            c if c.is_ascii_alphanumeric() || "-_.".contains(c) => c,
            _ => '_',
        };
        part.chars().take(MAX_NAME_BYTES).enumerate().map(keep).collect::<String>()
    };
    let parts: Vec<String> = name.split('/').filter(|part| !part.is_empty()).map(plain).collect();
    let mut safe = parts.join("/");
    let file = parts.last().map_or("", String::as_str);
    if safe.len() > MAX_PATH_BYTES {
        safe = file.to_owned();
    }
    let extension = file.rsplit_once('.').map_or(String::new(), |(_, end)| end.to_ascii_lowercase());
    match &*extension {
        inert if INERT_EXTENSIONS.contains(&inert) => safe,
        markup if MARKUP_EXTENSIONS.contains(&markup) => safe_artifact_name(&with_room(&safe, ".txt")),
        _ => safe_artifact_name(&with_room(&safe, ".bin")),
    }
}

/// Adds an extension to a name of ASCII, and shortens the name if it must.
fn with_room(name: &str, extension: &str) -> String {
    let start = name.rfind('/').map_or(0, |slash| slash + 1);
    format!("{}{extension}", &name[..name.len().min(start + MAX_NAME_BYTES - extension.len())])
}

/// By the names that Linux and ROCm give them.
pub fn is_core_dump(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or_default();
    matches!(file.split('.').next(), Some("core" | "gpucore")) && file.ends_with(".bin")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_path_lands_under_the_name_that_was_written() {
        for (written, lands) in [
            ("tests/", "tests"),
            ("./a/b", "a/b"),
            ("../../tests/unit", "tests/unit"),
            ("a/../b", "b"),
            ("/data/set/", "set"),
            (".", ""),
        ] {
            assert_eq!(landing_place(written), lands);
        }
        assert_eq!(split_glob("../a/b*/c.py"), ("../a/", "b*/c.py"));
        assert_eq!(split_glob("*.py"), ("", "*.py"));
    }

    #[test]
    fn an_artifact_is_renamed_only_where_it_could_run_or_escape() {
        for (name, safe) in [
            ("out/frame 1.PNG", "out/frame_1.PNG"),
            ("page.html", "page.html.txt"),
            ("../../.htaccess", "_./_./_htaccess.bin"),
            ("/core.12", "core.12.bin"),
            ("", "_bin.bin"),
        ] {
            assert_eq!(safe_artifact_name(name), safe);
        }
        assert!(is_core_dump("a/core.12.bin") && !is_core_dump("core.png"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_name_becomes_a_safe_one_that_then_stays(name in r"([./\\%?#\x00é ]|\.\./|\.svg|\.png|a{1,300}){0,12}") {
            let safe = safe_artifact_name(&name);
            prop_assert!(stays_inside(&safe) && safe.split('/').all(|part| part.len() <= MAX_NAME_BYTES));
            prop_assert!(INERT_EXTENSIONS.iter().any(|end| safe.rsplit('.').next() == Some(end)));
            prop_assert_eq!(safe_artifact_name(&safe), safe);
            let place = landing_place(&name.replace('\0', ""));
            prop_assert!(place.is_empty() || stays_inside(&place));
        }
    }
}

//! Reads an index's page: HTML or JSON, as in PEP 503 and PEP 691. Pure.

use std::sync::LazyLock;

use pep440_rs::Version;
use regex::Regex;
use serde::Deserialize;
use url::Url;

use crate::spec::normalise_package;

#[derive(Clone, Debug, PartialEq)]
pub struct ListedFile {
    pub url: Url,
    pub yanked: bool,
}

#[derive(Deserialize)]
struct JsonPage {
    files: Vec<JsonFile>,
}

#[derive(Deserialize)]
struct JsonFile {
    url: String,
    #[serde(default)]
    yanked: serde_json::Value,
}

static ANCHOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)<a\s((?:[^>"']|"[^"]*"|'[^']*')*)>"#).expect("a fixed pattern is valid")
});
static HREF: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i)(?:^|\s)href\s*=\s*("[^"]*"|'[^']*'|\S+)"#).expect("a fixed pattern is valid")
});

pub fn files(page: &str, base: &Url) -> Vec<ListedFile> {
    let listed = |link: &str, yanked| Some(ListedFile { url: base.join(link).ok()?, yanked });
    if let Ok(json) = serde_json::from_str::<JsonPage>(page) {
        let is_yanked = |file: &JsonFile| file.yanked.is_string() || file.yanked == true;
        return json.files.iter().filter_map(|file| listed(&file.url, is_yanked(file))).collect();
    }
    let anchor = |found: regex::Captures| {
        let link = HREF.captures(&found[1])?[1]
            .trim_matches(['"', '\''])
            .replace("&#43;", "+")
            .replace("&amp;", "&");
        listed(&link, found[1].contains("data-yanked"))
    };
    ANCHOR.captures_iter(page).filter_map(anchor).collect()
}

/// The last part of a URL or path, decoded.
pub fn file_name(location: &str) -> String {
    let path = if location.contains("://") {
        location.split(['#', '?']).next().unwrap_or_default()
    } else {
        location
    };
    percent_encoding::percent_decode_str(path.rsplit('/').next().unwrap_or_default())
        .decode_utf8_lossy()
        .into_owned()
}

/// The version in the name of a wheel or source archive, if it is one of `package`.
pub fn file_version(package: &str, file_name: &str) -> Option<Version> {
    let (name, version) = match file_name.strip_suffix(".whl") {
        Some(stem) => stem.split_once('-').and_then(|(name, rest)| Some((name, rest.split_once('-')?.0)))?,
        None => [".tar.gz", ".zip"].iter().find_map(|end| file_name.strip_suffix(end))?.rsplit_once('-')?,
    };
    (normalise_package(name) == package).then(|| version.parse().ok()).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn versions(package: &str, page: &str) -> Vec<String> {
        let files = files(page, &Url::parse("https://example.org/simple/x/").unwrap());
        let kept = files.iter().filter(|file| !file.yanked);
        kept.filter_map(|file| Some(file_version(package, &file_name(file.url.as_str()))?.to_string()))
            .collect()
    }

    #[test]
    fn html_pages_give_versions_without_the_yanked_or_other_packages() {
        let page = r#"<A data-requires-python=">=3.9" HREF='../torch-2.9.1%2Brocm6.4-cp312-cp312-linux_x86_64.whl#sha256=1'>a</A>
            <a href="torch-2.8.0-py3-none-any.whl" data-yanked="">b</a> <a href=torch-1.0.tar.gz>c</a>
            <a href="torchvision-0.24.0-py3-none-any.whl">d</a>"#;
        assert_eq!(versions("torch", page), ["2.9.1+rocm6.4", "1.0"]);
    }

    #[test]
    fn json_pages_give_the_same() {
        let page = r#"{"files": [{"url": "Genesis_World-1.2.2-py3-none-any.whl", "yanked": false},
            {"url": "genesis_world-1.2.3-py3-none-any.whl", "yanked": "broken"}]}"#;
        assert_eq!(versions("genesis-world", page), ["1.2.2"]);
    }
}

//! Reads an index's page: HTML or JSON, as in PEP 503 and PEP 691. Pure.

use html5gum::{DefaultEmitter, Token, Tokenizer};
use pep440_rs::{Version, VersionSpecifiers};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::domain::wheel::file_name;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListedFile {
    /// As the page wrote it, less the fragment. A page has thousands, and few are ever followed.
    pub link: String,
    pub name: String,
    pub sha256: Option<String>,
    pub requires_python: Option<String>,
    pub yanked: bool,
    /// Whether the index serves the wheel's metadata beside it, as in PEP 658.
    pub has_metadata: bool,
}

impl ListedFile {
    pub fn at(link: &str) -> ListedFile {
        let (link, fragment) = link.trim().split_once('#').unwrap_or((link.trim(), ""));
        ListedFile {
            link: link.to_owned(),
            name: file_name(link.split('?').next().unwrap_or_default()),
            sha256: fragment.split('&').find_map(|part| checked_sha256(part.strip_prefix("sha256=")?)),
            ..Default::default()
        }
    }

    /// False only where the file is known not to install on Linux with this Python, such as `3.12`.
    pub fn may_suit(&self, python: &str) -> bool {
        let mut numbers = python.split('.').map(|part| part.parse::<u64>().ok());
        let (Some(Some(3)), Some(Some(minor))) = (numbers.next(), numbers.next()) else { return true };
        let patches = numbers.next().flatten().map_or(0..=40, |patch| patch..=patch);
        // uv, which installs it, ignores an upper bound.
        let is_too_old = |bounds: VersionSpecifiers| {
            let lower = || bounds.iter().filter(|bound| bound.operator().to_string().starts_with(['>', '~']));
            let meets = |version: Version| {
                lower().all(|bound| bound.contains(&version) || *bound.version() < version)
            };
            !patches.into_iter().any(|patch| meets(Version::new([3, minor, patch])))
        };
        if self.requires_python.as_ref().and_then(|bounds| bounds.parse().ok()).is_some_and(is_too_old) {
            return false;
        }
        let Some(stem) = self.name.strip_suffix(".whl") else { return true };
        let [platform, abi, pythons, ..] = stem.rsplit('-').collect::<Vec<_>>()[..] else { return true };
        let fits = |tag: &str| match tag.strip_prefix("cp3").and_then(|built| built.parse::<u64>().ok()) {
            Some(built) => built == minor || (abi.contains("abi3") && built < minor),
            None => tag.starts_with("py3"),
        };
        (platform == "any" || platform.contains("linux")) && pythons.split('.').any(fits)
    }
}

fn checked_sha256(text: &str) -> Option<String> {
    (text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| text.to_ascii_lowercase())
}

#[derive(Deserialize)]
struct JsonPage {
    files: Vec<JsonFile>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct JsonFile {
    url: String,
    filename: Option<String>,
    hashes: Option<JsonHashes>,
    requires_python: Option<String>,
    yanked: Value,
    core_metadata: Value,
    dist_info_metadata: Value,
}

#[derive(Deserialize)]
struct JsonHashes {
    sha256: Option<String>,
}

/// A page's files, and the URL to which their links are relative.
pub fn files(page: &[u8], address: &Url) -> (Vec<ListedFile>, Url) {
    let page = page.strip_prefix("\u{feff}".as_bytes()).unwrap_or(page);
    match serde_json::from_slice::<JsonPage>(page) {
        Ok(json) => (json.files.into_iter().map(of_json).collect(), address.clone()),
        Err(_) => of_html(page, address),
    }
}

fn of_json(file: JsonFile) -> ListedFile {
    let is_set = |value: &Value| !value.is_null() && *value != false;
    let linked = ListedFile::at(&file.url);
    ListedFile {
        name: file.filename.unwrap_or(linked.name),
        sha256: file.hashes.and_then(|hashes| checked_sha256(&hashes.sha256?)).or(linked.sha256),
        requires_python: file.requires_python,
        yanked: is_set(&file.yanked),
        has_metadata: is_set(&file.core_metadata) || is_set(&file.dist_info_metadata),
        link: linked.link,
    }
}

fn of_html(page: &[u8], address: &Url) -> (Vec<ListedFile>, Url) {
    let (mut files, mut base) = (Vec::new(), None);
    let mut emitter = DefaultEmitter::default();
    // So that what a script holds is not read as tags.
    emitter.naively_switch_states(true);
    for token in Tokenizer::new_with_emitter(page, emitter).flatten() {
        let Token::StartTag(tag) = token else { continue };
        let attribute = |name: &str| {
            tag.attributes.get(name.as_bytes()).map(|text| String::from_utf8_lossy(&text.value).into_owned())
        };
        match (&tag.name[..], attribute("href")) {
            (b"base", Some(link)) if base.is_none() => base = address.join(&link).ok(),
            (b"a", Some(link)) => files.push(ListedFile {
                requires_python: attribute("data-requires-python"),
                yanked: attribute("data-yanked").is_some(),
                has_metadata: attribute("data-core-metadata")
                    .or_else(|| attribute("data-dist-info-metadata"))
                    .is_some_and(|value| value != "false"),
                ..ListedFile::at(&link)
            }),
            _ => {}
        }
    }
    (files, base.unwrap_or_else(|| address.clone()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::domain::wheel::file_version;

    fn read(page: &str) -> (Vec<ListedFile>, Url) {
        files(page.as_bytes(), &Url::parse("https://example.org/simple/x/").unwrap())
    }

    fn versions(package: &str, page: &str) -> Vec<String> {
        let kept = read(page).0.into_iter().filter(|file| !file.yanked);
        kept.filter_map(|file| Some(file_version(package, &file.name)?.to_string())).collect()
    }

    #[test]
    fn html_pages_give_versions_without_the_yanked_or_other_packages() {
        let page = r#"<A data-requires-python=">=3.9" HREF='../torch-2.9.1%2Brocm6.4-cp312-cp312-linux_x86_64.whl#sha256=1'>a</A>
            <a href="torch-2.8.0-py3-none-any.whl" data-yanked="">b</a> <a href=torch-1.0.tar.gz>c</a>
            <a href="torchvision-0.24.0-py3-none-any.whl">d</a>"#;
        assert_eq!(versions("torch", page), ["2.9.1+rocm6.4", "1.0"]);
    }

    #[test]
    fn html_is_read_as_a_browser_reads_it() {
        let page = r#"<base href="/files/"><base href="/no/"><!-- <a href="a-7.tar.gz"> -->
            <script>'<a href="a-8.tar.gz">'</script>
            <a title="data-yanked" href="a-1&#x2B;x.tar.gz?k=1&amp;l=a/b" data-requires-python="&gt;=3.9">
            <a href="a-2&plus;y-py3-none-any.whl" data-core-metadata="sha256=1">"#;
        assert_eq!(versions("a", page), ["1+x", "2+y"]);
        let (files, base) = read(page);
        assert_eq!(
            base.join(&files[0].link).unwrap().as_str(),
            "https://example.org/files/a-1+x.tar.gz?k=1&l=a/b"
        );
        assert_eq!(files[0].requires_python.as_deref(), Some(">=3.9"));
        assert_eq!((files[0].has_metadata, files[1].has_metadata), (false, true));
    }

    #[test]
    fn json_pages_give_the_same() {
        let page = r#"{"files": [{"url": "Genesis_World-1.2.2-py3-none-any.whl", "yanked": false},
            {"url": "genesis_world-1.2.3-py3-none-any.whl", "yanked": "broken"}]}"#;
        assert_eq!(versions("genesis-world", page), ["1.2.2"]);
        assert_eq!(versions("genesis-world", &format!("\u{feff}{page}")), ["1.2.2"]);
    }

    #[test]
    fn a_file_suits_a_python_by_its_tags_and_its_lower_bound() {
        for (tags, bounds, suits) in [
            ("cp312-cp312-manylinux_2_28_x86_64", "", true),
            ("cp311-cp311-linux_x86_64", "", false),
            ("cp39-abi3-linux_x86_64", "", true),
            ("cp313-abi3-linux_x86_64", "", false),
            ("cp312-cp312-win_amd64", "", false),
            ("py2.py3-none-any", ">=3.12.4", true),
            ("py3-none-any", ">=3.13", false),
            ("py3-none-any", ">=3.8,<3.12", true),
            ("py3-none-any", "nonsense", true),
        ] {
            let file = ListedFile::at(&format!("a-1-{tags}.whl"));
            let file = ListedFile { requires_python: Some(bounds.into()), ..file };
            assert_eq!(file.may_suit("3.12"), suits, "{tags} {bounds}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_page_gives_a_panic_or_a_malformed_hash(
            page in r#"(<a |<base |href=|data-requires-python=|["'>&#/?%-]|sha256=|a-1|\.whl|\{"files":\[|\PC){0,40}"#
        ) {
            for file in read(&page).0 {
                let _ = (file_version("a", &file.name), file.may_suit("3.12"));
                prop_assert!(!file.link.contains('#') && file.sha256.is_none_or(|hash| hash.len() == 64));
            }
        }
    }
}

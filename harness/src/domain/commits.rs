//! Where a package's commits are, and how to point a reader at one.

use std::collections::BTreeMap;

use super::build::{Build, LABEL_DIGITS};
use super::template;

pub const DEFAULT_TAG: &str = "v{{ version }}";

/// One entry of `[sources]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repository {
    pub url: String,
    /// Null for `DEFAULT_TAG`.
    pub tag: Option<String>,
    pub subdirectory: Option<String>,
    /// Each folder of the repository, with its place in the wheel.
    pub overlay: BTreeMap<String, String>,
    /// Null builds only where there is no overlay.
    pub may_build: Option<bool>,
    pub build: Build,
}

impl Repository {
    /// The tags that a release may have, the likeliest first. A wheel's `+local` part is seldom in its tag.
    pub fn tags_of(&self, version: &str) -> Vec<String> {
        let versions = [version, version.split('+').next().unwrap_or(version)];
        let patterns = self.tag.as_deref().map_or(vec![DEFAULT_TAG, "{{ version }}"], |tag| vec![tag]);
        let tag = |pattern: &str, version: &str| template::fill(pattern, |_| Some(version.to_owned()));
        let mut tags: Vec<String> =
            patterns.iter().flat_map(|pattern| versions.map(|one| tag(pattern, one))).collect();
        tags.dedup();
        tags
    }

    pub fn builds(&self) -> bool {
        self.may_build.unwrap_or(self.overlay.is_empty())
    }
}

pub fn label(commit: &str) -> String {
    commit.chars().take(LABEL_DIGITS).collect()
}

/// A repository's page, with no login. Null for one on this machine.
pub fn web_page(repository: &str) -> Option<String> {
    let in_full = match repository.split_once(':') {
        Some((host, path)) if host.contains('@') => format!("ssh://{host}/{path}"),
        _ => repository.to_owned(),
    };
    let url = url::Url::parse(&in_full).ok()?;
    let (scheme, port) = match url.scheme() {
        scheme @ ("http" | "https") => (scheme, url.port().map(|port| format!(":{port}"))),
        "ssh" | "git" => ("https", None),
        _ => return None,
    };
    let path = url.path().trim_end_matches('/').trim_end_matches(".git");
    Some(format!("{scheme}://{}{}{path}", url.host_str()?, port.unwrap_or_default()))
}

/// GitHub, GitLab and Gitea all answer at this address.
pub fn link(page: &str, commit: &str) -> String {
    format!("{page}/commit/{commit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_has_no_login_and_a_folder_has_no_page() {
        for url in
            ["https://u:token@github.com/a/b.git/", "git@github.com:a/b.git", "ssh://git@github.com:22/a/b"]
        {
            assert_eq!(web_page(url).as_deref(), Some("https://github.com/a/b"), "{url}");
        }
        assert_eq!(["file:///a/b", "/a/b", "javascript:alert(1)"].map(web_page), [None, None, None]);
    }

    #[test]
    fn only_the_default_tag_has_another_spelling() {
        assert_eq!(Repository::default().tags_of("1.0+rocm"), ["v1.0+rocm", "v1.0", "1.0+rocm", "1.0"]);
        let own = Repository { tag: Some("lib-{{ version }}".to_owned()), ..Default::default() };
        assert_eq!(own.tags_of("1.0"), ["lib-1.0"]);
    }
}

//! How a folder or a commit becomes a wheel.
//!
//! These types are part of stored specs and of locks: add fields with defaults, and rename none.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::domain::workspace::{Part, Snapshot};

/// How many digits of a commit's id name it in a label.
pub const LABEL_DIGITS: usize = 12;

/// A project's folder, as it was when the matrix was read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Folder {
    pub path: PathBuf,
    #[serde(flatten)]
    pub state: FolderState,
    /// Where the Python project is in it.
    pub subdirectory: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FolderState {
    /// The digest of its snapshot.
    pub content: String,
    /// What `git describe` says, for a project whose build asks git for its version.
    pub described: Option<String>,
}

impl Folder {
    pub fn parts(path: PathBuf) -> Vec<Part> {
        vec![Part { from: path, ..Default::default() }]
    }

    pub fn snapshot(&self) -> Snapshot {
        let (digest, parts) = (self.state.content.clone(), Folder::parts(self.path.clone()));
        Snapshot { digest, parts, ..Default::default() }
    }
}

/// A commit is had in the first of these ways that works: `wheels`, `overlay`, then a build.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Only the build has these; the cell does not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub apt: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wheels: Option<CiWheels>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlay: Option<Overlay>,
    /// A commit that has no wheel from CI is uninstallable, and is not built.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_from_ci: bool,
}

/// Where a project's CI keeps the wheels of each commit. The texts may hold [`CiWheels::PLACEHOLDERS`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CiWheels {
    /// Of a wheel, a zip of wheels, or a page that lists wheels.
    Url(String),
    /// The artifacts of GitHub Actions whose names match a glob.
    Github { repository: String, artifact: String },
}

impl CiWheels {
    pub const PLACEHOLDERS: [&str; 3] = ["commit", "short_commit", "python_tag"];

    /// `python` is a full version, such as `3.12.3`.
    pub fn fill(text: &str, commit: &str, python: &str) -> String {
        crate::domain::template::fill(text, |name| match name {
            "commit" => Some(commit.to_owned()),
            "short_commit" => Some(commit.chars().take(7).collect()),
            "python_tag" => Some(format!("cp{}", python.split('.').take(2).collect::<String>())),
            _ => None,
        })
    }
}

/// A release's wheel, with a commit's files in the place of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overlay {
    pub version: String,
    /// The release's own commit. What it has and the other commit lacks is removed from the wheel.
    pub commit: String,
    /// Each folder of the repository, with its place in the wheel.
    pub folders: BTreeMap<String, String>,
}

/// Of an installed package whose wheel the harness made or fetched itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Built {
    pub method: Method,
    /// Names the wheel in the cache.
    pub key: String,
    /// Null for a commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<FolderState>,
    /// With its credentials masked.
    pub settings: Build,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    #[default]
    Build,
    Overlay,
    Ci,
}

impl Built {
    /// Equal for the same source and settings, in whichever image they were built.
    pub fn identity(&self) -> String {
        crate::util::digest::digest(&(self.method, &self.folder, &self.settings), 16)
    }

    pub fn in_words(&self) -> String {
        match (self.method, &self.settings.overlay) {
            (Method::Overlay, Some(overlay)) => format!("laid over the wheel of {}", overlay.version),
            (Method::Ci, _) => "built by its CI".to_owned(),
            _ if self.folder.is_some() => "built from the folder as it was on disk".to_owned(),
            _ => "built from the commit".to_owned(),
        }
    }
}

/// Whether a text is the start of a commit's id, and so can never come to mean another commit.
pub fn is_commit_id(text: &str) -> bool {
    (7..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

//! The messages of `containers/worker/builder.py`, which installs packages for one image.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Request, gateway};
use crate::domain::model::Glue;
use crate::execution::index::Download;

/// The first line, which `bootstrap.py` reads. [`Greeting`] answers it, under the id 0.
#[derive(Serialize)]
pub struct Start<'a> {
    pub tools: String,
    pub files: &'a BTreeMap<&'a str, &'a str>,
    pub cache: &'a str,
    pub env: BTreeMap<&'a String, &'a String>,
    pub certificates: &'a str,
    pub netrc: Option<&'a str>,
    pub images: Vec<&'a str>,
}

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub python: Python,
    pub has_git: bool,
    pub certificates: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ToBuilder<'a, O> {
    Call { request_id: u64, operation: &'static str, arguments: &'a O },
    Reply { number: u64, reply: gateway::Reply },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum FromBuilder {
    /// Whoever made the request decodes `answer`, since only they know its type.
    Answer {
        request_id: u64,
        answer: Value,
    },
    Error {
        request_id: u64,
        message: String,
    },
    Progress {
        request_id: u64,
        text: String,
    },
    Question {
        request_id: u64,
        number: u64,
        question: gateway::Question,
    },
}

pub trait Operation: Request {
    const NAME: &'static str;
}

macro_rules! operations {
    ($($request:ident = $name:literal -> $answer:ty;)*) => {
        $(
            impl Request for $request<'_> {
                type Answer = $answer;
            }

            impl Operation for $request<'_> {
                const NAME: &'static str = $name;
            }
        )*
        #[cfg(test)]
        pub const OPERATIONS: &[&str] = &[$($name),*];
    };
}

operations! {
    DescribePython = "python" -> Python;
    RunUv = "uv" -> UvRun;
    Resolve = "resolve" -> UvRun;
    DownloadFile = "download" -> Downloaded;
    FindMissing = "missing" -> Vec<String>;
    Put = "put" -> ();
    LinkTree = "link_tree" -> ();
    FindSealed = "ready" -> Option<Sealed>;
    Install = "install" -> Installed;
    Detach = "detach" -> ();
    FindPresent = "present" -> BTreeSet<String>;
    FindAptVersions = "apt_versions" -> BTreeMap<String, String>;
    BuildWheel = "build_wheel" -> UvRun;
    UseImage = "use_image" -> ();
    Seal = "seal" -> Sealed;
    Abandon = "abandon" -> ();
}

/// Text by name, for the folder in which uv runs.
pub type Files<'a> = BTreeMap<&'a str, String>;

#[derive(Serialize)]
pub struct DescribePython<'a> {
    pub executable: &'a str,
}

#[derive(Serialize)]
pub struct RunUv<'a> {
    pub argv: Vec<&'a str>,
    pub files: &'a Files<'a>,
    pub seconds: f64,
}

/// The builder asks the gateway's questions before it answers this.
#[derive(Serialize)]
pub struct Resolve<'a> {
    pub argv: Vec<&'a str>,
    pub files: &'a Files<'a>,
    pub seconds: f64,
    pub offline: bool,
}

#[derive(Serialize)]
pub struct DownloadFile<'a> {
    pub uv: &'a str,
    pub python: &'a str,
    pub name: &'a str,
    pub url: &'a str,
    pub files: &'a Files<'a>,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct FindMissing<'a> {
    pub paths: Vec<&'a str>,
}

/// The file's bytes follow the line.
#[derive(Serialize)]
pub struct Put<'a> {
    pub path: &'a str,
    pub size: u64,
}

#[derive(Serialize)]
pub struct LinkTree<'a> {
    pub path: &'a str,
    pub folders: &'a [String],
    /// Each name in the tree, with the file that was put.
    pub files: &'a BTreeMap<String, String>,
}

/// If there is none, the caller holds the environment's lock until it sends `Seal` or `Abandon`.
#[derive(Serialize)]
pub struct FindSealed<'a> {
    pub key: &'a str,
}

#[derive(Serialize)]
pub struct Install<'a> {
    pub key: &'a str,
    pub uv: &'a str,
    pub python: &'a str,
    pub files: &'a Files<'a>,
    pub wheels: &'a [String],
    pub inherited: &'a [String],
    pub seconds: f64,
}

/// Lets a set-up step edit the environment without reaching the cache.
#[derive(Serialize)]
pub struct Detach<'a> {
    pub key: &'a str,
}

#[derive(Serialize)]
pub struct FindPresent<'a> {
    pub wanted: BTreeSet<&'a String>,
    /// What each placeholder stands for.
    pub folders: BTreeMap<&'a str, Vec<&'a str>>,
    pub env: &'a BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct FindAptVersions<'a> {
    pub names: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct BuildWheel<'a> {
    /// The folder that gets the wheel. If it is there already, nothing is built.
    pub out: &'a str,
    /// The folder to build in. Builds that share one take turns.
    pub workshop: &'a str,
    /// Unpacked one over the other.
    pub archives: &'a [String],
    pub subdirectory: &'a str,
    pub requires: &'a [String],
    pub backend: &'a str,
    pub backend_path: &'a [String],
    pub env: &'a BTreeMap<String, String>,
    pub uv: &'a str,
    pub python: &'a str,
    pub files: &'a Files<'a>,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct UseImage<'a> {
    pub name: &'a str,
}

#[derive(Serialize)]
pub struct Seal<'a> {
    pub key: &'a str,
    pub uv: &'a str,
    /// Make the files that it shares with the cache read-only.
    pub protect: bool,
    pub rocm_setup: &'a [Glue],
}

#[derive(Serialize)]
pub struct Abandon<'a> {
    pub key: &'a str,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Python {
    pub executable: String,
    pub prefix: String,
    pub version: String,
    /// Tells two builds of one version apart.
    pub build: String,
    /// When the system's packages last changed; for a host, that stands in for an image's id.
    pub system_changed: Vec<String>,
    pub site_dirs: Vec<String>,
    pub packages: BTreeMap<String, String>,
    pub editable: Vec<String>,
}

/// How a run of uv ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct UvRun {
    /// Null when its time ran out.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Serialize, Deserialize)]
pub struct Downloaded {
    pub ended: UvRun,
    pub download: Option<Download>,
}

#[derive(Serialize, Deserialize)]
pub struct Installed {
    pub ended: UvRun,
    /// Null if uv failed.
    pub site_packages: Option<String>,
}

/// What the builder found in a finished environment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sealed {
    pub site_packages: String,
    pub versions: BTreeMap<String, String>,
    pub requires: BTreeMap<String, Vec<String>>,
    pub off_pin: Vec<String>,
    pub editable: Vec<String>,
    pub rocm_setup: Vec<Glue>,
}

//! Reads a pasted bug report into facts, and writes a matrix from them.
//!
//! Each format's reader makes claims; `facts` believes the most trusted. The report is a
//! stranger's text, so `matrix` lets through only what `known` vouches for.

/// A fixed pattern, compiled on first use.
macro_rules! regex {
    ($($part:expr),+ $(,)?) => {{
        static COMPILED: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| crate::util::text::ascii_regex(concat!($($part),+)));
        &*COMPILED
    }};
}

mod allowlist;
mod banners;
mod claims;
mod collect_env;
mod commands;
mod facts;
mod github;
mod julia;
mod listings;
mod matrix;
mod paste;
mod prose;
mod questions;
mod reported;
mod rocminfo;
mod scripts;
mod smi;
#[cfg(test)]
mod tests;
mod torch_builds;

use std::collections::BTreeMap;

use serde::Serialize;

use claims::Claims;
pub use facts::{Facts, Source};
pub use matrix::Draft;
use paste::Paste;

use crate::domain::diagnosis::{Rules, Tag};
use crate::domain::knowledge::targets::Targets;
use crate::domain::model::Verdict;
use crate::domain::names::{Kind, Signature};
use crate::util::error::BadInput;
pub use scripts::Script;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub facts: Facts,
    /// The failure that the report shows, if any.
    pub kind: Option<Kind>,
    pub error: Option<String>,
    pub signature: Option<Signature>,
    /// What else helps to read the report: `os`, `kernel`, `image`, `hip`, `julia`, `url`.
    pub context: BTreeMap<String, String>,
    /// The line behind each fact, by its path: `rocm`, `gfx.gfx1151`, `packages.torch`.
    pub sources: BTreeMap<String, Source>,
    /// Values that the reporter says do work, by the same paths.
    pub worked: BTreeMap<String, String>,
    /// Requirements that the report names and that nobody here vouches for.
    pub other_packages: Vec<String>,
    pub scripts: Vec<Script>,
    pub questions: Vec<String>,
    /// The built-in probe nearest to what the reporter ran.
    pub probe: &'static str,
    /// Whether the text speaks of any GPU, GPU backend or part of ROCm.
    #[serde(skip)]
    pub involves_gpu: bool,
    /// What the failure counts as. A pasted log seldom shows how the process ended, so its kind decides.
    #[serde(skip)]
    pub verdict: Verdict,
}

impl Report {
    pub fn read(text: &str, targets: &Targets, rules: &Rules) -> Result<Report, BadInput> {
        let issue = github::read(text)?;
        let mut paste = Paste::new(issue.as_ref().map_or(text, |issue| &issue.text));
        let scripts = scripts::take(&mut paste);
        let mut claims = Claims::new(targets);
        let readers = [
            rocminfo::read,
            smi::read,
            collect_env::read,
            banners::read,
            julia::read,
            listings::read,
            commands::read,
            prose::read,
        ];
        for read in readers {
            read(&paste, &mut claims);
        }
        let mut report = Report { scripts, ..facts::settle(claims, &paste) };
        if let Some(diagnosis) = rules.diagnose(&paste.log()) {
            let tagged = [(Tag::OnCpu, Verdict::Fallback), (Tag::Crashes, Verdict::Crash)];
            let tagged = tagged.into_iter().find(|(tag, _)| rules.has_tag(&diagnosis.kind, *tag));
            report.verdict = tagged.map_or(Verdict::Fail, |(_, verdict)| verdict);
            report.kind = Some(diagnosis.kind);
            report.error = Some(diagnosis.error);
            report.signature = Some(diagnosis.signature);
        }
        report.probe = nearest_probe(&report.facts, &paste);
        let gpu_word =
            regex!(r"(?i)gpu|rocm|gfx\d|\b(lib)?(amd|hip|hsa|roc)|radeon|instinct|cuda|vulkan|miopen");
        report.involves_gpu =
            !report.facts.gfx.is_empty() || report.probe == "hip" || gpu_word.is_match(text);
        report.context.extend(issue.as_ref().and_then(|issue| Some(("url".to_owned(), issue.url.clone()?))));
        report.questions.extend(questions::missing(&report, rules));
        report.questions.extend(issue.and_then(|issue| issue.doubt));
        Ok(report)
    }

    /// Whether anything at all was recognised.
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.kind.is_none() && self.scripts.is_empty()
    }
}

fn nearest_probe(facts: &Facts, paste: &Paste) -> &'static str {
    let shows = |sign: &regex::Regex| paste.lines.iter().any(|line| sign.is_match(&line.raw));
    let uses = |package: &str, sign| facts.packages.contains_key(package) || shows(sign);
    if uses("genesis-world", regex!(r"import genesis|gs\.init\(|\[Genesis\]|/genesis/")) {
        if shows(regex!(r"scene\.(build|step)\(")) { "genesis-scene" } else { "genesis" }
    } else if uses("quadrants", regex!(r"import quadrants|qd\.init\(|/quadrants/")) {
        "quadrants"
    } else if uses("torch", regex!(r"import torch|\btorch\.\w|/torch/")) {
        "torch"
    } else {
        "hip"
    }
}

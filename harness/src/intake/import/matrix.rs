//! Writes the commented matrix: the reporter's cell, and neighbours worth trying.
//!
//! Text from the report enters through `Writer::comment`, or through `quoted` once it has been
//! checked against a strict shape.

use std::collections::BTreeMap;

use super::facts::OVERRIDE;
use super::torch_builds::{self, Build, RECENT_INDEX, THEROCK};
use super::{Report, allowlist};
use crate::domain::knowledge::targets::{Targets, crosses_generations};
use crate::domain::names::Target;
use crate::util::text::one_line;

const RECENT_IMAGE: &str = "rocm/dev-ubuntu-24.04:7.2.4-complete";
/// Each variable that is varied doubles the cells.
const MAX_VARIED_VARIABLES: usize = 3;
const MAX_LISTED_PACKAGES: usize = 30;

pub struct Draft {
    pub toml: String,
    /// The value of each axis in the cell nearest to the reporter's.
    pub reported_cell: BTreeMap<String, String>,
}

struct Writer<'a> {
    report: &'a Report,
    targets: &'a Targets,
    draft: Draft,
    /// Cells that cannot exist, as pairs of keys and values.
    excluded: Vec<[(&'static str, String); 2]>,
    gfx: Vec<Target>,
}

impl Draft {
    /// `script_files` names the file of each of the report's scripts, if they are saved.
    pub fn new(report: &Report, targets: &Targets, script_files: &[String]) -> Draft {
        let draft = Draft { toml: String::new(), reported_cell: BTreeMap::new() };
        let mut writer = Writer { report, targets, draft, excluded: Vec::new(), gfx: Vec::new() };
        writer.heading();
        writer.machine();
        writer.packages();
        writer.variables();
        writer.probes(script_files);
        for rule in std::mem::take(&mut writer.excluded) {
            writer.line("\n[[exclude]]");
            rule.iter().for_each(|(key, value)| writer.line(&format!("{key} = {value}")));
        }
        writer.draft
    }
}

/// A TOML string on one line, in which no template is left.
fn quoted(text: &str) -> String {
    let mut text = one_line(text).replace('\\', "\\\\").replace('"', "\\\"");
    while let Some(at) = ["{{", "{%", "{#"].iter().find_map(|opening| text.find(opening)) {
        text.insert(at + 1, ' ');
    }
    format!("\"{text}\"")
}

fn list(values: &[String]) -> String {
    format!("[{}]", values.iter().map(|value| quoted(value)).collect::<Vec<_>>().join(", "))
}

impl Writer<'_> {
    fn line(&mut self, text: &str) {
        self.draft.toml.extend([text, "\n"]);
    }

    fn comment(&mut self, text: &str) {
        self.line(format!("# {}", one_line(text)).trim_end());
    }

    fn cite(&mut self, path: &str) {
        if let Some(source) = self.report.sources.get(path) {
            self.comment(&format!("line {}: {}", source.line, source.text));
        }
    }

    /// The first value is the reporter's.
    fn axis(&mut self, name: &str, values: impl IntoIterator<Item = String>) {
        let mut distinct: Vec<String> = Vec::new();
        for value in values {
            if !distinct.contains(&value) {
                distinct.push(value);
            }
        }
        self.line(&format!("{name} = {}", list(&distinct)));
        self.draft.reported_cell.insert(name.to_owned(), distinct.swap_remove(0));
    }

    fn heading(&mut self) {
        let report = self.report;
        self.comment("Written by `gfxmatrix import`. The first value of each axis is the reporter's, or the nearest to it;");
        self.comment(
            "the others are neighbours worth trying. Read what is commented out before you enable it.",
        );
        if let Some((kind, error)) = report.kind.as_ref().zip(report.error.as_ref()) {
            self.comment("");
            self.comment(&format!("Reported failure: {kind}"));
            self.comment(&format!("  {error}"));
        }
        let driver = report
            .facts
            .driver
            .iter()
            .map(|driver| ("driver (no container can vary it)", driver, "driver".to_owned()));
        let context =
            report.context.iter().map(|(name, value)| (name.as_str(), value, format!("context.{name}")));
        for (index, (name, value, path)) in driver.chain(context).enumerate() {
            if index == 0 {
                self.comment("");
            }
            let line = report.sources.get(&path).map(|source| format!(", from line {}", source.line));
            self.comment(&format!("Reported {name}: {value}{}", line.unwrap_or_default()));
        }
        if !report.questions.is_empty() {
            self.comment("");
            self.comment("Still to ask:");
            report.questions.iter().for_each(|question| self.comment(&format!("  - {question}")));
        }
        // The store keeps runs and the reported result by this name, so each report needs its own.
        let name = crate::util::digest::digest(&(&report.facts, &report.error, &report.context), 6);
        self.line(&format!("\nname = \"reported-{name}\"\ntimeout = \"10m\""));
    }

    fn machine(&mut self) {
        let report = self.report;
        self.line("\n[axes]");
        if report.involves_gpu {
            self.gpu_and_image();
        } else {
            self.comment("The report speaks of no GPU. To try yours, add \"host\" and an image with ROCm:");
            self.comment(&format!("image = [\"{RECENT_IMAGE}\"]"));
            self.gfx = vec![Target::Cpu];
            self.axis("gfx", self.gfx.clone().into_iter().map(String::from));
        }
        self.cite("python");
        match report.facts.python.as_deref().and_then(allowlist::major_minor) {
            Some((3, minor @ 8..30)) => self.axis("python", [format!("3.{minor}")]),
            Some(_) => self.comment("That Python is too old for the probes, so the image's is used."),
            None => {}
        }
    }

    fn gpu_and_image(&mut self) {
        let report = self.report;
        self.gfx = report.facts.gfx.iter().map(|name| name.as_str().into()).collect();
        self.gfx.sort_by_key(|name| self.targets.get(name).is_some_and(|target| target.integrated));
        self.gfx.clone().iter().for_each(|name| self.cite(&format!("gfx.{name}")));
        if self.gfx.is_empty() {
            self.comment("The report names no GPU; \"host\" is whichever this machine has.");
            self.gfx.push(Target::Installed);
        } else {
            self.comment("Without that GPU its cells are skipped: add \"host\" to try your own.");
        }
        if report.probe != "hip" {
            self.gfx.push(Target::Cpu);
        }
        self.axis("gfx", self.gfx.clone().into_iter().map(String::from));

        self.cite("rocm");
        let os = report.context.get("os").map_or("", String::as_str);
        let reported = report.facts.rocm.as_deref().and_then(|rocm| image(rocm, os));
        if reported.is_none() {
            self.comment("No image is known for the reporter's ROCm, so this is a recent one.");
        }
        let worked = report.worked.get("rocm").and_then(|rocm| image(rocm, os));
        if let Some(worked) = &worked {
            self.comment(&format!("The report says that the ROCm in {worked} works."));
        }
        self.axis("image", [reported.unwrap_or(RECENT_IMAGE.to_owned())].into_iter().chain(worked));
    }

    fn packages(&mut self) {
        let report = self.report;
        let mut versions = report.facts.packages.clone();
        let is_genesis = report.probe.starts_with("genesis");
        let subject = match report.probe {
            "quadrants" => Some("quadrants"),
            _ => is_genesis.then_some("genesis-world"),
        };
        if let Some(subject) = subject {
            versions.entry(subject.to_owned()).or_insert("latest".to_owned());
        }
        self.line("\n[axes.packages]");
        if versions.remove("torch").is_some() || is_genesis || report.probe == "torch" {
            self.torch();
        }
        for (name, version) in versions {
            let path = format!("packages.{name}");
            self.cite(&path);
            if !allowlist::is_installable(&name) || version.contains('+') {
                self.comment(&format!(
                    "{name} = [{}]  # needs an `index` that has this build",
                    quoted(&version)
                ));
                if subject == Some(&name) {
                    self.axis(&name, ["latest".to_owned()]);
                }
                continue;
            }
            let neighbour = match name.as_str() {
                name if subject == Some(name) => Some("latest"),
                "quadrants" if is_genesis => Some("pinned"),
                _ => None,
            };
            let worked = report.worked.get(&path).filter(|version| !version.contains('+')).cloned();
            self.axis(&name, [version].into_iter().chain(worked).chain(neighbour.map(str::to_owned)));
        }
        self.line("\n[install]");
        self.comment(
            "The links and paths that ROCm's wheels need. Set it to false to test the bare install.",
        );
        self.line("rocm-setup = true");
        if !report.other_packages.is_empty() {
            self.comment(
                "The report also names these. Installing a package runs its code, so check each name.",
            );
            self.comment("requirements = [");
            let (listed, rest) =
                report.other_packages.split_at(report.other_packages.len().min(MAX_LISTED_PACKAGES));
            listed.iter().for_each(|name| self.comment(&format!("  {},", quoted(name))));
            self.comment(&if rest.is_empty() {
                "]".to_owned()
            } else {
                format!("]  # --json lists {} more", rest.len())
            });
        }
    }

    fn torch(&mut self) {
        let report = self.report;
        self.cite("packages.torch");
        let mut builds = Vec::new();
        for version in
            [report.facts.packages.get("torch"), report.worked.get("packages.torch")].into_iter().flatten()
        {
            let build = torch_builds::reported(version, report.facts.rocm.as_deref());
            if !build.exact {
                self.comment(&format!(
                    "{version} does not name one published wheel, so its entry is a guess."
                ));
            }
            // A nightly's version is often cut short. Without its local part it matches some nightly.
            let public = build.version.split_once('+').filter(|_| !build.exact);
            let loose = public.map(|(public, _)| Build { version: public.to_owned(), ..build.clone() });
            for build in [build].into_iter().chain(loose) {
                if builds.iter().all(|known: &Build| known.version != build.version) {
                    builds.push(build);
                }
            }
        }
        self.line("torch = [");
        for build in &builds {
            let (version, pre) = (quoted(&build.version), if build.pre { ", pre = true" } else { "" });
            self.line(&format!("  {{ version = {version}, index = {}{pre} }},", quoted(&build.index)));
            // TheRock's wheels are for one family of targets each.
            let has_family = |name: &Target| {
                *name == Target::Installed
                    || self.targets.get(name).is_some_and(|target| target.family.is_some())
            };
            let without: Vec<String> =
                self.gfx.iter().filter(|name| !has_family(name)).map(Target::to_string).collect();
            if build.index.starts_with(THEROCK) && !without.is_empty() {
                self.excluded.push([("gfx", list(&without)), ("torch", version)]);
            }
        }
        self.line(&format!("  {{ version = \"latest\", index = \"{RECENT_INDEX}\" }},\n]"));
        let first = builds.first().map_or("latest", |build| &build.version);
        self.draft.reported_cell.insert("torch".to_owned(), first.to_owned());
    }

    fn variables(&mut self) {
        let report = self.report;
        let mut axes: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        self.line("\n[axes.env]");
        let cures =
            report.worked.iter().filter_map(|(path, value)| Some((path.strip_prefix("env.")?, value)));
        let set = report.facts.env.iter().map(|(name, value)| (name.as_str(), value));
        for ((name, value), is_cure) in set.map(|pair| (pair, false)).chain(cures.map(|pair| (pair, true))) {
            if let Some(danger) = self.danger_of(name, value) {
                self.cite(&format!("env.{name}"));
                self.comment(&format!("{name} = [{}, \"unset\"]  # {danger}", quoted(value)));
            } else if allowlist::is_harmless(name, value) {
                let start = if is_cure { vec!["unset".to_owned()] } else { Vec::new() };
                axes.entry(name).or_insert(start).push(value.clone());
            } else {
                self.cite(&format!("env.{name}"));
                self.comment(&format!("{name} = [{}, \"unset\"]  # not known to be harmless", quoted(value)));
            }
        }
        let usual = self.targets.get(&self.gfx[0]).and_then(|target| target.overrides.first());
        if let Some(usual) = usual.filter(|usual| self.danger_of(OVERRIDE, usual).is_none()) {
            axes.entry(OVERRIDE).or_insert(vec!["unset".to_owned()]).push(usual.clone());
        }
        let mut axes: Vec<_> = axes.into_iter().collect();
        axes.sort_by_key(|(name, _)| *name != OVERRIDE);
        for (index, (name, mut values)) in axes.into_iter().enumerate() {
            self.cite(&format!("env.{name}"));
            if report.worked.contains_key(&format!("env.{name}")) {
                self.comment("The report names a value that works.");
            }
            if name.ends_with("_VISIBLE_DEVICES") {
                self.comment("These numbers count the reporter's GPUs, not yours.");
            }
            if index < MAX_VARIED_VARIABLES {
                values.push("unset".to_owned());
            }
            self.axis(name, values.clone());
            if name == OVERRIDE {
                self.exclude_misfits(values);
            }
        }
    }

    /// Why the reporter's value must not be tried on the first GPU.
    fn danger_of(&self, name: &str, value: &str) -> Option<&'static str> {
        match &self.gfx[0] {
            _ if name != OVERRIDE => None,
            Target::Installed => Some("it can hang a GPU of another generation, and the report names no GPU"),
            target => {
                crosses_generations(target, value).then_some("for another generation, so it can hang the GPU")
            }
        }
    }

    /// An override means nothing to the CPU, and can hang a second GPU that is of another generation.
    fn exclude_misfits(&mut self, mut overrides: Vec<String>) {
        overrides.retain(|value| value != "unset");
        overrides.dedup();
        for target in &self.gfx {
            let mut misfits = overrides.clone();
            misfits.retain(|value| target.gfx().is_none() || crosses_generations(target, value));
            if !misfits.is_empty() {
                self.excluded.push([("gfx", quoted(target.as_str())), (OVERRIDE, list(&misfits))]);
            }
        }
    }

    fn probes(&mut self, script_files: &[String]) {
        let report = self.report;
        self.line(&format!("\n[probes.{0}]\nbuiltin = \"{0}\"", report.probe));
        self.draft.reported_cell.insert("probe".to_owned(), report.probe.to_owned());
        for (index, script) in report.scripts.iter().enumerate() {
            self.line("");
            let Some(file) = script_files.get(index) else {
                self.comment(&format!(
                    "Line {} starts a script; `--out DIR` saves it for you to read.",
                    script.line
                ));
                continue;
            };
            self.comment(&format!("A stranger's script, from line {}: read {file} first.", script.line));
            if script.extension == "py" {
                self.comment(&format!(
                    "[probes.reported{}]",
                    if index == 0 { String::new() } else { format!("-{}", index + 1) }
                ));
                self.comment(&format!("script = {}", quoted(file)));
            }
        }
    }
}

/// AMD's image for a ROCm release, where it publishes one.
fn image(rocm: &str, os: &str) -> Option<String> {
    let (major, minor) = allowlist::major_minor(rocm)?;
    let patch = rocm.split('.').nth(2).unwrap_or("0");
    let ubuntu = if (major, minor) < (6, 2) || os == "Ubuntu 22.04" { "22.04" } else { "24.04" };
    let tag = match (major, minor) {
        (5, 3..=7) | (6, 0..=4) | (7, 0..=2) if patch == "0" => format!("{major}.{minor}-complete"),
        (5, 3..=7) | (6, 0..=4) | (7, 0..=2) => format!("{rocm}-complete"),
        (7, 14..) | (10.., _) => format!("{major}.{minor}.{patch}-full"),
        _ => return None,
    };
    Some(format!("rocm/dev-ubuntu-{ubuntu}:{tag}"))
}

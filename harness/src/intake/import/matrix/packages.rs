//! `[axes.packages]` and `[install]`.

use std::collections::BTreeSet;

use super::{Dependencies, Writer, list, quoted};
use crate::domain::knowledge::indexes::Indexes;
use crate::domain::names::Target;
use crate::domain::requirement::requirement_name;
use crate::intake::import::allowlist;
use crate::intake::import::software::{self, Supply};
use crate::intake::import::torch_builds::{self, Build, RECENT_INDEX, THEROCK};

const MAX_LISTED_PACKAGES: usize = 30;
/// With `latest` beside each, more would make the matrix too large to run.
const MAX_VARIED_PACKAGES: usize = 4;
const CPU_INDEX: &str = "pytorch-cpu";

impl Writer<'_> {
    pub(super) fn packages(&mut self) {
        let report = self.report;
        self.line("\n[axes.packages]");
        let layer = match report.probe {
            "quadrants" => Some("quadrants"),
            probe => probe.starts_with("genesis").then_some("genesis-world"),
        };
        let subjects: Vec<&str> = report.software.as_deref().into_iter().chain(layer).collect();
        let mut wanted: BTreeSet<&str> =
            report.used.iter().map(String::as_str).chain(subjects.clone()).collect();
        match &report.capture {
            Some(capture) => {
                wanted.extend(["torch", "quadrants"].into_iter().filter(|name| capture.uses(name)))
            }
            None => wanted.extend(report.facts.packages.keys().map(String::as_str).filter(|name| {
                let is_part_of_jax = name.starts_with("jax") && subjects.contains(&"jax");
                is_part_of_jax || software::known(name).is_some_and(|known| known.supply == Supply::Always)
            })),
        }
        let needs_torch =
            wanted.iter().any(|name| software::known(name).is_some_and(|known| known.needs_torch));
        wanted.remove("torch");
        let torch = (needs_torch || report.probe == "torch").then(|| self.torch()).flatten();
        let mut varied = 0;
        for &name in &wanted {
            let may_be_to_blame = subjects.contains(&name)
                || (report.capture.is_some() && report.used.iter().any(|used| used == name));
            let neighbour = match name {
                "quadrants" if report.probe.starts_with("genesis") => Some("pinned"),
                _ => (may_be_to_blame && varied < MAX_VARIED_PACKAGES).then_some("latest"),
            };
            varied += usize::from(neighbour.is_some());
            self.package(name, neighbour, torch.as_ref());
        }
        let unused = report
            .facts
            .packages
            .iter()
            .filter(|(name, _)| !wanted.contains(name.as_str()) && *name != "torch");
        for (name, version) in unused.filter(|_| report.capture.is_none()) {
            self.comment(&format!(
                "{name} = [{}]  # installed too, but not seen in the failure",
                quoted(version)
            ));
        }
        let pins = self.dependencies(&wanted);
        self.install(pins);
    }

    fn package(&mut self, name: &str, neighbour: Option<&str>, torch: Option<&Build>) {
        let report = self.report;
        let path = format!("packages.{name}");
        self.cite(&path);
        if self.image_brings(name) {
            return self.axis(name, ["image".to_owned()]);
        }
        let version = report.facts.packages.get(name).map_or("latest", String::as_str);
        let supply = software::known(name).map(|known| known.supply);
        if !self.allows("packages", supply.is_some()) {
            return self.comment(&format!("{name} = [{}]  # a stranger's choice", quoted(version)));
        }
        if let Some(source) = self.direct_source(name) {
            self.line(&format!("{name} = [{{ label = \"reported\", {source} }}, \"latest\"]"));
            self.draft.reported_cell.insert(name.to_owned(), "reported".to_owned());
            return;
        }
        let index = self.stated_index(name);
        let index =
            index.or(torch.filter(|_| supply == Some(Supply::WithTorch)).map(|build| build.index.clone()));
        if let Some(index) = index {
            let value =
                |version: &str| format!("{{ version = {}, index = {} }}", quoted(version), quoted(&index));
            let newest = neighbour.filter(|label| *label == "latest" && version != "latest");
            let values: Vec<String> = [version].into_iter().chain(newest).map(value).collect();
            self.line(&format!("{name} = [{}]", values.join(", ")));
            self.exclude_without_family(&index, None);
            self.draft.reported_cell.insert(name.to_owned(), version.to_owned());
            return;
        }
        // ROCm's own packages are placeholders on PyPI.
        let is_elsewhere =
            matches!(supply, Some(Supply::OwnIndex | Supply::WithTorch)) || name.starts_with("rocm-sdk");
        if is_elsewhere || version.contains('+') {
            self.comment(&format!("{name} = [{}]  # needs an `index` that has this build", quoted(version)));
            if !is_elsewhere && neighbour == Some("latest") {
                self.draft.limits.push(format!("The report does not say where {name} {version} is published, so the latest release stands in."));
                self.axis(name, ["latest".to_owned()]);
            }
            return;
        }
        if supply == Some(Supply::CudaOnPypi) && report.involves_gpu {
            self.draft.limits.push(format!(
                "PyPI's {name} is not built for ROCm, and the report does not give the build that was used."
            ));
        }
        let worked = report.worked.get(&path).filter(|version| !version.contains('+')).cloned();
        self.axis(
            name,
            [version.to_owned()]
                .into_iter()
                .chain(worked)
                .chain(self.more_of(name))
                .chain(neighbour.map(str::to_owned)),
        );
    }

    fn more_of(&self, name: &str) -> Vec<String> {
        let neighbours = self
            .choices
            .neighbours
            .iter()
            .filter(|(package, version)| package == name && !version.contains('+'));
        neighbours.map(|(_, version)| version.clone()).collect()
    }

    /// The keys of a value for a captured package that came from a repository or a wheel's address.
    fn direct_source(&mut self, name: &str) -> Option<String> {
        let source = self.report.capture.as_ref()?.source_of(name).filter(|source| source.contains("://"))?;
        let commit = regex!(r"^git\+(.+)@([0-9a-f]{40})$").captures(source);
        let keys = match commit.filter(|found| allowlist::is_public_url(&found[1])) {
            Some(found) => format!("git = {}, rev = {}", quoted(&found[1]), quoted(&found[2])),
            None if allowlist::is_public_url(source) && source.ends_with(".whl") => {
                format!("url = {}", quoted(source))
            }
            None => {
                self.draft.limits.push(format!(
                    "The reporter's {name} is a local build, so a published release stands in."
                ));
                return None;
            }
        };
        self.allows("packages", false).then_some(keys)
    }

    /// The index that the reporter installed the package from, by its short name if it has one.
    fn stated_index(&mut self, package: &str) -> Option<String> {
        let url = self.report.indexes.get(package)?;
        if !allowlist::is_index_url(url) || !self.allows("indexes", allowlist::is_official_index(url)) {
            self.comment(&format!("The reporter's {package} came from {url}, which is a stranger's choice."));
            return None;
        }
        let has_family = self.targets.get(&self.gfx[0]).is_some_and(|target| target.family.is_some());
        let of_a_family =
            regex!(r"^https://rocm\.nightlies\.amd\.com/v2/[\w-]+/?$").is_match(url) && has_family;
        Some(
            of_a_family
                .then(|| THEROCK.to_owned())
                .or_else(|| Indexes::builtin().name_of(url))
                .unwrap_or(url.clone()),
        )
    }

    /// Returns the reporter's build.
    fn torch(&mut self) -> Option<Build> {
        let report = self.report;
        self.cite("packages.torch");
        if self.image_brings("torch") {
            self.axis("torch", ["image".to_owned()]);
            return None;
        }
        let stated = self.stated_index("torch");
        let failing =
            report.facts.packages.get("torch").map(String::as_str).or(stated.as_ref().map(|_| "latest"));
        let worked = report.worked.get("packages.torch").map(String::as_str);
        let mut builds: Vec<Build> = Vec::new();
        for (version, stated) in [(failing, stated), (worked, None)] {
            let Some(version) = version else { continue };
            let mut build = torch_builds::reported(version, report.facts.rocm.as_deref());
            match stated.filter(|index| torch_builds::may_come_from(version, index)) {
                Some(index) => {
                    let pre = index.contains("nightly")
                        || !regex!(r"^(?:[\d.]+(?:\+.*)?|latest)$").is_match(version);
                    build = Build { version: version.to_owned(), index, pre, exact: true };
                }
                None if !report.involves_gpu && !build.exact => build.index = CPU_INDEX.to_owned(),
                None if !build.exact => {
                    self.comment(&format!(
                        "{version} does not name one published wheel, so its entry is a guess."
                    ));
                }
                None => {}
            }
            // A nightly's version is often cut short. Without its local part it matches some nightly.
            let public = build.version.split_once('+').filter(|_| !build.exact);
            let loose = public.map(|(public, _)| Build { version: public.to_owned(), ..build.clone() });
            builds.extend([build].into_iter().chain(loose));
        }
        let index = if report.involves_gpu { RECENT_INDEX } else { CPU_INDEX };
        let latest = Build { version: "latest".to_owned(), index: index.to_owned(), pre: false, exact: true };
        builds.insert(if failing.is_some() { builds.len() } else { 0 }, latest);
        builds.retain(|build| self.torch_labels.insert(build.version.clone()));
        self.line("torch = [");
        for build in &builds {
            self.line(&format!("  {},", torch_value(build)));
            self.exclude_without_family(&build.index, Some(&build.version));
        }
        self.line("]");
        self.draft.reported_cell.insert("torch".to_owned(), builds[0].version.clone());
        Some(builds.swap_remove(0))
    }

    /// TheRock's wheels are for one family of targets each.
    fn exclude_without_family(&mut self, index: &str, torch: Option<&str>) {
        let without = self.gfx.iter().filter(|name| !self.has_family(name));
        let without: Vec<String> = without.map(Target::to_string).collect();
        if index.starts_with(THEROCK) && !without.is_empty() {
            let torch = torch.map(|version| ("torch", quoted(version)));
            self.excluded.push([("gfx", list(&without))].into_iter().chain(torch).collect());
        }
    }

    pub(super) fn has_family(&self, name: &Target) -> bool {
        *name == Target::Installed || self.targets.get(name).is_some_and(|target| target.family.is_some())
    }

    /// Writes the axes of the captured dependencies that are varied, and returns those that are pinned.
    fn dependencies(&mut self, wanted: &BTreeSet<&str>) -> Vec<String> {
        let report = self.report;
        let mut pins = Vec::new();
        for name in report.capture.iter().flat_map(|capture| &capture.dependencies) {
            // Torch and ROCm pin their own parts, which only their indexes have.
            let is_a_part = regex!(r"^(?:torch$|rocm|nvidia-|cuda-|(?:pytorch-)?triton)").is_match(name);
            let version = report.facts.packages.get(name).filter(|version| !version.contains('+'));
            let Some(version) = version.filter(|_| !is_a_part && !wanted.contains(name.as_str())) else {
                continue;
            };
            match &self.choices.dependencies {
                Dependencies::Pinned => pins.push(format!("{name}=={version}")),
                Dependencies::Varied(names) => {
                    if names.contains(name) && self.allows("packages", software::known(name).is_some()) {
                        // A release that the search found is a more exact cure than the resolver's choice.
                        let mut others = self.more_of(name);
                        if others.is_empty() {
                            others.push("pinned".to_owned());
                        }
                        self.axis(name, [version.clone()].into_iter().chain(others));
                    }
                }
            }
        }
        pins
    }

    fn install(&mut self, pins: Vec<String>) {
        let report = self.report;
        self.line("\n[install]");
        if report.involves_gpu {
            self.comment(
                "The links and paths that ROCm's wheels need. Set it to false to test the bare install.",
            );
            self.line("rocm-setup = true");
        }
        let (mut live, mut rest) = (Vec::new(), Vec::new());
        for requirement in pins.iter().chain(&report.other_packages) {
            let name = requirement_name(requirement);
            let was_chosen = pins.contains(requirement) || report.installed_by_hand.contains(requirement);
            if self.draft.reported_cell.contains_key(&name) {
                continue;
            }
            let may_run = was_chosen && allowlist::is_plain_requirement(requirement);
            if may_run && self.allows("packages", software::known(&name).is_some()) {
                &mut live
            } else {
                &mut rest
            }
            .push(requirement);
        }
        if live.is_empty() && rest.is_empty() {
            return;
        }
        let mark = if live.is_empty() { "# " } else { "" };
        self.line(&format!("{mark}requirements = ["));
        live.iter().for_each(|requirement| self.line(&format!("  {},", quoted(requirement))));
        if !rest.is_empty() {
            self.comment(
                "  # The report also names these. Installing a package runs its code, so check each name.",
            );
        }
        rest.iter().take(MAX_LISTED_PACKAGES).for_each(|name| self.comment(&format!("  {},", quoted(name))));
        if rest.len() > MAX_LISTED_PACKAGES {
            self.comment(&format!("  # --json lists {} more", rest.len() - MAX_LISTED_PACKAGES));
        }
        self.line(&format!("{mark}]"));
    }
}

pub(super) fn torch_value(build: &Build) -> String {
    let pre = if build.pre { ", pre = true" } else { "" };
    format!("{{ version = {}, index = {}{pre} }}", quoted(&build.version), quoted(&build.index))
}

//! `[axes]`: the GPU, the image and the Python.

use super::{Place, Writer, quoted};
use crate::domain::names::Target;
use crate::intake::import::allowlist;

const RECENT_IMAGE: &str = "rocm/dev-ubuntu-24.04:7.2.4-complete";

impl Writer<'_> {
    pub(super) fn machine(&mut self) {
        let report = self.report;
        self.line("\n[axes]");
        if report.involves_gpu {
            self.gpus();
        } else {
            self.comment("The report is about no AMD GPU. To try yours, add \"host\" and an image that has its runtime.");
            self.gfx = vec![Target::Cpu];
        }
        self.axis("gfx", self.gfx.clone().into_iter().map(String::from));
        self.images();
        self.cite("python");
        match report.facts.python.as_deref().and_then(allowlist::major_minor) {
            Some(_) if self.image_brings("torch") => {
                self.comment("The image's packages need the image's Python.")
            }
            Some((3, minor @ 8..30)) => self.axis("python", [format!("3.{minor}")]),
            Some(_) => self.comment("That Python is too old for the probes, so the image's is used."),
            None => {}
        }
    }

    fn gpus(&mut self) {
        let report = self.report;
        self.gfx = report.facts.gfx.iter().map(|name| name.as_str().into()).collect();
        self.gfx.sort_by_key(|name| self.targets.get(name).is_some_and(|target| target.integrated));
        self.gfx.clone().iter().for_each(|name| self.cite(&format!("gfx.{name}")));
        if self.gfx.is_empty() {
            self.comment("The report names no GPU; \"host\" is whichever this machine has.");
            self.gfx.push(Target::Installed);
        } else {
            self.comment(
                "Without that GPU its cells are skipped: pass --virtual, or add \"host\" to try your own.",
            );
        }
        if report.probe != "hip" {
            self.gfx.push(Target::Cpu);
        }
    }

    fn images(&mut self) {
        let report = self.report;
        let stated = report.context.get("image").map(String::as_str);
        match &self.choices.place {
            Place::Default => return,
            Place::Image(image) => {
                self.image = stated.filter(|stated| stated == image);
                return self.axis("image", [image.clone()]);
            }
            Place::Reported => {}
        }
        self.cite(if stated.is_some() { "context.image" } else { "rocm" });
        self.image = stated.filter(|image| self.allows("image", allowlist::is_official_image(image)));
        if let Some(withheld) = stated.filter(|_| self.image.is_none()) {
            self.comment(&format!("image = [{}]  # a stranger's choice", quoted(withheld)));
        }
        if self.image.is_none() && !report.involves_gpu {
            return;
        }
        let os = report.context.get("os").map_or("", String::as_str);
        let of_rocm = |rocm: Option<&String>| rocm.and_then(|rocm| image(rocm, os));
        let reported = self.image.map(str::to_owned).or_else(|| of_rocm(report.facts.rocm.as_ref()));
        if reported.is_none() {
            self.comment("No image is known for the reporter's ROCm, so this is a recent one.");
        }
        let worked = report.worked.get("context.image").cloned();
        let worked = worked.filter(|image| self.choices.trust || allowlist::is_official_image(image));
        let worked =
            worked.or_else(|| of_rocm(report.worked.get("rocm")).filter(|_| !self.image_brings("torch")));
        if let Some(worked) = &worked {
            self.comment(&format!("The report says that the ROCm in {worked} works."));
        }
        self.axis("image", [reported.unwrap_or(RECENT_IMAGE.to_owned())].into_iter().chain(worked));
    }

    /// Whether the reporter's image has its own build of the package, which they did not replace.
    pub(super) fn image_brings(&self, package: &str) -> bool {
        let signs: &[&str] = match package {
            "torch" | "torchvision" | "triton" => &["pytorch", "vllm", "sgl", "primus", "megatron"],
            "vllm" => &["vllm"],
            "sglang" => &["sgl"],
            "jax" | "jaxlib" | "jax-rocm7-plugin" | "jax-rocm7-pjrt" => &["jax"],
            "tensorflow-rocm" => &["tensorflow"],
            _ => &[],
        };
        let repository = self.image.and_then(|image| image.split(':').next()).unwrap_or_default();
        signs.iter().any(|sign| repository.contains(sign)) && !self.report.indexes.contains_key(package)
    }
}

/// AMD's image for a ROCm release, where it publishes one.
pub(super) fn image(rocm: &str, os: &str) -> Option<String> {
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

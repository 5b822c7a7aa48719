//! The matrix and the probe of a made-up project.

use std::collections::BTreeMap;

use super::faults::Setting;
use super::index::PackageIndex;
use crate::domain::model::Axes;
use crate::domain::spec::Source;

pub const IMAGE: &str = "registry.invalid/base:nightly";
pub const PROBE_FILE: &str = "probe.py";
const PROBE_START: &str = "edits = ";

#[derive(Default)]
pub struct Project {
    pub package_axes: BTreeMap<String, Vec<String>>,
    pub variable_axes: BTreeMap<String, Vec<String>>,
    /// Set for every cell, by no axis.
    pub variables: BTreeMap<String, String>,
    pub requirements: Vec<String>,
    pub steps: Vec<String>,
    pub probe: usize,
    pub image: usize,
}

pub fn source(label: &str) -> Source {
    match label {
        "latest" => Source::Latest,
        "pinned" => Source::Pinned,
        version => Source::Version(version.to_owned()),
    }
}

pub fn edits_of_probe(text: &str) -> Option<usize> {
    text.strip_prefix(PROBE_START)?.trim().parse().ok()
}

impl Project {
    pub fn matrix_text(&self) -> String {
        fn table(entries: &BTreeMap<String, impl std::fmt::Debug>) -> String {
            let entries: Vec<_> = entries.iter().map(|(key, value)| format!("{key} = {value:?}")).collect();
            format!("{{ {} }}", entries.join(", "))
        }
        let Project { requirements, steps, .. } = self;
        let (packages, axes) = (table(&self.package_axes), table(&self.variable_axes));
        let variables = table(&self.variables);
        format!(
            "axes = {{ image = [{IMAGE:?}], packages = {packages}, env = {axes} }}\n\
             install = {{ requirements = {requirements:?}, setup = {steps:?} }}\n\
             probes.check = {{ script = {PROBE_FILE:?}, env = {variables} }}\n"
        )
    }

    pub fn probe_text(&self) -> String {
        format!("{PROBE_START}{}\n", self.probe)
    }

    /// What a cell of the matrix runs tonight, worked out with no help from the product.
    pub fn setting(&self, cell: &Axes, index: &PackageIndex) -> Option<Setting> {
        let labels = |axes: &BTreeMap<String, Vec<String>>| -> Option<Vec<(String, String)>> {
            axes.keys().map(|axis| Some((axis.clone(), cell.get(axis.as_str())?.clone()))).collect()
        };
        let values = labels(&self.package_axes)?.into_iter().map(|(name, label)| (name, source(&label)));
        Some(Setting {
            packages: index.resolve(&values.collect(), &self.requirements).ok()?,
            variables: self.variables.clone().into_iter().chain(labels(&self.variable_axes)?).collect(),
            steps: self.steps.clone(),
            probe: self.probe,
            image: self.image,
        })
    }
}

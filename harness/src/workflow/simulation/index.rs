//! A made-up package index, and a resolver that chooses from it as the installer does.

use std::collections::{BTreeMap, VecDeque};

use crate::domain::model::Package;
use crate::domain::requirement::requirement_name;
use crate::domain::spec::Source;
use crate::util::digest::digest;

/// The one package that has requirements.
pub const APP: &str = "app";

/// Version `1.RELEASE`, after this many rebuilds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Wheel {
    pub release: usize,
    pub build: usize,
}

pub type Installed = BTreeMap<String, Wheel>;
/// Each required package, with the release that it is pinned to.
pub type Requires = BTreeMap<String, Option<usize>>;

#[derive(Clone, Default)]
pub struct Release {
    /// The index serves only the last build.
    pub build: usize,
    pub is_yanked: bool,
    pub requires: Requires,
}

#[derive(Default)]
pub struct PackageIndex(pub BTreeMap<String, Vec<Release>>);

pub fn version(release: usize) -> String {
    format!("1.{release}")
}

pub fn release_of(version: &str) -> Option<usize> {
    version.strip_prefix("1.")?.parse().ok()
}

impl Wheel {
    pub fn sha256(self, name: &str) -> String {
        digest(&(name, self), 64)
    }
}

impl PackageIndex {
    pub fn releases(&self, name: &str) -> &[Release] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// The releases that are not yanked, oldest first.
    pub fn listed(&self, name: &str) -> Vec<usize> {
        let releases = self.releases(name);
        (0..releases.len()).filter(|&release| !releases[release].is_yanked).collect()
    }

    /// A new release, with the requirements of the one before.
    pub fn publish(&mut self, name: &str) -> usize {
        let releases = self.0.entry(name.to_owned()).or_default();
        let requires = releases.last().map(|last| last.requires.clone()).unwrap_or_default();
        releases.push(Release { requires, ..Default::default() });
        releases.len() - 1
    }

    pub fn release_mut(&mut self, name: &str, release: usize) -> &mut Release {
        &mut self.0.entry(name.to_owned()).or_default()[release]
    }

    /// Every build that a release has ever had.
    pub fn builds(&self, name: &str, release: usize) -> impl Iterator<Item = Wheel> + use<> {
        let count = self.releases(name).get(release).map_or(0, |found| found.build + 1);
        (0..count).map(move |build| Wheel { release, build })
    }

    pub fn serves(&self, name: &str, wheel: Wheel) -> bool {
        self.builds(name, wheel.release).last() == Some(wheel)
    }

    /// The wheel that a lock names. With no hash, it is the one that is served now.
    pub fn locked(&self, package: &Package) -> Option<Wheel> {
        let has_hash =
            |wheel: &Wheel| package.sha256.as_ref().is_none_or(|hash| *hash == wheel.sha256(&package.name));
        self.builds(&package.name, release_of(&package.version)?).filter(has_hash).last()
    }

    /// A value overrides other packages' pins, and only a pin takes a yanked release. The error is
    /// the name of a package that has no such release.
    pub fn resolve(
        &self,
        values: &BTreeMap<String, Source>,
        requirements: &[String],
    ) -> Result<Installed, String> {
        let required = |line: &String| {
            (requirement_name(line), line.split_once("==").and_then(|(_, version)| release_of(version)))
        };
        let mut open: Vec<_> = requirements.iter().map(required).collect();
        open.extend(values.keys().map(|name| (name.clone(), None)));
        open.sort_by_key(|(name, _)| name != APP);
        let (mut open, mut installed) = (VecDeque::from(open), Installed::new());
        while let Some((name, pin)) = open.pop_front() {
            let newest = self.listed(&name).pop();
            let release = match values.get(&name) {
                _ if installed.contains_key(&name) => continue,
                Some(Source::Absent) => continue,
                Some(Source::Latest) => newest,
                Some(Source::Version(version)) => release_of(version),
                Some(Source::Pinned) | None => pin.or(newest),
                Some(Source::Url(url)) => url.rsplit('-').nth(3).and_then(release_of),
                Some(_) => None,
            };
            let wheel = release.and_then(|release| self.builds(&name, release).last());
            let wheel = wheel.ok_or_else(|| name.clone())?;
            for needed in self.releases(&name)[wheel.release].requires.clone() {
                open.push_front(needed);
            }
            installed.insert(name, wheel);
        }
        Ok(installed)
    }

    /// As an environment records them.
    pub fn describe(&self, installed: &Installed, is_direct: impl Fn(&str) -> bool) -> Vec<Package> {
        let package = |(name, wheel): (&String, &Wheel)| {
            let needs_it = |(other, its): &(&String, &Wheel)| {
                self.releases(other)[its.release].requires.contains_key(name)
            };
            let version = version(wheel.release);
            Package {
                name: name.clone(),
                url: Some(format!("https://index.invalid/{name}-{version}-py3-none-any.whl")),
                version,
                sha256: Some(wheel.sha256(name)),
                direct: is_direct(name),
                required_by: installed.iter().filter(needs_it).map(|(other, _)| other.clone()).collect(),
                ..Default::default()
            }
        };
        installed.iter().map(package).collect()
    }
}

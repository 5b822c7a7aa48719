//! Environments that are part one side's and part the other's. They are installed from a list of
//! exact files, since resolving again might bring what neither side had.

use std::sync::Arc;

use super::cells::{Axis, Cells, Effect};
use crate::domain::difference;
use crate::domain::model::{Environment, Origin, Package};
use crate::domain::spec::{EnvironmentSpec, PackageSpec, Source, normalise_package};

/// One build of a package, or its absence.
#[derive(Clone, Debug, PartialEq)]
pub struct Build {
    /// How to ask a resolver for it.
    pub spec: PackageSpec,
    /// The package, and whatever it alone requires. Null until it has been resolved.
    pub files: Option<Vec<Package>>,
    /// The Python that `files` were chosen for.
    pub python: String,
}

pub fn minor(python: &str) -> String {
    python.split('.').take(2).collect::<Vec<_>>().join(".")
}

impl Build {
    fn files_for(&self, python: &str) -> Option<&[Package]> {
        let is_portable = |package: &Package| {
            !package.url.as_ref().is_some_and(|url| url.ends_with(".whl") && !url.ends_with("-none-any.whl"))
        };
        self.files
            .as_deref()
            .filter(|files| minor(python) == minor(&self.python) || files.iter().all(is_portable))
    }

    /// Beside a lock the cell's own entry stays where it can, since it may hold a login.
    pub fn ask_in(&self, environment: &mut EnvironmentSpec, name: &str, is_locked: bool) {
        let name = normalise_package(name);
        let kind =
            |spec: &PackageSpec| (spec.source == Source::Image, matches!(spec.source, Source::Git { .. }));
        if !is_locked || environment.packages.get(&name).map(kind).unwrap_or_default() != kind(&self.spec) {
            environment.packages.insert(name, self.spec.clone());
        }
    }
}

impl Cells<'_> {
    fn values_at<'c>(&'c self, point: &'c [usize]) -> impl Iterator<Item = (&'c Axis, &'c Effect)> {
        self.axes.iter().zip(point).map(|(axis, &value)| (axis, &axis.values[value].effect))
    }

    /// What the point installs, if every file of it is known.
    pub fn lock(&self, point: &[usize]) -> Option<Arc<Environment>> {
        let side = self.axes.iter().position(|axis| axis.picks_side).map_or(1, |axis| point[axis]);
        let mut lock = self.sides.as_ref()?[side].clone();
        for (axis, effect) in self.values_at(point) {
            match effect {
                Effect::Image(image) => lock.image = Some(image.clone()),
                Effect::Build(build) => {
                    let (name, files) = (normalise_package(&axis.name), build.files_for(&lock.python)?);
                    lock.packages
                        .retain(|own| own.name != name && files.iter().all(|new| new.name != own.name));
                    lock.packages.extend_from_slice(files);
                }
                _ => {}
            }
        }
        lock.packages.sort_by(|a, b| a.name.cmp(&b.name));
        Some(Arc::new(lock))
    }

    /// Learns the files of the point's releases from what they resolved to. True if the resolver changed
    /// other packages too, so that the point must be run again from its lock.
    pub fn learn_files(&mut self, point: &[usize], resolved: &Environment) -> bool {
        let Some(sides) = &self.sides else { return false };
        let is_new = |package: &&Package| {
            !matches!(package.origin, Origin::Image | Origin::Setup)
                && sides.iter().flat_map(|side| &side.packages).all(|known| known.name != package.name)
        };
        let mut has_learnt = false;
        for (axis, &value) in self.axes.iter_mut().zip(point) {
            let name = normalise_package(&axis.name);
            let own = resolved.packages.iter().find(|own| own.name == name && own.origin != Origin::Setup);
            if let (Effect::Build(build), Some(own)) = (&mut axis.values[value].effect, own)
                && build.files.is_none()
            {
                let brought = resolved.packages.iter().filter(is_new);
                build.files = Some([own].into_iter().chain(brought).cloned().collect());
                build.python.clone_from(&resolved.python);
                has_learnt = true;
            }
        }
        let strays = |lock: Arc<Environment>| {
            difference::packages(&lock, resolved).into_iter().any(|change| !change.is_of_image_or_step())
        };
        has_learnt && self.lock(point).is_some_and(strays)
    }
}

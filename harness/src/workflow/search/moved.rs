//! What differs between two environments, as axes that a search can move along.

use pep440_rs::Version;

use super::Searcher;
use super::cells::{Axis, Cells, Effect, Value};
use crate::domain::blame::Point;
use crate::domain::difference::{self, PackageChange};
use crate::domain::model::{Environment, Image, Origin, Package};
use crate::domain::spec::{EnvironmentSpec, ImageSpec, PackageSpec, Source};
use crate::domain::wheel::newness;

/// An axis, with the positions of its good and its bad value.
pub struct Moved {
    pub axis: Axis,
    pub good: usize,
    pub bad: usize,
}

/// Adds the axes to `cells`, and their ends to the two points.
pub fn extend(cells: &mut Cells, good: &mut Point, bad: &mut Point, moved: impl IntoIterator<Item = Moved>) {
    for moved in moved {
        cells.axes.push(moved.axis);
        good.push(moved.good);
        bad.push(moved.bad);
    }
}

/// Each installed package that both have, in different builds. One that only one side has is left
/// to come and go with the packages that require it.
pub fn pairs<'e>(good: &'e Environment, bad: &'e Environment) -> Vec<(&'e Package, &'e Package)> {
    let installed = |package: &&Package| !matches!(package.origin, Origin::Image | Origin::Setup);
    let pair = |change| match change {
        PackageChange::Moved(good, bad) if installed(&good) && installed(&bad) => Some((good, bad)),
        _ => None,
    };
    difference::packages(good, bad).into_iter().filter_map(pair).collect()
}

/// Whether the cell leaves the package's version to other packages.
pub fn is_transitive(spec: &EnvironmentSpec, name: &str) -> bool {
    spec.packages.get(name).is_none_or(|package| package.source == Source::Pinned)
}

/// The two builds of a package, and every release between them that its index has.
pub fn package(
    searcher: &Searcher,
    spec: &EnvironmentSpec,
    (good, bad): (&Package, &Package),
    notes: &mut Vec<String>,
) -> Moved {
    let name = &bad.name;
    let written = spec.packages.get(name).cloned();
    let written = written.unwrap_or_else(|| PackageSpec { extras: bad.extras.clone(), ..Default::default() });
    let value = |label: String, source| Value {
        label,
        effect: Effect::Package(PackageSpec { source, ..written.clone() }),
    };
    let end = |package: &Package| match (package.origin, package.url.clone(), package.commit.clone()) {
        (Origin::Git, Some(url), Some(commit)) => value(
            commit.chars().take(12).collect(),
            Source::Git { url, rev: Some(commit), subdirectory: package.subdirectory.clone() },
        ),
        (Origin::Url, Some(url), _) => value(package.version.clone(), Source::Url(url)),
        _ => value(package.version.clone(), Source::Version(package.version.clone())),
    };
    let is_transitive = is_transitive(spec, name);
    let pulled_in_by = if is_transitive { bad.required_by.clone() } else { Vec::new() };
    let mut axis =
        Axis { name: name.as_str().into(), values: vec![end(good), end(bad)], ordered: 0, pulled_in_by };
    let release = |package: &Package| {
        package
            .version
            .parse::<Version>()
            .ok()
            .filter(|_| matches!(package.origin, Origin::Index | Origin::File))
    };
    let Some((from, to)) = release(good).zip(release(bad)) else { return Moved { axis, good: 0, bad: 1 } };

    let (oldest, newest) = if newness(&from) < newness(&to) { (&from, &to) } else { (&to, &from) };
    let takes_pre = written.pre || spec.install.pre || from.any_prerelease() || to.any_prerelease();
    let mut between =
        searcher.lookup.releases(name, written.index.as_ref(), &spec.install, &[]).unwrap_or_else(|error| {
            let error = searcher.runner.secrets.redact(&format!("{error:#}"));
            notes.push(format!(
                "The releases of {name} between {oldest} and {newest} could not be listed: {error}"
            ));
            Vec::new()
        });
    between.retain(|release| {
        newness(oldest) < newness(release)
            && newness(release) < newness(newest)
            && (takes_pre || !release.any_prerelease())
    });
    between.sort_by_cached_key(newness);
    between.dedup();
    let (last, is_upgrade) = (between.len() + 1, newness(&from) < newness(&to));
    if !is_upgrade {
        axis.values.reverse();
    }
    let inner =
        between.iter().map(|release| value(release.to_string(), Source::Version(release.to_string())));
    axis.values.splice(1..1, inner);
    axis.ordered = last + 1;
    if is_upgrade { Moved { axis, good: 0, bad: last } } else { Moved { axis, good: last, bad: 0 } }
}

/// The image's name with the start of its id, since one tag may have meant both.
pub fn image_label(image: &Image) -> String {
    format!("{}@{}", image.name, image.id.trim_start_matches("sha256:").chars().take(12).collect::<String>())
}

pub fn image(good: &Environment, bad: &Environment) -> Option<Moved> {
    let (good, bad) =
        good.image.as_ref().zip(bad.image.as_ref()).filter(|(good, bad)| !good.is_same_as(bad))?;
    let value = |image: &Image| Value {
        label: image_label(image),
        effect: Effect::Image(ImageSpec::Named(image.pinned().into())),
    };
    let axis = Axis { name: "image".into(), values: vec![value(good), value(bad)], ..Default::default() };
    Some(Moved { axis, good: 0, bad: 1 })
}

//! `latest` and `pinned` are names for releases, so a cause takes them as the releases that they were.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use pep440_rs::Version;

use super::ABSENT;
use crate::domain::model::{AxisInfo, AxisKind, CellResult};
use crate::domain::spec::normalise_package;

const LATEST: &str = "latest";
const FLOATING: [&str; 2] = [LATEST, "pinned"];

fn label_of<'a>(axis: &AxisInfo, cell: &'a CellResult) -> &'a str {
    cell.axes.get(&axis.name).map_or(ABSENT, String::as_str)
}

/// For `latest` and `pinned` on a package's axis, the versions that they resolved to, oldest first.
pub fn resolved<'a>(name: &str, cells: &'a [CellResult]) -> BTreeMap<&'a str, Vec<&'a str>> {
    let (package, mut found) = (normalise_package(name), BTreeMap::<_, BTreeSet<&str>>::new());
    for cell in cells {
        let label = cell.axes.get(name).filter(|label| FLOATING.contains(&label.as_str()));
        if let Some((label, version)) = label.zip(cell.versions.get(&package)) {
            found.entry(label.as_str()).or_default().insert(version);
        }
    }
    let in_order = |(label, versions): (&'a str, BTreeSet<&'a str>)| {
        let mut versions: Vec<&str> = versions.into_iter().collect();
        versions.sort_by_cached_key(|version| version.parse::<Version>().ok());
        (label, versions)
    };
    found.into_iter().map(in_order).collect()
}

/// Each cell's value on the axis, which gains the releases that only a floating label named.
pub fn values<'a>(axis: &mut AxisInfo, cells: &'a [CellResult]) -> Vec<&'a str> {
    let floating = if axis.kind == AxisKind::Package { resolved(&axis.name, cells) } else { BTreeMap::new() };
    if floating.is_empty() {
        return cells.iter().map(|cell| label_of(axis, cell)).collect();
    }
    let package = normalise_package(&axis.name);
    let version_of = |cell: &'a CellResult| cell.versions.get(&package).map(String::as_str);
    // The label 2.9 may have installed 2.9.0+rocm7.
    let listed: HashMap<&str, &str> = cells
        .iter()
        .filter_map(|cell| Some((version_of(cell)?, label_of(axis, cell))))
        .filter(|(_, label)| label.starts_with(|first: char| first.is_ascii_digit()))
        .collect();
    let value = |cell: &'a CellResult| {
        let label = label_of(axis, cell);
        let Some(versions) = floating.get(label) else { return label };
        // A cell that installed nothing had the `latest` that all the others had.
        let of_others = (label == LATEST && versions.len() == 1).then(|| versions[0]);
        version_of(cell)
            .or(of_others)
            .map_or(label, |version| listed.get(version).copied().unwrap_or(version))
    };
    let values: Vec<&str> = cells.iter().map(value).collect();

    for label in floating.keys().filter(|label| !values.contains(label)) {
        if let Some(at) = axis.values.iter().position(|value| value == label) {
            axis.values.remove(at);
            axis.ordered -= usize::from(at < axis.ordered);
        }
    }
    for &version in floating.values().flatten().filter(|version| !listed.contains_key(*version)) {
        let Ok(release) = version.parse::<Version>() else { continue };
        if !axis.values.iter().any(|value| value == version) {
            let is_newer =
                |value: &String| value == LATEST || value.parse().is_ok_and(|other: Version| other > release);
            let at = axis.values[..axis.ordered].iter().position(is_newer).unwrap_or(axis.ordered);
            axis.values.insert(at, version.to_owned());
            axis.ordered += 1;
        }
    }
    values
}

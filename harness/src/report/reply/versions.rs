//! `latest` and `pinned` mean something else tomorrow, so a reply gives the versions that they were.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use crate::domain::model::{Axes, CellResult, RunRecord};

const MOVING: [&str; 2] = ["latest", "pinned"];

/// A table shows a cell's version by itself. This gives the searches theirs.
pub fn with_real_versions<'a>(record: &'a RunRecord, searched: &[CellResult]) -> Cow<'a, RunRecord> {
    let mut record = Cow::Borrowed(record);
    if record.searches.is_empty() {
        return record;
    }
    let mut resolved: BTreeMap<(String, String), BTreeSet<String>> = BTreeMap::new();
    for cell in record.cells.iter().chain(searched).filter(|cell| !cell.is_reported()) {
        for (axis, label) in cell.axes.iter().filter(|(_, label)| MOVING.contains(&label.as_str())) {
            let key = (axis.to_string(), label.clone());
            resolved.entry(key).or_default().extend(cell.versions.get(axis.as_str()).cloned());
        }
    }
    // One that was several versions keeps its name.
    let resolved: BTreeMap<(String, String), String> = resolved
        .into_iter()
        .filter(|(_, all)| all.len() == 1)
        .filter_map(|(key, mut all)| Some((key, all.pop_first()?)))
        .collect();
    let rename = |axis: &str, label: &mut String| {
        if let Some(version) = resolved.get(&(axis.to_owned(), label.clone())) {
            label.clone_from(version);
        }
    };
    let rename_all = |axes: &mut Axes| axes.iter_mut().for_each(|(axis, label)| rename(axis, label));
    for search in &mut record.to_mut().searches {
        let steps = search.steps.iter_mut().map(|step| &mut step.axes);
        steps.chain([&mut search.bad, &mut search.changes]).chain(&mut search.good).for_each(rename_all);
        for culprit in &mut search.culprits {
            rename(&culprit.axis, &mut culprit.good);
            rename(&culprit.axis, &mut culprit.bad);
        }
        search.notes.retain(|note| !MOVING.iter().any(|label| note.contains(&format!("={label} was "))));
        for ((axis, label), version) in &resolved {
            for text in search.notes.iter_mut().chain([&mut search.answer]) {
                for gap in ["=", " "] {
                    *text = text.replace(&format!("{axis}{gap}{label}"), &format!("{axis} {version}"));
                }
            }
        }
    }
    record
}

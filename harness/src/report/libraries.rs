//! What `inspect` found in each library.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::intake::inspect::{Library, Scan, Support, TargetId};
use crate::util::text::joined;

#[derive(Serialize)]
struct Json<'a> {
    targets: BTreeSet<&'a TargetId>,
    libraries: &'a [Library],
    #[serde(skip_serializing_if = "Option::is_none")]
    support: Option<Support>,
}

pub fn json(scan: &Scan, support: Option<Support>) -> impl Serialize {
    Json { targets: scan.targets(), libraries: &scan.libraries, support }
}

pub fn targets_table(scan: &Scan) -> String {
    let mut lines = Vec::new();
    for library in &scan.libraries {
        lines.push(escaped_name(&library.path));
        lines.push(match &library.unknown {
            Some(reason) => format!("  unknown: {reason}"),
            None => format!("  {}", joined(&library.targets, " ")),
        });
    }
    match scan.libraries.len() {
        0 => lines.push("no AMD GPU code found".to_owned()),
        1 => {}
        _ if scan.targets().is_empty() => {}
        count => lines.push(format!("\nin any of these {count} libraries: {}", joined(scan.targets(), " "))),
    }
    lines.join("\n")
}

pub fn support_table(support: &Support) -> String {
    let mut lines = Vec::new();
    for library in &support.libraries {
        let cure = library.overrides.first().map(|value| format!("override {value} finds code"));
        let notes: Vec<String> = library.note.clone().into_iter().chain(cure).collect();
        let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join("; ")) };
        lines.push(format!("{:12}  {}{notes}", library.status, escaped_name(&library.path)));
    }
    lines.push(support.to_string());
    lines.join("\n")
}

/// A file's name must not pass for a line of the answer.
fn escaped_name(path: &str) -> String {
    path.replace('\n', "\\n")
}

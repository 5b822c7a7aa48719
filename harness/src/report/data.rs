//! `data/index.js`: the little that the script needs of every result to pivot and filter.
//!
//! A page opened from disk cannot fetch, so data comes as scripts.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::details::{ENVIRONMENTS_PER_FILE, RESULTS_PER_FILE};
use super::folder::Folder;
use super::status::{State, Status};
use super::table::{Layout, MAX_EMPTY_ROWS, SQUARES_PER_PAGE};
use super::{Report, text};
use crate::domain::knowledge::targets::KnownTarget;
use crate::domain::model::History;
use crate::util::digest::digest;

/// Writes `data/NAME.js`. The JSON goes as a string: that parses faster, and a key such as
/// `__proto__` stays a key.
pub fn write_script(folder: &Folder, name: &str, data: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string(&serde_json::to_string(data)?)?.replace('<', "\\u003c");
    folder.write(&format!("data/{name}.js"), format!("gfxmatrix.receive(\"{name}\", {json});\n"))
}

/// Returns a version for the scripts' addresses, so that no cache mixes two runs' data.
pub fn write(report: &Report, history: &History, targets: &[KnownTarget], folder: &Folder) -> Result<String> {
    let (grid, cells) = (&report.grid, &report.record.cells);
    let absent = [State::NotRun, State::Excluded].map(Status::from);
    let statuses: BTreeMap<u16, Status> =
        cells.iter().map(Status::of).chain(absent).map(|status| (status.code(), status)).collect();
    let results: Vec<_> = cells
        .iter()
        .zip(&grid.places)
        .map(|(cell, place)| {
            let status = Status::of(cell);
            let side = if status.is_failure() { -1 } else { i8::from(cell.says_something()) };
            (&cell.id, status.code(), side, place)
        })
        .collect();
    let exclusions: Vec<Vec<_>> = grid.exclusions.iter().map(|rule| rule.iter().collect()).collect();
    let index = json!({
        "axes": grid.axes,
        "exclusions": exclusions,
        "results": results,
        "statuses": statuses,
        "notRun": absent[0].code(),
        "excluded": absent[1].code(),
        "layout": Layout::roomy(grid, report.causes),
        "runs": history.runs.iter().copied().map(text::minute).collect::<Vec<_>>(),
        "targets": targets.iter().map(|target| (&target.name, [&target.products[..], &target.aliases].concat())).collect::<Vec<_>>(),
        "limits": {
            "emptyRows": MAX_EMPTY_ROWS,
            "squaresPerPage": SQUARES_PER_PAGE,
            "resultsPerFile": RESULTS_PER_FILE,
            "environmentsPerFile": ENVIRONMENTS_PER_FILE,
        },
    });
    write_script(folder, "index", &index)?;
    let sheets = Vec::from_iter(cells.iter().filter_map(|cell| Some(&cell.tests.as_ref()?.key)));
    Ok(digest(&(&report.record.run, &results, sheets, env!("CARGO_PKG_VERSION")), 10))
}

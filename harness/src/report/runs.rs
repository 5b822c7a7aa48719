//! The list that `runs` prints.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::text;

#[derive(Serialize)]
pub struct Listed {
    pub id: String,
    pub matrix: String,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    pub state: State,
    /// How many results have each.
    pub verdicts: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Finished,
    Running,
    Interrupted,
}

pub fn table(runs: &[Listed]) -> String {
    let row = |run: &Listed| {
        let took = match (run.state, run.finished) {
            (State::Running, _) => "running".to_owned(),
            (_, Some(finished)) => {
                let seconds = finished.duration_since(run.started).as_secs().max(0).unsigned_abs();
                humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string()
            }
            _ => "interrupted".to_owned(),
        };
        let counts: Vec<String> =
            run.verdicts.iter().map(|(verdict, count)| format!("{count} {verdict}")).collect();
        let started = run.started.strftime("%Y-%m-%d %H:%M").to_string();
        [text::name(&run.id), text::name(&run.matrix), started, took, counts.join(", ")]
    };
    let titles = ["run", "matrix", "started (UTC)", "took", "results"].map(String::from);
    let rows: Vec<[String; 5]> = std::iter::once(titles).chain(runs.iter().map(row)).collect();
    let widths =
        [0, 1, 2, 3, 4].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; 5]| {
        let padded = row.iter().zip(widths).map(|(text, width)| format!("{text:width$}"));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

//! One metric of one cell over the nights, with a mark wherever a release came in.

use serde::Serialize;

use super::words::number;
use crate::domain::change::ResultInRun;
use crate::domain::difference::{self, Input, Move};
use crate::domain::metrics::hardware;
use crate::domain::model::{CellResult, RunRecord};
use crate::report::{Report, Scrubber, text};

/// The plot's edges, in the units of the template's `viewBox`.
const ACROSS: (f64, f64) = (64.0, 464.0);
const UP: (f64, f64) = (128.0, 28.0);
/// The width of a letter of a mark's label.
const LETTER: f64 = 6.2;
const MAX_LABEL_CHARS: usize = 28;

#[derive(Serialize)]
pub struct Chart {
    cell: String,
    link: String,
    points: Vec<Point>,
    marks: Vec<Mark>,
    lowest: String,
    highest: String,
    first_date: String,
    last_date: String,
}

#[derive(Serialize)]
struct Point {
    x: u16,
    y: u16,
    /// The middle half of the samples.
    bottom: u16,
    top: u16,
    about: String,
}

#[derive(Serialize)]
struct Mark {
    x: u16,
    /// Empty where there is no room for it.
    label: String,
    about: String,
}

impl Chart {
    /// Null unless the cell has had the metric on this hardware before.
    pub(super) fn new(
        report: &Report,
        at: usize,
        metric: &str,
        nights: &[RunRecord],
        scrubber: &Scrubber,
    ) -> Option<Chart> {
        let now = ResultInRun { result: &report.record.cells[at], record: report.record };
        let is_its = |old: &&CellResult| {
            old.id == now.result.id
                && old.has_sound_metrics()
                && old.metrics.contains_key(metric)
                && scrubber.text(&hardware(old)) == hardware(now.result)
        };
        let earlier = nights
            .iter()
            .filter_map(|record| Some(ResultInRun { result: record.cells.iter().find(is_its)?, record }));
        let mut results: Vec<ResultInRun> = earlier.chain([now]).collect();
        results.dedup_by(|new, old| new.result.reused && new.result.started == old.result.started);
        if results.len() < 2 {
            return None;
        }
        let spreads: Vec<[f64; 3]> = results.iter().map(|one| spread(one.result, metric)).collect();
        let all = || spreads.iter().flatten().copied();
        let (lowest, highest) = (all().fold(f64::NAN, f64::min), all().fold(f64::NAN, f64::max));
        // The plot spans the tolerance at least, or mere noise would look like a cliff.
        let allowance = report.record.run.metrics.of(metric).copied().unwrap_or_default().allowance(lowest);
        let margin = (allowance - (highest - lowest)).max(0.0) / 2.0;
        let (lowest, highest) = (lowest - margin, highest + margin);
        let scale = |(from, to): (f64, f64), share: f64| (from + (to - from) * share).round() as u16;
        let x = |night: usize| scale(ACROSS, night as f64 / (results.len() - 1) as f64);
        let y = |value: f64| {
            scale(UP, if highest > lowest { (value - lowest) / (highest - lowest) } else { 0.5 })
        };
        let date = |one: &ResultInRun| text::date(one.record.run.started);
        let point = |(night, (one, [low, level, high])): (usize, (&ResultInRun, &[f64; 3]))| Point {
            x: x(night),
            y: y(*level),
            bottom: y(*low),
            top: y(*high),
            about: format!("{}: {}", date(one), number(*level)),
        };
        let (mut marks, mut free_until) = (Vec::new(), f64::MAX);
        for (night, pair) in results.windows(2).enumerate().rev() {
            let releases = releases(pair[0], pair[1], scrubber);
            let Some(first) = releases.first() else { continue };
            let (x, label) = (x(night + 1), text::line(first, MAX_LABEL_CHARS));
            let start = f64::from(x) - LETTER * label.chars().count() as f64;
            let has_room = f64::from(x) < free_until && start >= 0.0;
            free_until = if has_room { start } else { free_until };
            let about = text::sentence(&format!("{}: {}", date(&pair[1]), releases.join(", ")));
            marks.push(Mark { x, label: if has_room { label } else { String::new() }, about });
        }
        Some(Chart {
            cell: report.grid.describe(at),
            link: text::cell_link(&now.result.id),
            points: results.iter().zip(&spreads).enumerate().map(point).collect(),
            marks,
            lowest: number(lowest),
            highest: number(highest),
            first_date: date(&results[0]),
            last_date: date(&now),
        })
    }
}

/// The lower quartile, the level and the upper quartile.
fn spread(result: &CellResult, metric: &str) -> [f64; 3] {
    let series = result.series(metric);
    let mut samples: Vec<f64> = series.samples().collect();
    samples.sort_by(f64::total_cmp);
    let quartile = |at: usize| samples.get(samples.len() * at / 4).copied().unwrap_or(f64::NAN);
    [quartile(1), series.level(), quartile(3)]
}

/// What was new on the second night, the packages that the matrix names first.
fn releases(old: ResultInRun, new: ResultInRun, scrubber: &Scrubber) -> Vec<String> {
    let mut moves = difference::between(old.circumstances(), new.circumstances());
    let is_release = |moved: &Move| match moved.input {
        Input::Package | Input::Image | Input::Python => true,
        input => input == Input::Host && ["driver", "kernel", "firmware"].contains(&moved.name.as_str()),
    };
    // Only tonight's record has been masked, which is no change.
    moves
        .retain(|moved| is_release(moved) && moved.old.as_deref().map(|old| scrubber.text(old)) != moved.new);
    moves.sort_by_key(|moved| !new.result.versions.contains_key(&moved.name));
    let words = |moved: &Move| format!("{} {}", moved.name, moved.new.as_deref().unwrap_or("removed"));
    moves.iter().map(|moved| scrubber.text(&words(moved))).collect()
}

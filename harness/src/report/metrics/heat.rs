//! One metric across cells, each shaded by how far it is from the best.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::words::number;
use crate::domain::metrics::{Better, Rule};
use crate::report::grid::Grid;
use crate::report::text;

const MAX_COLUMNS: usize = 12;
const MAX_ROWS: usize = 40;
/// The multiples of the tolerance at which each darker shade begins.
const SHADES: [f64; 4] = [0.5, 1.0, 3.0, 10.0];

#[derive(Serialize)]
pub struct HeatTable {
    row_axes: Vec<String>,
    columns: Vec<String>,
    rows: Vec<Row>,
    more_rows: usize,
}

#[derive(Serialize)]
struct Row {
    labels: Vec<String>,
    /// In each column, a number for each host that ran the cell.
    squares: Vec<Vec<Number>>,
}

#[derive(Clone, Serialize)]
struct Number {
    level: String,
    /// Such as "+30%". Empty for the best.
    off: String,
    shade: usize,
    about: String,
    link: String,
}

impl HeatTable {
    pub fn new(grid: &Grid, results: &[usize], metric: &str, rule: Option<&Rule>) -> HeatTable {
        let rule = rule.copied().unwrap_or(Rule { better: Some(Better::Lower), ..Default::default() });
        let values = |axis: usize| results.iter().map(|&at| grid.places[at][axis]).collect::<BTreeSet<_>>();
        let mut row_axes: Vec<usize> = grid.varying().filter(|&axis| values(axis).len() > 1).collect();
        let fitting = row_axes.iter().copied().filter(|&axis| values(axis).len() <= MAX_COLUMNS);
        let column_axis = fitting.max_by_key(|&axis| values(axis).len());
        row_axes.retain(|&axis| Some(axis) != column_axis);
        let columns = column_axis.map_or(vec![0], |axis| Vec::from_iter(values(axis)));

        let series: Vec<_> = results.iter().map(|&at| grid.cells[at].series(metric)).collect();
        let levels: Vec<f64> = series.iter().map(|series| series.level()).collect();
        let best = match rule.better {
            Some(Better::Lower) => levels.iter().copied().fold(f64::NAN, f64::min),
            Some(Better::Higher) => levels.iter().copied().fold(f64::NAN, f64::max),
            None => levels[0],
        };
        let mut rows: BTreeMap<Vec<usize>, Vec<Vec<Number>>> = BTreeMap::new();
        for ((&at, series), level) in results.iter().zip(&series).zip(levels) {
            let (place, share) = (&grid.places[at], (level - best) / best.abs());
            let column = column_axis.and_then(|axis| columns.binary_search(&place[axis]).ok()).unwrap_or(0);
            let row = rows.entry(row_axes.iter().map(|&axis| place[axis]).collect());
            let samples = text::counted(series.samples().count(), "sample");
            row.or_insert_with(|| vec![Vec::new(); columns.len()])[column].push(Number {
                level: number(level),
                off: if share.is_finite() && share.abs() >= 0.005 {
                    format!("{:+.0}%", share * 100.0)
                } else {
                    String::new()
                },
                shade: SHADES
                    .iter()
                    .filter(|times| (level - best).abs() > *times * rule.allowance(best))
                    .count(),
                about: format!("{samples} from {}", text::counted(series.runs(), "run")),
                link: text::cell_link(&grid.cells[at].id),
            });
        }
        let heading = |value: usize| match column_axis.map(|axis| &grid.axes[axis]) {
            Some(axis) => format!("{} {}", text::name(&axis.name), axis.heading(value)),
            None => "value".to_owned(),
        };
        let row = |(place, squares): (Vec<usize>, _)| Row {
            labels: row_axes.iter().zip(place).map(|(&axis, value)| grid.axes[axis].heading(value)).collect(),
            squares,
        };
        HeatTable {
            more_rows: rows.len().saturating_sub(MAX_ROWS),
            rows: rows.into_iter().take(MAX_ROWS).map(row).collect(),
            columns: columns.iter().map(|&value| heading(value)).collect(),
            row_axes: row_axes.iter().map(|&axis| text::name(&grid.axes[axis].name)).collect(),
        }
    }
}

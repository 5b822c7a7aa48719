//! The pass/fail table, pivoted on the axes that matter. `reports/table.js` builds the same table
//! for the views that a reader chooses.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::causes::Cause;
use super::grid::Grid;
use super::status::{State, Status};
use super::text;
use crate::domain::model::AxisKind;

const MAX_COLUMNS: usize = 12;
const MAX_GPU_COLUMNS: usize = 32;
const MAX_ROW_AXES: usize = 8;
/// Axes that do not matter get rows too, while the table stays this small.
const ROOMY_SQUARES: f64 = 300.0;
/// Up to this many rows, those with no result are listed too.
pub const MAX_EMPTY_ROWS: usize = 200;
pub const SQUARES_PER_PAGE: usize = 800;

/// The axes that are in neither are folded into each square.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Layout {
    pub rows: Vec<usize>,
    pub column: Option<usize>,
}

impl Layout {
    /// Only the axes that the causes name, and the GPU.
    pub fn narrow(grid: &Grid, causes: &[Cause]) -> Layout {
        Layout::over(grid, &mattering(grid, causes))
    }

    /// The axes that matter, then as many of the others as there is room for.
    pub fn roomy(grid: &Grid, causes: &[Cause]) -> Layout {
        let mut shown = mattering(grid, causes);
        let mut layout = Layout::over(grid, &shown);
        for axis in grid.varying() {
            let squares: f64 = shown.iter().chain([&axis]).map(|&axis| grid.size(axis) as f64).product();
            if !shown.contains(&axis) && (shown.len() < 2 || squares <= ROOMY_SQUARES) {
                shown.push(axis);
                layout.rows.push(axis);
            }
        }
        if layout.column.is_none() { Layout::over(grid, &shown) } else { layout }
    }

    fn over(grid: &Grid, axes: &[usize]) -> Layout {
        let is_gpu =
            |axis: &usize| grid.axes[*axis].kind == AxisKind::Gfx && grid.size(*axis) <= MAX_GPU_COLUMNS;
        let fitting = axes.iter().copied().filter(|&axis| grid.size(axis) <= MAX_COLUMNS);
        let widest = fitting.rev().max_by_key(|&axis| grid.size(axis));
        let column = axes.iter().copied().find(is_gpu).or(widest);
        Layout { rows: axes.iter().copied().filter(|&axis| Some(axis) != column).collect(), column }
    }
}

fn mattering(grid: &Grid, causes: &[Cause]) -> Vec<usize> {
    let conditions = causes.iter().flat_map(|cause| std::iter::once(&cause.when).chain(&cause.or_when));
    let named = conditions.flat_map(|when| when.keys()).filter_map(|name| grid.axis_named(name));
    let mut seen = HashSet::new();
    let axes = grid.axis_of_kind(AxisKind::Gfx).into_iter().chain(named);
    axes.filter(|&axis| grid.size(axis) > 1 && seen.insert(axis)).take(MAX_ROW_AXES).collect()
}

#[derive(Debug, Serialize)]
pub struct Heading {
    pub row_axes: Vec<String>,
    pub column_axis: Option<String>,
    pub columns: Vec<String>,
    /// The axes that vary within a square.
    pub folded: String,
    /// Whether rows with no result at all are left out.
    pub sparse: bool,
}

#[derive(Debug)]
pub struct Table {
    pub heading: Heading,
    pub rows: Vec<Row>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub labels: Vec<String>,
    pub squares: Vec<Square>,
}

/// One chip for each status in it. Statuses are never merged, so no square is greener than its cells.
#[derive(Debug, Serialize)]
pub struct Square {
    pub chips: Vec<Chip>,
    pub hosts_disagree: bool,
}

#[derive(Debug, Serialize)]
pub struct Chip {
    pub status: Status,
    /// Left out when the square holds one result and nothing else.
    pub count: Option<String>,
    /// The log of a single result, for a reader with no JavaScript.
    pub log: Option<String>,
}

impl Table {
    pub fn new(grid: &Grid, layout: &Layout) -> Table {
        let width = layout.column.map_or(1, |axis| grid.size(axis));
        let mut rows: BTreeMap<Vec<usize>, Vec<Vec<usize>>> = BTreeMap::new();
        let height: f64 = layout.rows.iter().map(|&axis| grid.size(axis) as f64).product();
        let sparse = height > MAX_EMPTY_ROWS as f64;
        if !sparse {
            rows.extend(every_row(grid, &layout.rows).into_iter().map(|key| (key, vec![Vec::new(); width])));
        }
        for (result, place) in grid.places.iter().enumerate() {
            let key = layout.rows.iter().map(|&axis| place[axis]).collect();
            let squares = rows.entry(key).or_insert_with(|| vec![Vec::new(); width]);
            squares[layout.column.map_or(0, |axis| place[axis])].push(result);
        }
        let name = |axis: usize| text::name(&grid.axes[axis].name);
        let folded =
            grid.varying().filter(|axis| !layout.rows.contains(axis) && layout.column != Some(*axis));
        let heading = Heading {
            row_axes: layout.rows.iter().copied().map(name).collect(),
            column_axis: layout.column.map(name),
            columns: match layout.column {
                Some(axis) => (0..grid.size(axis)).map(|value| grid.axes[axis].heading(value)).collect(),
                None => vec!["result".to_owned()],
            },
            folded: text::listed(folded.map(name), 8),
            sparse: sparse && (rows.len() as f64) < height,
        };
        let rows = rows.into_iter().map(|(key, squares)| Row::new(grid, layout, &key, &squares));
        let excluded = |square: &Square| square.chips[0].status.state == State::Excluded;
        Table { heading, rows: rows.filter(|row| !row.squares.iter().all(excluded)).collect() }
    }

    /// At least one page, however empty.
    pub fn pages(&self) -> Vec<&[Row]> {
        let weight =
            |row: &Row| row.labels.len() + row.squares.iter().map(|square| square.chips.len()).sum::<usize>();
        let heaviest = self.rows.iter().map(weight).max().unwrap_or(1);
        let pages: Vec<_> = self.rows.chunks((2 * SQUARES_PER_PAGE / heaviest.max(1)).max(1)).collect();
        if pages.is_empty() { vec![&[]] } else { pages }
    }
}

fn every_row(grid: &Grid, axes: &[usize]) -> Vec<Vec<usize>> {
    axes.iter().fold(vec![Vec::new()], |keys, &axis| {
        keys.iter()
            .flat_map(|key| (0..grid.size(axis)).map(move |value| [&key[..], &[value]].concat()))
            .collect()
    })
}

impl Row {
    fn new(grid: &Grid, layout: &Layout, key: &[usize], squares: &[Vec<usize>]) -> Row {
        let mut fixed = vec![None; grid.axes.len()];
        let mut labels = Vec::new();
        for (&axis, &value) in layout.rows.iter().zip(key) {
            fixed[axis] = Some(value);
            labels.push(grid.axes[axis].heading(value));
        }
        let square = |(column, results): (usize, &Vec<usize>)| {
            layout.column.inspect(|&axis| fixed[axis] = Some(column));
            Square::new(grid, &fixed, results)
        };
        Row { labels, squares: squares.iter().enumerate().map(square).collect() }
    }
}

impl Square {
    fn new(grid: &Grid, fixed: &[Option<usize>], results: &[usize]) -> Square {
        let mut by_status: BTreeMap<Status, Vec<usize>> = BTreeMap::new();
        for &result in results {
            by_status.entry(Status::of(&grid.cells[result])).or_default().push(result);
        }
        let missing = grid.missing(fixed, results.iter().copied());
        let count = |count: f64| (results.len() as f64 + missing > 1.0).then(|| text::amount(count));
        let chip = |(status, members): (Status, Vec<usize>)| Chip {
            status,
            count: count(members.len() as f64),
            log: grid.cells[members[0]].log.clone().filter(|_| members.len() == 1),
        };
        let mut chips: Vec<Chip> = by_status.into_iter().map(chip).collect();
        if missing > 0.0 {
            chips.push(Chip { status: State::NotRun.into(), count: count(missing), log: None });
        } else if chips.is_empty() {
            chips.push(Chip { status: State::Excluded.into(), count: None, log: None });
        }
        let hosts_disagree = chips.len() > 1 && !super::hosts::disagreeing(grid.cells, results).is_empty();
        Square { chips, hosts_disagree }
    }
}

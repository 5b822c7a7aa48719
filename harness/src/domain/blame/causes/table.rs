//! The results of a run, indexed by axis value and by verdict.

use std::collections::{BTreeSet, HashMap};

use super::ABSENT;
use super::rows::Rows;
use crate::domain::model::{AxisInfo, AxisKind, CellResult, Verdict};
use crate::domain::names::AxisName;

pub struct Column {
    /// The axis, followed by any values that only the results name.
    pub axis: AxisInfo,
    /// Each result's value.
    pub value_of: Vec<usize>,
    /// Each value's results.
    pub rows_of: Vec<Rows>,
}

pub struct Table<'a> {
    pub cells: &'a [CellResult],
    pub columns: Vec<Column>,
    pub all: Rows,
    pub passes: Rows,
    pub failures: Rows,
    /// Passes of GPU cells that never opened a GPU, real or simulated.
    pub unopened: Rows,
    pub simulated: Rows,
    /// Results with equal values on every axis share a group.
    group_of: Vec<usize>,
    groups: Vec<Vec<usize>>,
}

impl<'a> Table<'a> {
    pub fn new(axes: &[AxisInfo], cells: &'a [CellResult]) -> Table<'a> {
        let select = |test: fn(&CellResult) -> bool| {
            Rows::of(cells.len(), (0..cells.len()).filter(|&row| test(&cells[row])))
        };
        let columns = columns(axes, cells);
        let mut numbers = HashMap::new();
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut group_of = Vec::new();
        for row in 0..cells.len() {
            let values: Vec<usize> = columns.iter().map(|column| column.value_of[row]).collect();
            let group = *numbers.entry(values).or_insert(groups.len());
            groups.resize(numbers.len(), Vec::new());
            groups[group].push(row);
            group_of.push(group);
        }
        Table {
            cells,
            columns,
            all: select(|_| true),
            passes: select(|cell| cell.verdict == Verdict::Pass && !cell.is_reported()),
            failures: select(|cell| cell.verdict.is_failure() && !cell.is_reported()),
            unopened: select(CellResult::passed_without_opening_a_device),
            simulated: select(CellResult::is_simulated),
            group_of,
            groups,
        }
    }

    pub fn rows(&self, members: impl IntoIterator<Item = usize>) -> Rows {
        Rows::of(self.cells.len(), members)
    }

    /// The results that no axis tells from one of `rows`, those included.
    pub fn twins(&self, rows: &Rows) -> Rows {
        let groups: BTreeSet<usize> = rows.iter().map(|row| self.group_of[row]).collect();
        self.rows(groups.into_iter().flat_map(|group| self.groups[group].iter().copied()))
    }
}

fn columns(axes: &[AxisInfo], cells: &[CellResult]) -> Vec<Column> {
    let mut unlisted: BTreeSet<&AxisName> = BTreeSet::new();
    for cell in cells {
        unlisted.extend(cell.axes.keys());
    }
    for axis in axes {
        unlisted.remove(&axis.name);
    }
    let unlisted = unlisted.into_iter().map(|name| AxisInfo {
        name: name.clone(),
        kind: AxisKind::Custom,
        values: Vec::new(),
        ordered: 0,
    });
    axes.iter().cloned().chain(unlisted).map(|axis| column(axis, cells)).collect()
}

fn column(mut axis: AxisInfo, cells: &[CellResult]) -> Column {
    axis.ordered = axis.ordered.min(axis.values.len());
    let listed = axis.values.clone();
    let mut numbers: HashMap<&str, usize> = listed.iter().map(String::as_str).zip(0..).collect();
    let mut value_of = Vec::with_capacity(cells.len());
    for cell in cells {
        let label = cell.axes.get(&axis.name).map_or(ABSENT, String::as_str);
        value_of.push(*numbers.entry(label).or_insert_with(|| {
            axis.values.push(label.to_owned());
            axis.values.len() - 1
        }));
    }
    let mut rows_of = vec![Rows::none(cells.len()); axis.values.len()];
    for (row, &value) in value_of.iter().enumerate() {
        rows_of[value].insert(row);
    }
    Column { axis, value_of, rows_of }
}

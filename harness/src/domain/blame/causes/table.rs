//! The results of a run, indexed by axis value and by verdict.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::rows::Rows;
use super::{ABSENT, releases};
use crate::domain::model::{AxisInfo, AxisKind, CellResult, Verdict};
use crate::domain::names::AxisName;

pub struct Column {
    /// The axis, followed by any values that only the results name.
    pub axis: AxisInfo,
    /// Each result's value.
    pub value_of: Vec<usize>,
    /// Each value's results.
    pub rows_of: Vec<Rows>,
    /// Each label that stood for another value, as `latest` does, with all the values that it had.
    pub aliases: BTreeMap<String, BTreeSet<usize>>,
    /// The values that some result has under their own name.
    pub named: BTreeSet<usize>,
}

impl Column {
    /// The labels that pick out these values among the cells. A release that only a label with
    /// other releases too has named goes by its version.
    pub fn labels(&self, values: &BTreeSet<usize>) -> Vec<String> {
        let within = || self.aliases.iter().filter(|(_, meant)| meant.is_subset(values));
        let needs_name =
            |value: &&usize| self.named.contains(value) || !within().any(|(_, meant)| meant.contains(value));
        let own = values.iter().filter(needs_name).map(|&value| &self.axis.values[value]);
        let mut seen = BTreeSet::new();
        own.chain(within().map(|(label, _)| label)).filter(|label| seen.insert(*label)).cloned().collect()
    }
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
    pub group_of: Vec<usize>,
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
    let values = releases::values(&mut axis, cells);
    let listed = axis.values.clone();
    let mut numbers: HashMap<&str, usize> = listed.iter().map(String::as_str).zip(0..).collect();
    let mut value_of = Vec::with_capacity(cells.len());
    for label in values {
        value_of.push(*numbers.entry(label).or_insert_with(|| {
            axis.values.push(label.to_owned());
            axis.values.len() - 1
        }));
    }
    let mut rows_of = vec![Rows::none(cells.len()); axis.values.len()];
    let (mut aliases, mut named) = (BTreeMap::<String, BTreeSet<usize>>::new(), BTreeSet::new());
    for (row, &value) in value_of.iter().enumerate() {
        match cells[row].axes.get(&axis.name).map_or(ABSENT, String::as_str) {
            label if label == axis.values[value] => named.insert(value),
            alias => aliases.entry(alias.to_owned()).or_default().insert(value),
        };
        rows_of[value].insert(row);
    }
    Column { axis, value_of, rows_of, aliases, named }
}

//! Which earlier result a cell is compared with.

use std::cell::RefCell;
use std::collections::HashMap;

use super::ResultInRun;
use crate::domain::model::{Axes, CellResult, RunInfo, RunRecord};
use crate::domain::names::AxisName;

/// A run's results, by their values on some of its axes.
type ByValues<'a> = HashMap<Vec<Option<String>>, Vec<&'a CellResult>>;

/// Whether an old result may be compared with a new one.
pub(super) type Compares = fn(&CellResult, &CellResult) -> bool;

/// One earlier run, or the part of it that matters.
pub(super) struct Night<'a> {
    pub record: &'a RunRecord,
    by_id: HashMap<&'a str, Vec<&'a CellResult>>,
    by_shared_axes: RefCell<HashMap<Vec<&'a AxisName>, ByValues<'a>>>,
}

impl<'a> Night<'a> {
    pub fn new(record: &'a RunRecord) -> Night<'a> {
        let mut by_id: HashMap<&str, Vec<&CellResult>> = HashMap::new();
        record.cells.iter().for_each(|result| by_id.entry(&result.id).or_default().push(result));
        Night { record, by_id, by_shared_axes: Default::default() }
    }

    fn placed(&self, result: &'a CellResult) -> ResultInRun<'a> {
        ResultInRun { result, record: self.record }
    }

    pub fn results_of(&self, id: &str) -> impl Iterator<Item = ResultInRun<'a>> {
        self.by_id.get(id).into_iter().flatten().map(|result| self.placed(result))
    }

    /// Of several hosts, the same one; failing that, one that agrees, so that hosts which always
    /// disagreed are no news.
    pub fn same_cell(&self, now: ResultInRun, compares: Compares) -> Option<ResultInRun<'a>> {
        self.results_of(&now.result.id).filter(|old| compares(old.result, now.result)).max_by_key(|old| {
            let agrees =
                (old.result.is_good() == now.result.is_good(), old.result.signature == now.result.signature);
            (old.host_name() == now.host_name(), agrees)
        })
    }

    /// Where an axis has been added or removed since: a cell that agrees on the shared axes. One that
    /// was set up just as this one comes first, then a pass, so that no failure hides behind another.
    pub fn agreeing_cell(&self, now: ResultInRun, compares: Compares) -> Option<ResultInRun<'a>> {
        let cell = now.result;
        if self.record.run.has_axes_of(&cell.axes) {
            return None;
        }
        let names = self.record.run.axes.iter().map(|axis| &axis.name);
        let shared: Vec<&AxisName> = names.filter(|name| cell.axes.contains_key(*name)).collect();
        let values = |axes: &Axes| shared.iter().map(|name| axes.get(*name).cloned()).collect::<Vec<_>>();
        let mut indexes = self.by_shared_axes.borrow_mut();
        let index = indexes.entry(shared.clone()).or_insert_with(|| {
            let mut index = ByValues::new();
            self.record.cells.iter().for_each(|old| index.entry(values(&old.axes)).or_default().push(old));
            index
        });
        let agreeing = index.get(&values(&cell.axes))?.iter().map(|old| self.placed(old));
        // A pass on another target mends nothing.
        let stands_for_it = |old: &CellResult| compares(old, cell) && (old.gfx == cell.gfx || old.is_good());
        agreeing.filter(|old| stands_for_it(old.result)).max_by_key(|old| {
            let CellResult { gfx, env, versions, signature, .. } = old.result;
            let is_alike = *env == cell.env && *versions == cell.versions;
            let same_host = old.host_name() == now.host_name();
            (*gfx == cell.gfx, is_alike, same_host, old.result.is_good(), *signature == cell.signature)
        })
    }

    /// An edit of the matrix redraws a sample, which then holds other cells. If it stood for this cell
    /// and never met its failure, its nearest pass is what the cell is compared with.
    pub fn sampled_in_place_of(&self, cell: &CellResult) -> Option<ResultInRun<'a>> {
        let RunRecord { run, cells, .. } = self.record;
        let stood_for_it = run.strength.is_some() && cell.is_bad() && run.has_shared_values_of(&cell.axes);
        if !stood_for_it || cells.iter().any(|old| old.is_bad() && old.signature == cell.signature) {
            return None;
        }
        let in_common = |old: &&CellResult| {
            old.axes.iter().filter(|(axis, label)| cell.axes.get(*axis) == Some(label)).count()
        };
        let passes = cells.iter().filter(|old| old.is_good() && old.is_baseline_for(cell));
        passes.max_by_key(in_common).map(|old| self.placed(old))
    }
}

impl RunInfo {
    /// Whether its matrix had just the cell's axes.
    pub fn has_axes_of(&self, cell: &Axes) -> bool {
        self.axes.len() == cell.len() && self.axes.iter().all(|axis| cell.contains_key(&axis.name))
    }

    /// Whether its matrix had the cell's value on each axis that both have. If not, the value is new,
    /// and no cell of an older matrix stands for this one.
    pub fn has_shared_values_of(&self, cell: &Axes) -> bool {
        self.axes.iter().all(|axis| cell.get(&axis.name).is_none_or(|label| axis.values.contains(label)))
    }
}

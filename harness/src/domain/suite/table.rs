//! A run's tests by cell.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::domain::model::{CellResult, Test, TestId, TestVerdict};

const PROBE_AXIS: &str = "probe";
const ABSENT: u32 = u32::MAX;

pub struct TestTable<'a> {
    /// Sorted.
    pub ids: Vec<&'a TestId>,
    pub columns: Vec<Column<'a>>,
    /// For each list of tests, each row's position in it.
    positions: Vec<Vec<u32>>,
    /// For each probe, whether any of its cells has the row's test.
    known: Vec<Vec<bool>>,
}

pub struct Column<'a> {
    /// The result's position in the run.
    pub result: usize,
    pub cell: &'a CellResult,
    /// Null for a cell whose suite never started.
    list: Option<usize>,
    probe: usize,
}

impl Column<'_> {
    pub fn has_run(&self) -> bool {
        self.list.is_some()
    }
}

impl<'a> TestTable<'a> {
    /// It has a column for each cell whose probe gave tests in any cell.
    pub fn new(cells: &'a [CellResult]) -> TestTable<'a> {
        let sheets = || cells.iter().filter_map(|cell| Some((cell, cell.sheet()?.list())));
        let lists: BTreeMap<&str, &[TestId]> =
            sheets().map(|(_, list)| (&*list.key, &list.ids[..])).collect();
        let ids = Vec::from_iter(lists.values().flat_map(|ids| *ids).collect::<BTreeSet<_>>());
        let place = |list: &&[TestId]| {
            let mut own = (0..).zip(*list).peekable();
            ids.iter().map(|id| own.next_if(|(_, own)| own == id).map_or(ABSENT, |(at, _)| at)).collect()
        };
        let positions: Vec<Vec<u32>> = lists.values().map(place).collect();
        let list_at: HashMap<&str, usize> = lists.into_keys().zip(0..).collect();
        let probes: BTreeSet<_> = sheets().map(|(cell, _)| cell.axes.get(PROBE_AXIS)).collect();
        let probe_at: HashMap<_, usize> = probes.into_iter().zip(0..).collect();
        let column = |(result, cell): (usize, &'a CellResult)| {
            let list = cell.sheet().map(|sheet| list_at[&*sheet.list().key]);
            Some(Column { result, cell, list, probe: *probe_at.get(&cell.axes.get(PROBE_AXIS))? })
        };
        let columns: Vec<Column> = cells.iter().enumerate().filter_map(column).collect();
        let mut known = vec![vec![false; ids.len()]; probe_at.len()];
        let pairs: BTreeSet<_> =
            columns.iter().filter_map(|column| Some((column.probe, column.list?))).collect();
        for (probe, list) in pairs {
            known[probe].iter_mut().zip(&positions[list]).for_each(|(known, at)| *known |= *at != ABSENT);
        }
        TestTable { ids, columns, positions, known }
    }

    fn position(&self, row: usize, column: &Column) -> Option<usize> {
        Some(self.positions[column.list?][row]).filter(|at| *at != ABSENT).map(|at| at as usize)
    }

    /// Null where the cell did not collect it.
    pub fn test(&self, row: usize, column: &Column<'a>) -> Option<Test<'a>> {
        Some(column.cell.sheet()?.at(self.position(row, column)?))
    }

    /// Null for a test of another probe. One that only other cells of this probe have is missing.
    pub fn verdict(&self, row: usize, column: &Column) -> Option<TestVerdict> {
        let own = self.position(row, column).zip(column.cell.sheet());
        own.map(|(at, sheet)| sheet.verdicts()[at])
            .or(self.known[column.probe][row].then_some(TestVerdict::Missing))
    }

    /// Whether the cells whose suites started disagree on it.
    pub fn differs(&self, row: usize) -> bool {
        let ran = self.columns.iter().filter(|column| column.has_run());
        let mut verdicts = ran.filter_map(|column| self.verdict(row, column));
        verdicts.next().is_some_and(|first| verdicts.any(|other| other != first))
    }

    /// The rows that differ, those with a failure first.
    pub fn differing(&self) -> Vec<usize> {
        let mut rows: Vec<usize> = (0..self.ids.len()).filter(|&row| self.differs(row)).collect();
        let fails = |row, column| self.verdict(row, column).is_some_and(TestVerdict::is_failure);
        rows.sort_by_cached_key(|&row| !self.columns.iter().any(|column| fails(row, column)));
        rows
    }
}

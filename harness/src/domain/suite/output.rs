//! The sheets of a run as `results.json` keeps them, beside the cells that name them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::domain::model::{CellResult, Sheet, StoredSheet, TestId, TestList, Tests};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sheets {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    test_lists: BTreeMap<String, Vec<TestId>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    test_sheets: BTreeMap<String, StoredSheet>,
}

impl Sheets {
    pub fn of(cells: &[CellResult]) -> Sheets {
        let mut sheets = Sheets::default();
        for Tests { key, sheet, .. } in cells.iter().filter_map(|cell| cell.tests.as_ref()) {
            sheets.test_lists.entry(sheet.list().key.clone()).or_insert_with(|| sheet.list().ids.clone());
            sheets.test_sheets.entry(key.clone()).or_insert_with(|| sheet.stored());
        }
        sheets
    }

    /// Gives each cell its sheet. Keys and counts are worked out again, since the file may be a stranger's.
    pub fn attach(mut self, cells: &mut [CellResult]) -> Result<(), &'static str> {
        let list = |(key, ids)| Some((key, Arc::new(TestList::new(ids)?)));
        let lists: Option<HashMap<_, _>> = self.test_lists.into_iter().map(list).collect();
        let lists = lists.ok_or("a list of tests is not sorted")?;
        let mut restored: HashMap<String, Tests> = HashMap::new();
        for tests in cells.iter_mut().filter_map(|cell| cell.tests.as_mut()) {
            if let Some(stored) = self.test_sheets.remove(&tests.key) {
                let list = lists.get(&stored.list).cloned().ok_or("a list of tests is missing")?;
                let sheet =
                    Sheet::restore(stored, list).ok_or("a cell's results do not fit its list of tests")?;
                restored.insert(tests.key.clone(), Tests::new(sheet, false));
            }
            let known = restored.get(&tests.key).ok_or("the results of a cell's tests are missing")?;
            *tests = Tests { decide: tests.decide, ..known.clone() };
        }
        Ok(())
    }
}

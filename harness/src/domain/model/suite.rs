//! The result of each test of a cell's suite, in a form that holds millions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::domain::names::{CellId, Kind, Signature};
use crate::util::digest::digest;

pub type TestId = Arc<str>;

const KEY_DIGITS: usize = 20;

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TestVerdict {
    Crash,
    Timeout,
    Fail,
    /// Collected, and never run.
    Missing,
    Flaky,
    /// It ran, but its end says nothing of the software on this cell's GPU.
    Unjudged,
    Skipped,
    Xfail,
    Pass,
}

impl TestVerdict {
    pub const ALL: [TestVerdict; 9] = {
        use TestVerdict::*;
        [Crash, Timeout, Fail, Missing, Flaky, Unjudged, Skipped, Xfail, Pass]
    };

    pub fn name(self) -> &'static str {
        ["crash", "timeout", "fail", "missing", "flaky", "unjudged", "skipped", "xfail", "pass"]
            [self as usize]
    }

    /// What stands for it in a stored sheet.
    pub fn letter(self) -> char {
        b"ctfmkusxp"[self as usize].into()
    }

    fn of_letter(letter: u8) -> Option<TestVerdict> {
        TestVerdict::ALL.into_iter().find(|verdict| verdict.letter() == char::from(letter))
    }
}

/// What a failed test did when it was run again in a process of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Alone {
    Fails,
    /// It passes, and was not seen to pass after the tests that had come before it.
    Passes,
    Flaky,
}

/// Why a test did not pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TestNote {
    /// The line that matters, or the reason for a skip.
    pub error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// `collect`, `setup`, `call` or `teardown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// Null if it was not run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alone: Option<Alone>,
    /// The test after which it fails, though it passes alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<TestId>,
    /// The reason of the `[[expect]]` rule that foresaw this failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    /// Whether it is unjudged because its GPU was virtual.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_real_gpu: bool,
    /// The failure that it has if a comparison with another cell lets that count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Box<TestDoubt>>,
    /// The comparison that did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TestDoubt {
    pub verdict: TestVerdict,
    pub note: TestNote,
}

/// A suite's ids, sorted. Most cells and nights share one list.
#[derive(Debug, Default, PartialEq)]
pub struct TestList {
    pub key: String,
    pub ids: Vec<TestId>,
}

impl TestList {
    /// Null unless the ids are sorted and distinct.
    pub fn new(ids: Vec<TestId>) -> Option<TestList> {
        ids.is_sorted_by(|a, b| a < b).then(|| TestList { key: digest(&ids, KEY_DIGITS), ids })
    }
}

/// One result for each test of a list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sheet {
    list: Arc<TestList>,
    verdicts: Vec<TestVerdict>,
    /// Each once.
    notes: Vec<TestNote>,
    /// A test's position, then its note's, by test.
    noted: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Test<'a> {
    pub id: &'a TestId,
    pub verdict: TestVerdict,
    pub note: Option<&'a TestNote>,
}

pub type TestEnding = (TestVerdict, Option<TestNote>);

impl Test<'_> {
    pub fn ending(self) -> TestEnding {
        (self.verdict, self.note.cloned())
    }
}

/// A sheet as the store and `results.json` keep it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredSheet {
    /// The key of its list.
    pub list: String,
    /// A letter for each test.
    pub verdicts: String,
    pub notes: Vec<TestNote>,
    /// Pairs such as `17:0`, of a test's position and its note's.
    pub noted: String,
}

impl Sheet {
    /// Of a test that is given twice, the worse result counts.
    pub fn new(mut tests: Vec<(TestId, TestEnding)>) -> Sheet {
        tests.sort_by(|(a, (one, _)), (b, (other, _))| (a, one).cmp(&(b, other)));
        tests.dedup_by(|later, first| later.0 == first.0);
        let (ids, endings): (Vec<_>, Vec<_>) = tests.into_iter().unzip();
        Sheet::over(Arc::new(TestList::new(ids).unwrap_or_default()), endings.into_iter())
    }

    fn over(list: Arc<TestList>, endings: impl Iterator<Item = TestEnding>) -> Sheet {
        let (mut sheet, mut known) = (Sheet { list, ..Default::default() }, HashMap::new());
        for (position, (verdict, note)) in (0..).zip(endings) {
            sheet.verdicts.push(verdict);
            let Some(note) = note else { continue };
            let at = *known.entry(note).or_insert_with_key(|note| {
                sheet.notes.push(note.clone());
                sheet.notes.len() as u32 - 1
            });
            sheet.noted.push((position, at));
        }
        sheet
    }

    /// The same tests, with other results.
    pub fn map(&self, change: impl FnMut(Test) -> TestEnding) -> Sheet {
        Sheet::over(Arc::clone(&self.list), self.iter().map(change))
    }

    pub fn list(&self) -> &Arc<TestList> {
        &self.list
    }

    /// Takes another copy of its own list, to save the memory of one.
    pub fn share(&mut self, list: &Arc<TestList>) {
        if list.key == self.list.key {
            self.list = Arc::clone(list);
        }
    }

    pub fn verdicts(&self) -> &[TestVerdict] {
        &self.verdicts
    }

    pub fn notes(&self) -> &[TestNote] {
        &self.notes
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = Test<'_>> {
        let mut noted = self.noted.iter().peekable();
        (0..).zip(self.list.ids.iter().zip(&self.verdicts)).map(move |(position, (id, &verdict))| {
            let note = noted.next_if(|(test, _)| *test == position);
            Test { id, verdict, note: note.map(|(_, at)| &self.notes[*at as usize]) }
        })
    }

    pub fn at(&self, position: usize) -> Test<'_> {
        let noted = self.noted.binary_search_by_key(&position, |(test, _)| *test as usize).ok();
        let note = noted.map(|at| &self.notes[self.noted[at].1 as usize]);
        Test { id: &self.list.ids[position], verdict: self.verdicts[position], note }
    }

    pub fn get(&self, id: &str) -> Option<Test<'_>> {
        self.list.ids.binary_search_by(|known| (**known).cmp(id)).ok().map(|position| self.at(position))
    }

    /// Each test of either sheet, with its result in this one and in the other.
    pub fn beside<'a>(
        &'a self,
        other: &'a Sheet,
    ) -> impl Iterator<Item = (Option<Test<'a>>, Option<Test<'a>>)> {
        let (mut ours, mut theirs) = (self.iter().peekable(), other.iter().peekable());
        let is_same_list = self.list.key == other.list.key;
        std::iter::from_fn(move || {
            let order = match (ours.peek(), theirs.peek()) {
                (None, None) => return None,
                (Some(one), Some(other)) if !is_same_list => one.id.cmp(other.id),
                _ => std::cmp::Ordering::Equal,
            };
            Some((ours.next_if(|_| order.is_le()), theirs.next_if(|_| order.is_ge())))
        })
    }

    pub fn stored(&self) -> StoredSheet {
        let pairs: Vec<String> = self.noted.iter().map(|(test, note)| format!("{test}:{note}")).collect();
        StoredSheet {
            list: self.list.key.clone(),
            verdicts: self.verdicts.iter().map(|verdict| verdict.letter()).collect(),
            notes: self.notes.clone(),
            noted: pairs.join(" "),
        }
    }

    /// Null if the parts do not fit together.
    pub fn restore(stored: StoredSheet, list: Arc<TestList>) -> Option<Sheet> {
        let verdicts: Vec<_> = stored.verdicts.bytes().map(TestVerdict::of_letter).collect::<Option<_>>()?;
        let pair = |text: &str| {
            let (test, note) = text.split_once(':')?;
            let (test, note): (u32, u32) = (test.parse().ok()?, note.parse().ok()?);
            ((test as usize) < verdicts.len() && (note as usize) < stored.notes.len()).then_some((test, note))
        };
        let noted: Vec<_> = stored.noted.split_whitespace().map(pair).collect::<Option<_>>()?;
        let fits = verdicts.len() == list.ids.len() && noted.is_sorted_by(|a, b| a.0 < b.0);
        fits.then_some(Sheet { list, verdicts, notes: stored.notes, noted })
    }
}

/// A cell's tests. The sheet is kept apart, once for all the results that have the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tests {
    /// A digest of the sheet.
    pub key: String,
    pub counts: BTreeMap<TestVerdict, usize>,
    /// Whether the cell's failure is that of its tests, not one of the suite as a whole.
    pub decide: bool,
    #[serde(skip)]
    pub sheet: Arc<Sheet>,
}

impl Tests {
    pub fn new(sheet: Sheet, decide: bool) -> Tests {
        let mut tally = [0; TestVerdict::ALL.len()];
        sheet.verdicts.iter().for_each(|verdict| tally[*verdict as usize] += 1);
        let counts = TestVerdict::ALL.into_iter().zip(tally).filter(|(_, count)| *count > 0).collect();
        Tests { key: digest(&sheet.stored(), KEY_DIGITS), counts, decide, sheet: Arc::new(sheet) }
    }

    pub fn count(&self, verdict: TestVerdict) -> usize {
        self.counts.get(&verdict).copied().unwrap_or(0)
    }
}

/// The last nights of a matrix's tests.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TestHistory {
    /// Newest first.
    pub changes: Vec<TestChange>,
    /// For each cell, the oldest run that was read.
    pub first_runs: BTreeMap<CellId, u32>,
}

/// A test whose result in a cell differs from that of the night before. A side is null where it was not collected.
#[derive(Clone, Debug, PartialEq)]
pub struct TestChange {
    pub test: TestId,
    pub cell: CellId,
    /// An index into `History::runs`.
    pub run: u32,
    /// The run before that in which the cell had tests.
    pub earlier_run: u32,
    pub before: Option<TestVerdict>,
    pub after: Option<TestVerdict>,
}

impl TestChange {
    pub fn between(
        before: &Sheet,
        after: &Sheet,
        cell: &CellId,
        [earlier_run, run]: [u32; 2],
    ) -> Vec<TestChange> {
        let change = |(old, new): (Option<Test>, Option<Test>)| {
            let [before, after] = [old, new].map(|test| test.map(|test| test.verdict));
            let test = old.or(new).filter(|_| before != after)?.id.clone();
            Some(TestChange { test, cell: cell.clone(), run, earlier_run, before, after })
        };
        before.beside(after).filter_map(change).collect()
    }
}

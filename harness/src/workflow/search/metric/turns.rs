//! Runs the two sides of a comparison in turns, and keeps the results for the cell's other metrics.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::domain::metrics::{Series, hardware};
use crate::domain::model::CellResult;
use crate::util::digest::digest;
use crate::workflow::runner::{Request, Runner};
use crate::workflow::search::Searcher;

/// Runs that led to a choice cannot also check it, so each purpose has its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Ends,
    Narrowing,
    Confirming,
}

/// A result for each side.
type Round = Vec<CellResult>;

/// Every round so far.
#[derive(Default)]
pub struct Measurements {
    rounds: RefCell<HashMap<(String, Purpose), Vec<Round>>>,
    runs: Cell<usize>,
}

impl Measurements {
    pub fn runs(&self) -> usize {
        self.runs.get()
    }
}

pub struct Turns<'t, const SIDES: usize> {
    searcher: &'t Searcher<'t>,
    sides: [&'t Request; SIDES],
    key: (String, Purpose),
    hardware: &'t str,
    /// Whether the samples of a run that failed count too.
    pub takes_failures: bool,
    /// How many rounds have been handed out.
    used: usize,
}

impl<'t, const SIDES: usize> Turns<'t, SIDES> {
    pub fn new(
        searcher: &'t Searcher,
        sides: [&'t Request; SIDES],
        purpose: Purpose,
        hardware: &'t str,
    ) -> Self {
        let key = (digest(&Vec::from(sides.map(|side| (&side.cell, &side.locked))), 24), purpose);
        Turns { searcher, sides, key, hardware, takes_failures: false, used: 0 }
    }

    pub fn first_results(&self) -> Result<[CellResult; SIDES]> {
        let round = self.rounds(0..1)?.swap_remove(0);
        round.try_into().ok().context("a round lacks a side")
    }

    /// The metric's samples from the next rounds. Null if a side has none.
    pub fn more(&mut self, metric: &str, rounds: usize) -> Result<Option<[Series; SIDES]>> {
        let results = self.rounds(self.used..self.used + rounds)?;
        self.used += rounds;
        let counts = |result: &&CellResult| {
            (self.takes_failures || result.has_sound_metrics()) && hardware(result) == self.hardware
        };
        let sides: [Series; SIDES] = std::array::from_fn(|side| {
            let results = results.iter().map(|round| &round[side]).filter(counts);
            Series::of_runs(results.filter_map(|result| result.metrics.get(metric).cloned()))
        });
        Ok(Some(sides).filter(|sides| !sides.iter().any(Series::is_empty)))
    }

    fn rounds(&self, wanted: std::ops::Range<usize>) -> Result<Vec<Vec<CellResult>>> {
        let Measurements { rounds, runs } = &self.searcher.measurements;
        let mut rounds = rounds.borrow_mut();
        let done = rounds.entry(self.key.clone()).or_default();
        let requests = (done.len()..wanted.end).flat_map(|round| {
            self.sides.map(|side| Request {
                round: round as u32 + 1,
                reuse: false,
                repeat: 1,
                ..side.clone()
            })
        });
        let requests: Vec<Request> = requests.collect();
        if !requests.is_empty() {
            let runner = Runner { rerun: Vec::new(), ..self.searcher.runner };
            let results =
                runner.run(&self.searcher.steps, &requests)?.into_iter().collect::<Option<Vec<_>>>();
            let results = results.context("the search was interrupted")?;
            runs.set(runs.get() + results.iter().filter(|result| result.verdict.probe_ran()).count());
            done.extend(results.chunks(SIDES).map(<[CellResult]>::to_vec));
        }
        Ok(done[wanted].to_vec())
    }
}

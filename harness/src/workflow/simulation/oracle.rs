//! Holds each morning's answers against the planted truth.

use std::collections::{BTreeMap, BTreeSet};

use super::Tally;
use super::guilt::{self, Guilt};
use super::history::History;
use super::nightly::Morning;
use crate::domain::exit::Exit;
use crate::domain::model::{Axes, CellResult, Culprit, Search, Verdict};
use crate::domain::spec::title;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    InnocentBlamed,
    WrongRelease,
    GreenOverRegression,
    GreenOverLostShard,
    /// A cell with a steady fault is shown as anything but failing.
    FailureHidden,
    CommandFailed,
    /// A steady fault was neither named nor suspected. Only a few of these are allowed.
    Unexplained,
}

#[derive(Default)]
pub struct Oracle {
    /// Each cell that has been reported, oldest first, and whether it was good.
    reported: Vec<(Axes, bool)>,
    /// The steady faults that have turned a good cell bad.
    shown: BTreeSet<usize>,
    pub tally: Tally,
    pub violations: Vec<(Violation, String)>,
}

impl Oracle {
    pub fn check(&mut self, history: &History, morning: &Morning, lost_a_shard: bool) {
        self.tally.nights += 1;
        if lost_a_shard {
            self.tally.lost_shards += 1;
            if morning.gate == Exit::Success {
                self.violations.push((Violation::GreenOverLostShard, String::new()));
            }
        }
        let mut tonight = Vec::new();
        let mut new_faults: BTreeMap<usize, Vec<&CellResult>> = BTreeMap::new();
        for cell in &morning.record.cells {
            let Some(setting) = history.project.setting(&cell.axes, &history.index) else {
                self.violations.push((Violation::CommandFailed, format!("no cell is {}", title(&cell.axes))));
                continue;
            };
            let Some((at, fault)) = history.faults_in(&setting).find(|(_, fault)| fault.is_steady()) else {
                self.tally.chance_failures += usize::from(cell.is_bad());
                // A cell that failed by chance each time was reported as failing, and cannot regress.
                tonight.push((cell.axes.clone(), cell.is_good() || cell.verdict == Verdict::Flaky));
                self.check_culprits(history, morning, cell);
                continue;
            };
            tonight.push((cell.axes.clone(), false));
            if cell.verdict != Verdict::Fail {
                let what = format!("{} is {}", title(&cell.axes), cell.verdict.name());
                self.violations.push((Violation::FailureHidden, what));
            }
            if self.was_good(&cell.axes) {
                self.tally.regressions += 1;
                if morning.gate == Exit::Success {
                    self.violations.push((Violation::GreenOverRegression, title(&cell.axes)));
                }
                if !self.shown.contains(&at) && cell.error.as_ref() == Some(&fault.error) {
                    new_faults.entry(at).or_default().push(cell);
                }
            }
            self.check_culprits(history, morning, cell);
        }
        new_faults.into_iter().for_each(|(at, cells)| self.score(history, morning, at, &cells));
        self.reported.extend(tonight);
    }

    /// By its own last report, or else by those of the newest cells that agree with it on the shared axes.
    fn was_good(&self, cell: &Axes) -> bool {
        let agrees =
            |old: &Axes| old.iter().all(|(axis, label)| cell.get(axis).is_none_or(|own| own == label));
        let last_reports: BTreeMap<&Axes, bool> =
            self.reported.iter().map(|(old, good)| (old, *good)).collect();
        let Some((newest, _)) = self.reported.iter().rfind(|(old, _)| agrees(old)) else { return false };
        last_reports.iter().all(|(old, good)| *good || !agrees(old) || !old.keys().eq(newest.keys()))
    }

    /// Those of the report's searches, and those that `diff` shows.
    fn check_culprits(&mut self, history: &History, morning: &Morning, cell: &CellResult) {
        let diff = &morning.diff;
        let changes = [&diff.regressions, &diff.changed, &diff.new, &diff.flaky].into_iter().flatten();
        let mut answers: Vec<(&Vec<Culprit>, bool)> =
            searches_of(morning, cell).map(|search| (&search.culprits, search.confirmed)).collect();
        for change in changes.filter(|change| change.id == cell.id) {
            if answers.iter().all(|(culprits, _)| **culprits != change.culprits) {
                answers.push((&change.culprits, false));
            }
        }
        let Some(setting) = history.project.setting(&cell.axes, &history.index) else { return };
        let lurking = || history.faults_in(&setting).map(|(_, fault)| fault);
        let is_steady = lurking().any(|fault| fault.is_steady() && cell.error.as_ref() == Some(&fault.error));
        for (culprits, confirmed) in answers {
            // Of axes that could only be changed together, one must be to blame.
            let guilt_of = |culprit: &Culprit| {
                let is_with =
                    |other: &&Culprit| *other == culprit || culprit.together_with.contains(&other.axis);
                let group = culprits.iter().filter(is_with);
                let each =
                    group.flat_map(|one| lurking().map(|fault| guilt::of(one, fault, &cell.axes, history)));
                each.max().unwrap_or(Guilt::Innocent)
            };
            let Some((guilt, culprit)) =
                culprits.iter().map(|one| (guilt_of(one), one)).min_by_key(|pair| pair.0)
            else {
                continue;
            };
            self.tally.answers += 1;
            let violation = match guilt {
                Guilt::Innocent => Violation::InnocentBlamed,
                Guilt::WrongRelease => Violation::WrongRelease,
                Guilt::BroughtIt | Guilt::Guilty => continue,
            };
            if is_steady {
                let Culprit { axis, good, bad, .. } = culprit;
                let what =
                    format!("{axis} {good} -> {bad} for {}, confirmed: {confirmed}", title(&cell.axes));
                self.violations.push((violation, what));
            } else {
                self.tally.chance_failures_misblamed += usize::from(confirmed);
            }
        }
    }

    /// Was the fault explained on the night on which it first turned these good cells bad?
    fn score(&mut self, history: &History, morning: &Morning, at: usize, cells: &[&CellResult]) {
        let fault = &history.faults[at];
        let searches =
            || cells.iter().flat_map(|cell| searches_of(morning, cell).map(move |one| (cell, one)));
        let is_named = searches().any(|(cell, search)| {
            search.culprits.iter().any(|one| guilt::of(one, fault, &cell.axes, history) == Guilt::Guilty)
        });
        let is_suspected = searches()
            .flat_map(|(_, search)| &search.suspects)
            .any(|suspect| fault.conditions.iter().any(|condition| condition.name() == suspect.fact));
        if !is_named && !is_suspected {
            self.violations.push((Violation::Unexplained, fault.error.clone()));
        }
        self.shown.insert(at);
        self.tally.faults += 1;
        self.tally.named += usize::from(is_named);
        self.tally.suspected += usize::from(is_suspected && !is_named);
    }
}

fn searches_of<'a>(morning: &'a Morning, cell: &'a CellResult) -> impl Iterator<Item = &'a Search> {
    morning
        .record
        .searches
        .iter()
        .filter(|search| search.cell == cell.id || search.alike.contains(&cell.axes))
}

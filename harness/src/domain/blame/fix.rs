//! The search for the smallest change that makes a failing point pass.

use std::collections::BTreeSet;

use super::binary_search::boundary;
use super::confirm::{Confirmation, confirm, test_steadiness};
use super::find_pass::{any_pass, first_pass, single_changes, stored_passes};
use super::ledger::{Ledger, Searching, Stop};
use super::oracle::{BadEnd, Options, Oracle, Report};
use super::space::{Point, Space, differing};
use crate::domain::model::StepOutcome::{OtherFailure, Pass, SameFailure};
use crate::domain::names::Signature;

/// How often a cure may be refuted before the search gives up.
const MOST_ROUNDS: usize = 40;
/// How many of the first workarounds are tried in every pair and triple.
const MOST_COMBINED: usize = 16;

/// An axis, and the value to give it.
pub type Change = (usize, usize);

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    Found(Cure),
    /// The bad point does not show the failure.
    Bad(BadEnd),
    /// Nothing passed within `Options::budget`.
    NotFound,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cure {
    pub point: Point,
    /// How it differs from the bad point, in the order of the axes.
    pub changes: Vec<Change>,
    /// The workarounds, by index, that are the first to hold one of the changes.
    pub workarounds: Vec<usize>,
    /// False if `Options::max_runs` was reached first, so that some change may be needless.
    pub minimal: bool,
    /// False if the confirming run was untestable, or there was no run left for it.
    pub confirmed: bool,
    /// Stated only for a flaky failure: one minus the chance that luck would give such passes.
    pub confidence: Option<f64>,
}

/// Finds a change to `bad` that passes and has no needless part. It tries the `workarounds` in
/// order, then together, then the space's own values.
pub fn fix(
    space: &Space,
    bad: &[usize],
    workarounds: &[Vec<Change>],
    options: &Options,
    oracle: &mut dyn Oracle,
) -> anyhow::Result<Report<Remedy>> {
    let mut ledger = Ledger::new(space, options, oracle);
    let finding = FixSearch { ledger: &mut ledger, bad, workarounds }.search();
    ledger.report(finding, Remedy::NotFound, space.size())
}

struct FixSearch<'r, 'a> {
    ledger: &'r mut Ledger<'a>,
    bad: &'r [usize],
    workarounds: &'r [Vec<Change>],
}

impl FixSearch<'_, '_> {
    fn search(&mut self) -> Searching<Remedy> {
        if let Some(end) = self.ledger.check_bad(self.bad)? {
            return Ok(Remedy::Bad(end));
        }
        let limit = self.ledger.tried().saturating_add(self.ledger.options.budget);
        for _ in 0..MOST_ROUNDS {
            let Some(mut point) = self.any_cure(limit)? else { break };
            let minimised = self.minimise(&mut point);
            let minimal = minimised.is_ok();
            let (fails, passes) = ([self.bad.to_vec()], [point.clone()]);
            // A cure means nothing if the failure has gone by itself since it was stored.
            let stale = fails.iter().filter(|bad| self.ledger.count_fresh(bad, SameFailure) == 0);
            let rerun: Vec<Point> = passes.iter().chain(stale).cloned().collect();
            let (confirmed, confidence) = match minimised
                .and_then(|()| test_steadiness(self.ledger, &fails[0], &rerun, 0))
                .and_then(|()| confirm(self.ledger, &fails, &passes, &rerun))
            {
                Ok(Confirmation::Stands { confirmed, confidence }) => (confirmed, confidence),
                Ok(Confirmation::Refuted) => continue,
                Ok(Confirmation::Vanished(_)) => return Ok(Remedy::Bad(BadEnd::Passes)),
                Err(Stop::OutOfRuns) if !self.ledger.is_flaky() && self.ledger.seen(&point) == Some(Pass) => {
                    (false, None)
                }
                Err(stop) => return Err(stop),
            };
            let changes: Vec<Change> =
                differing(self.bad, &point).into_iter().map(|at| (at, point[at])).collect();
            let sources: BTreeSet<usize> =
                changes.iter().filter_map(|change| self.source_of(change)).collect();
            let workarounds = sources.into_iter().collect();
            return Ok(Remedy::Found(Cure { point, changes, workarounds, minimal, confirmed, confidence }));
        }
        Ok(Remedy::NotFound)
    }

    fn source_of(&self, change: &Change) -> Option<usize> {
        self.workarounds.iter().position(|workaround| workaround.contains(change))
    }

    /// Adds to `base` each of the workarounds that undoes none of the changes so far.
    fn apply(&self, base: &[usize], chosen: impl IntoIterator<Item = usize>) -> Point {
        let mut point = base.to_vec();
        for changes in chosen.into_iter().map(|index| &self.workarounds[index]) {
            if changes.iter().all(|&(axis, value)| point[axis] == self.bad[axis] || point[axis] == value) {
                let mut next = point.clone();
                changes.iter().for_each(|&(axis, value)| next[axis] = value);
                if self.ledger.space.allows(&next) {
                    point = next;
                }
            }
        }
        point
    }

    /// The limit for a stage that may spend one of `parts` of what is left of the budget.
    fn share(&self, limit: usize, parts: usize) -> usize {
        self.ledger.tried() + limit.saturating_sub(self.ledger.tried()).div_ceil(parts)
    }

    fn any_cure(&mut self, limit: usize) -> Searching<Option<Point>> {
        let (space, bad) = (self.ledger.space, self.bad);
        if let Some(cure) = self.by_workarounds(limit)? {
            return Ok(Some(cure));
        }
        let mut stored = stored_passes(self.ledger, bad);
        stored.retain(|point| differing(bad, point).len() == 1);
        let share = self.share(limit, 3);
        if let Some(cure) =
            first_pass(self.ledger, stored.into_iter().chain(single_changes(space, bad, 2)), share)?
        {
            return Ok(Some(cure));
        }
        let share = self.share(limit, 2);
        if let Some(cure) = self.by_steps(share, |_, step| single_changes(space, step, 2))? {
            return Ok(Some(cure));
        }
        any_pass(self.ledger, bad, limit)
    }

    fn by_workarounds(&mut self, limit: usize) -> Searching<Option<Point>> {
        let (bad, all) = (self.bad, 0..self.workarounds.len());
        let each_added = |fixer: &Self, base: &[usize]| {
            all.clone().map(|index| fixer.apply(base, [index])).collect::<Vec<_>>()
        };
        let alone = each_added(self, bad);
        if let Some(cure) = first_pass(self.ledger, alone.clone(), limit)? {
            return Ok(Some(cure));
        }
        // As many as go together: first leaving out those that changed the outcome, which may harm.
        let quiet: Vec<usize> =
            all.clone().filter(|&at| self.ledger.seen(&alone[at]) == Some(SameFailure)).collect();
        let mut heaps: Vec<Point> =
            alone.iter().map(|first| self.apply(first, quiet.iter().copied())).collect();
        heaps.extend(alone.iter().map(|first| self.apply(first, all.clone())));
        // A third of what is left stays for the space's own values.
        let limit = limit - limit.saturating_sub(self.ledger.tried()) / 3;
        if let Some(cure) = first_pass(self.ledger, heaps, limit)? {
            return Ok(Some(cure));
        }
        if let Some(cure) = self.by_steps(limit, each_added)? {
            return Ok(Some(cure));
        }
        let count = all.len().min(MOST_COMBINED);
        let pairs = || (0..count).flat_map(|b| (0..b).map(move |a| vec![a, b]));
        let triples = pairs().flat_map(|pair| (0..pair[0]).map(move |first| vec![first, pair[0], pair[1]]));
        let combined: Vec<Point> = pairs().chain(triples).map(|chosen| self.apply(bad, chosen)).collect();
        first_pass(self.ledger, combined, limit)
    }

    /// A change that gives another failure may have cured this one and bared the next, so the
    /// nearest point with each new signature is tried as a start.
    fn by_steps(
        &mut self,
        limit: usize,
        next: impl Fn(&Self, &[usize]) -> Vec<Point>,
    ) -> Searching<Option<Point>> {
        let mut followed: BTreeSet<Signature> = BTreeSet::new();
        loop {
            let ledger = &*self.ledger;
            let step = ledger
                .points_seen(OtherFailure)
                .filter_map(|point| Some((point, ledger.failure(point)?)))
                .filter(|(_, signature)| !followed.contains(*signature))
                .min_by_key(|(point, _)| ledger.space.distance(self.bad, point));
            let Some((step, signature)) = step else { return Ok(None) };
            followed.insert(signature.clone());
            let points = next(self, step);
            if let Some(cure) = first_pass(self.ledger, points, limit)? {
                return Ok(Some(cure));
            }
        }
    }

    /// Takes back every change that the pass does not need, and shortens the moves of versions.
    fn minimise(&mut self, cure: &mut Point) -> Searching<()> {
        let (space, bad) = (self.ledger.space, self.bad);
        loop {
            let before = cure.clone();
            let mut size = differing(cure, bad).len();
            while size > 1 {
                size = size.div_ceil(2);
                for axes in differing(cure, bad).chunks(size) {
                    let smaller = space.shift(cure, axes, bad, &[]);
                    if self.ledger.judge(&smaller)? == Pass {
                        *cure = smaller;
                    }
                }
            }
            if *cure != before {
                continue;
            }
            for axis in differing(cure, bad) {
                if self.source_of(&(axis, cure[axis])).is_none() {
                    let path = space.axes[axis].path(bad[axis], cure[axis]);
                    cure[axis] = boundary(self.ledger, cure, axis, &path)?.good.unwrap_or(cure[axis]);
                }
            }
            if *cure == before {
                return Ok(());
            }
        }
    }
}

//! One cell that passed once and failed once: which of the inputs that moved is to blame?

use std::sync::Arc;

use anyhow::Result;

use super::cells::{Axis, Cells, Effect, Value};
use super::moved::{self, Moved};
use super::trials::Trials;
use super::{Searcher, elsewhere, findings};
use crate::domain::blame::{self, BadEnd, Finding};
use crate::domain::difference::{self, Circumstances, PackageChange};
use crate::domain::model::{CellResult, Environment, Host, RunRecord, Search, StepOutcome};
use crate::domain::plan;
use crate::store::Store;
use crate::util::digest::digest;
use crate::util::text::listed_with_and;

/// A result with what it ran in and on.
#[derive(Clone, Debug)]
pub struct Side {
    pub result: CellResult,
    pub environment: Option<Environment>,
    pub host: Option<Host>,
}

impl Side {
    pub fn of(record: &RunRecord, result: &CellResult) -> Side {
        let (environment, host) = (record.environment_of(result), record.host_of(result));
        Side { result: result.clone(), environment: environment.cloned(), host: host.cloned() }
    }

    pub fn circumstances(&self) -> Circumstances<'_> {
        Circumstances {
            result: &self.result,
            environment: self.environment.as_ref(),
            host: self.host.as_ref(),
        }
    }

    pub fn stored(store: &Store, result: &CellResult) -> Result<Side> {
        let environment = result.environment.as_deref().map(|key| store.document(key)).transpose()?;
        let host = result.host.as_deref().map(|key| store.document(key)).transpose()?;
        Ok(Side { result: result.clone(), environment: environment.flatten(), host: host.flatten() })
    }
}

/// Confirms that the matrix's `cell` has gone from `good` to `bad` by running both environments here,
/// and bisects over what moved, down to neighbouring releases: the packages, named or not, and the
/// image if the old one can still be had. The caller stores the search.
pub fn regression(searcher: &Searcher, cell: &[usize], good: &Side, bad: &Side) -> Result<Search> {
    let mut search = Search::starting_from(&bad.result);
    between(searcher, cell, good, bad, &mut search)?;
    findings::conclude(&mut search);
    Ok(search)
}

pub(super) fn between(
    searcher: &Searcher,
    cell: &[usize],
    good: &Side,
    bad: &Side,
    search: &mut Search,
) -> Result<()> {
    let installed = |side: &Side| side.environment.clone().filter(|found| found.unresolved.is_none());
    let (Some(passing), Some(failing)) = (installed(good), installed(bad)) else {
        search.answer =
            "One side has no installed packages on record, so there are none to compare.".to_owned();
        return Ok(());
    };
    let sides = Sides { searcher, cell, good, bad, passing: Arc::new(passing), failing: Arc::new(failing) };
    let image = moved::image(&sides.passing, &sides.failing);
    let has_image_moved = image.is_some();
    if !sides.search(image, search)? && has_image_moved {
        search.notes.push("The image differs too, but the other one could not be run here.".to_owned());
        sides.search(None, search)?;
    }
    Ok(())
}

struct Sides<'a> {
    searcher: &'a Searcher<'a>,
    cell: &'a [usize],
    good: &'a Side,
    bad: &'a Side,
    passing: Arc<Environment>,
    failing: Arc<Environment>,
}

impl Sides<'_> {
    /// False if the harness could not run one of the ends.
    fn search(&self, image: Option<Moved>, search: &mut Search) -> Result<bool> {
        let (searcher, spec) = (self.searcher, plan::spec(self.searcher.matrix, self.cell).environment);
        let mut cells = Cells::of_ends(searcher.matrix, &[self.cell]);
        let (mut good, mut bad) = (cells.point(self.cell), cells.point(self.cell));
        let pairs = moved::pairs(&self.passing, &self.failing).into_iter();
        let mut axes: Vec<Moved> =
            pairs.map(|pair| moved::package(searcher, &spec, pair, &mut search.notes)).collect();
        if axes.is_empty() {
            axes.extend(self.files());
        }
        let has_image_axis = image.is_some();
        moved::extend(&mut cells, &mut good, &mut bad, axes.into_iter().chain(image));
        cells.locks = vec![(bad.clone(), self.failing.clone()), (good.clone(), self.passing.clone())];
        if has_image_axis {
            // With only the image changed, the packages are still one side's own.
            let with_image_of = |packages: &[usize], image: &[usize]| {
                [&packages[..packages.len() - 1], &image[image.len() - 1..]].concat()
            };
            if self.passing.python == self.failing.python {
                cells.locks.push((with_image_of(&good, &bad), self.passing.clone()));
                cells.locks.push((with_image_of(&bad, &good), self.failing.clone()));
            }
        }
        let mut trials = Trials::new(searcher, cells);
        trials.seek(&self.bad.result);
        let finding = if good == bad {
            self.run_again(&mut trials, &bad)?
        } else {
            let (space, options) = (trials.cells.space(), trials.options());
            let report = blame::bisect(&space, Some(&good), &bad, &options, &mut trials)?;
            trials.absorb(&report);
            search.candidates = report.candidates;
            report.finding
        };
        trials.add_steps(search);
        search.blocked = false;
        findings::add_finding(search, &trials, &finding, Some(&good), &bad);
        let is_same_here = match &finding {
            Finding::GoodFails(signature) => Some(signature) == self.bad.result.signature.as_ref(),
            Finding::Bad(BadEnd::Passes) => true,
            _ => false,
        };
        if is_same_here {
            self.blame_the_rest(search, has_image_axis, finding == Finding::Bad(BadEnd::Passes));
        }
        Ok(!search.blocked)
    }

    /// With nothing moved there is one cell, which is as good as it is bad.
    fn run_again(&self, trials: &mut Trials, point: &[usize]) -> Result<Finding> {
        trials.run_afresh(point)?;
        let signature = trials.result(point).and_then(|result| result.signature.clone()).unwrap_or_default();
        Ok(match trials.step_outcome_at(point) {
            StepOutcome::Pass => Finding::Bad(BadEnd::Passes),
            StepOutcome::SameFailure => Finding::GoodFails(signature),
            StepOutcome::OtherFailure => Finding::Bad(BadEnd::FailsOtherwise(signature)),
            StepOutcome::Untestable => Finding::Bad(BadEnd::Untestable),
        })
    }

    /// Where no version moved, a wheel may still have been built again under its old one.
    fn files(&self) -> Option<Moved> {
        let rebuilt = |change| match change {
            PackageChange::Rebuilt(_, package) => Some(&package.name),
            _ => None,
        };
        let names: Vec<&String> =
            difference::packages(&self.passing, &self.failing).into_iter().filter_map(rebuilt).collect();
        if names.is_empty() || self.passing.python != self.failing.python {
            return None;
        }
        let value = |side: &Environment| Value {
            label: format!("build-{}", digest(&side.packages, 8)),
            effect: Effect::Locked,
        };
        let values = vec![value(&self.passing), value(&self.failing)];
        Some(Moved {
            axis: Axis { name: listed_with_and(names).into(), values, ..Default::default() },
            good: 0,
            bad: 1,
        })
    }

    /// What was run here makes no difference, which leaves what could not be varied.
    fn blame_the_rest(&self, search: &mut Search, was_image_varied: bool, passes_here: bool) {
        search.suspects = elsewhere::host_suspects(self.good, self.bad);
        let is_host = !search.suspects.is_empty();
        let image = elsewhere::image_suspect(self.good, self.bad).filter(|_| !was_image_varied);
        search.answer = match (is_host, &image, passes_here) {
            (true, None, _) => elsewhere::OUTSIDE,
            (true, Some(_), _) => "The packages make no difference, so the cause is in the image or outside the container.",
            (false, Some(_), false) => "The packages that passed now fail too, which leaves the image.",
            (false, _, true) => "The failure did not happen again with the same packages, so it may be flaky.",
            (false, None, false) => {
                "The packages that passed now fail too, on the same host. The probe or the matrix has changed, \
                 or the failure is flaky."
            }
        }
        .to_owned();
        search.suspects.extend(image.filter(|_| is_host || !passes_here));
    }
}

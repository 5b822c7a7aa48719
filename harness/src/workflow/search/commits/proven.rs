//! The two runs that prove a culprit, kept so that a search of its commits can start from them.

use anyhow::Result;

use crate::domain::blame::Edge;
use crate::domain::build::is_commit_id;
use crate::domain::matrix::Point;
use crate::domain::model::{CellResult, Environment, Origin, Package};
use crate::domain::spec::{EnvironmentSpec, Source};
use crate::workflow::runner::Request;
use crate::workflow::search::Searcher;
use crate::workflow::search::cells::{Axis, Effect};
use crate::workflow::search::trials::Trials;

/// Each pair has the pass first.
pub struct Proven {
    /// The failing cell of the matrix, and the search's own axes with only the values that it had.
    pub(super) cell: Point,
    pub(super) additions: Vec<Axis>,
    pub(super) requests: [Request; 2],
    pub(super) specs: [EnvironmentSpec; 2],
    pub(super) results: [CellResult; 2],
    pub(super) environments: [Option<Environment>; 2],
    pub(super) may_avoid_gpu: bool,
}

impl Proven {
    /// A later edge on the same axis is a narrower one, and takes the place of this.
    pub fn keep(searcher: &Searcher, trials: &Trials, edge: &Edge) -> Result<()> {
        let (Some(pass), Some(failure)) = (trials.result(&edge.passes), trials.result(&edge.fails)) else {
            return Ok(());
        };
        let addition =
            |(axis, &value): (&Axis, &usize)| {
                let value = &axis.values[value];
                (!matches!(value.effect, Effect::Listed(_) | Effect::Nothing | Effect::Cell(_))).then(|| {
                    Axis { name: axis.name.clone(), values: vec![value.clone()], ..Default::default() }
                })
            };
        let requests = [&edge.passes, &edge.fails].map(|point| trials.cells.request(point, 0));
        let installed = |result: &CellResult| {
            anyhow::Ok(searcher.environment_of(result)?.filter(|_| result.verdict.probe_ran()))
        };
        let proven = Proven {
            cell: trials.cells.in_matrix(&edge.fails),
            additions: trials.cells.axes.iter().zip(&edge.fails).filter_map(addition).collect(),
            specs: requests.each_ref().map(|request| request.cell.environment.clone()),
            requests,
            results: [pass.clone(), failure.clone()],
            environments: [installed(pass)?, installed(failure)?],
            may_avoid_gpu: trials.may_avoid_gpu,
        };
        searcher.proofs.borrow_mut().insert(trials.cells.axes[edge.axis].name.clone(), proven);
        Ok(())
    }

    /// The package as each side had it, or asked for it if it could not be installed.
    pub(super) fn packages(&self, name: &str) -> Option<[Package; 2]> {
        let of_side = |side: usize| match &self.environments[side] {
            Some(environment) => environment.packages.iter().find(|package| package.name == name).cloned(),
            None => {
                let named = Package { name: name.to_owned(), ..Default::default() };
                match self.specs[side].packages.get(name)?.source.clone() {
                    Source::Version(version) => Some(Package { version, ..named }),
                    Source::Git { url, rev: commit @ Some(_), subdirectory }
                        if commit.as_deref().is_some_and(is_commit_id) =>
                    {
                        Some(Package { origin: Origin::Git, url: Some(url), commit, subdirectory, ..named })
                    }
                    _ => None,
                }
            }
        };
        let is_a_folder =
            |package: &Package| package.built.as_ref().is_some_and(|built| built.folder.is_some());
        Some([of_side(0)?, of_side(1)?]).filter(|packages| !packages.iter().any(is_a_folder))
    }
}

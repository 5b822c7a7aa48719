//! Searches a line of commits, all had in one way, with everything else held as it was in the failing cell.

use anyhow::Result;

use super::Proven;
use crate::domain::blame::{self, Finding, Point};
use crate::domain::build::{Build, Method};
use crate::domain::commits::{Repository, label};
use crate::domain::model::{CellResult, Culprit, Package, Search, StepOutcome};
use crate::domain::spec::{PackageSpec, Source, normalise_package};
use crate::execution::source::mirror::Commit;
use crate::report::commits as words;
use crate::workflow::search::cells::{Axis, Effect, Value};
use crate::workflow::search::moved::{self, Moved};
use crate::workflow::search::trials::Trials;
use crate::workflow::search::{Searcher, mix, proof};

/// A commit, as one value of the line's axis.
#[derive(Clone)]
pub struct Stop {
    pub commit: Commit,
    pub value: Value,
    /// Whether it is the published wheel of that commit, which need not behave as another build of it does.
    pub is_release: bool,
    result: Option<CellResult>,
}

pub enum Narrowed {
    /// From the last stop with the older behaviour to the first with the newer. Any between could not be tested.
    To(Vec<Stop>),
    /// Had in this way, a release's own commit behaves as the other release does.
    EndsAgree,
    /// With the reason.
    Nothing(String),
}

pub fn method_of(build: &Build) -> Method {
    match build {
        Build { overlay: Some(_), .. } => Method::Overlay,
        Build { only_from_ci: true, .. } => Method::Ci,
        _ => Method::Build,
    }
}

pub fn distinct(stops: &[Stop]) -> impl Iterator<Item = &Commit> {
    stops.chunk_by(|one, next| one.commit == next.commit).map(|alike| &alike[0].commit)
}

pub struct Line<'l> {
    searcher: &'l Searcher<'l>,
    proven: &'l Proven,
    culprit: &'l Culprit,
    repository: &'l Repository,
    good_is_newer: bool,
}

impl<'l> Line<'l> {
    pub fn new(
        searcher: &'l Searcher,
        proven: &'l Proven,
        culprit: &'l Culprit,
        repository: &'l Repository,
        good_is_newer: bool,
    ) -> Self {
        Line { searcher, proven, culprit, repository, good_is_newer }
    }

    /// One of the two that the search starts from. `side` is 0 for the pass.
    pub fn known_stop(&self, side: usize, package: &Package, commit: &Commit) -> Stop {
        let installed = self.proven.environments[side].as_ref();
        let python = installed.map_or("", |environment| &environment.python);
        let mut value = moved::build(&self.proven.specs[side], Some(package), python);
        if let (Effect::Build(build), None) = (&mut value.effect, installed) {
            build.files = None;
        }
        let result = Some(self.proven.results[side].clone());
        Stop { commit: commit.clone(), value, is_release: package.commit.is_none(), result }
    }

    pub fn stop(&self, commit: &Commit, build: &Build) -> Stop {
        let Repository { url, subdirectory, .. } = self.repository.clone();
        let written = self.proven.specs[1].packages.get(&normalise_package(&self.culprit.axis)).cloned();
        let spec = PackageSpec {
            source: Source::Git { url, rev: Some(commit.id.clone()), subdirectory },
            build: Some(build.clone()),
            ..written.unwrap_or_default()
        };
        let effect = Effect::Build(Box::new(mix::Build { spec, files: None, python: String::new() }));
        Stop {
            commit: commit.clone(),
            value: Value { label: label(&commit.id), effect },
            is_release: false,
            result: None,
        }
    }

    /// The two ends, and the `commits` from one to the other. An end's own commit is among them unless the end is
    /// a build of it already.
    pub fn between(&self, [old, new]: [Stop; 2], commits: &[Commit], build: &Build) -> Vec<Stop> {
        let is_had = |commit: &Commit| {
            build.overlay.is_none() && [&old, &new].iter().any(|end| end.commit == *commit && !end.is_release)
        };
        let inner: Vec<Stop> =
            commits.iter().filter(|commit| !is_had(commit)).map(|commit| self.stop(commit, build)).collect();
        [old].into_iter().chain(inner).chain([new]).collect()
    }

    /// The first of the `stops` is known to have the older behaviour, and the last the newer.
    pub fn narrow(&self, stops: Vec<Stop>, search: &mut Search) -> Result<Narrowed> {
        let name = normalise_package(&self.culprit.axis);
        let is_other = |axis: &&Axis| normalise_package(&axis.name) != name;
        let held = self.proven.additions.iter().filter(is_other).map(|axis| Moved {
            axis: axis.clone(),
            good: 0,
            bad: 0,
        });
        let values = stops.iter().map(|stop| stop.value.clone()).collect();
        let axis =
            Axis { name: self.culprit.axis.clone(), values, ordered: stops.len(), ..Default::default() };
        let axes = held.chain([Moved { axis, good: 0, bad: 0 }]).collect();
        let sides = self.proven.environments[1].as_ref().map(|failing| [failing, failing]);
        let (cells, _, base) = moved::cells(self.searcher, &self.proven.cell, sides, axes);
        let mut trials = Trials::new(self.searcher, cells);
        trials.seek(&self.proven.results[1]);
        trials.may_avoid_gpu = self.proven.may_avoid_gpu;
        let point = |at: usize| [&base[..base.len() - 1], &[at]].concat();
        for at in [0, stops.len() - 1] {
            stops[at].result.iter().for_each(|result| trials.give(point(at), result));
        }
        let narrowed = self.search(&mut trials, &stops, &point, search);
        trials.add_steps(search);
        narrowed
    }

    fn search(
        &self,
        trials: &mut Trials,
        stops: &[Stop],
        point: &dyn Fn(usize) -> Point,
        search: &mut Search,
    ) -> Result<Narrowed> {
        let last = stops.len() - 1;
        let (good, bad) = if self.good_is_newer { (last, 0) } else { (0, last) };
        let (mut ends, mut reason) = ([0, last], None);
        for (end, own) in [(1, last - 1), (0, 1)] {
            if stops[own].commit != stops[ends[end]].commit {
                continue;
            }
            trials.look_at(&[point(own)])?;
            trials.make_known(&point(own));
            let expected = if ends[end] == good { StepOutcome::Pass } else { StepOutcome::SameFailure };
            match trials.step_outcome_at(&point(own)) {
                outcome if outcome == expected => ends[end] = own,
                StepOutcome::Pass | StepOutcome::SameFailure => return Ok(Narrowed::EndsAgree),
                _ => reason = reason.or(trials.result(&point(own)).cloned()),
            }
            // CI's wheels expire oldest first, and an overlay fits its own release best.
            let is_built = matches!(&stops[own].value.effect, Effect::Build(build) if build.spec.build.as_ref().map(method_of) == Some(Method::Build));
            if end == 1 && reason.is_some() && !is_built {
                return Ok(Narrowed::Nothing(words::ending(reason.as_ref())));
            }
        }
        let [good, bad] = [good, bad].map(|end| point(ends[usize::from(end == last)]));
        let report = blame::bisect(&trials.cells.space(), Some(&good), &bad, &trials.options(), trials)?;
        trials.absorb(&report);
        search.candidates += report.candidates;
        let Finding::Found(answer) = report.finding else {
            return Ok(Narrowed::Nothing(words::UNSTEADY.to_owned()));
        };
        let edge = &answer.culprits[0];
        let (old, new) = (edge.good.min(edge.bad), edge.good.max(edge.bad));
        if (old, new) == (0, last) && last > 1 && stops[0].is_release {
            return Ok(Narrowed::Nothing(words::ending(reason.as_ref())));
        }
        // Beside a release or another night's build, a dependency may differ too.
        let others = proof::other_differences(self.searcher, trials, edge)?;
        if !others.is_empty() {
            return Ok(Narrowed::Nothing(words::not_alone(&stops[new].commit.id, &others)));
        }
        search.confirmed &= answer.confirmed;
        search.confidence = [search.confidence, answer.confidence].into_iter().flatten().reduce(f64::min);
        let learnt = |at: usize| Stop {
            value: trials.cells.axes[edge.axis].values[at].clone(),
            result: trials.result(&point(at)).cloned(),
            ..stops[at].clone()
        };
        Ok(Narrowed::To((old..=new).map(learnt).collect()))
    }
}

//! Below a culprit of the matrix: the releases that it does not list, and the packages that came along.

use anyhow::Result;
use pep440_rs::Version;

use super::cells::{Axis, Effect, Value};
use super::moved::{self, Moved};
use super::trials::Trials;
use super::{Searcher, findings, proof};
use crate::domain::blame::{self, Edge, Finding, Point};
use crate::domain::difference::{self, PackageChange, Setting};
use crate::domain::matrix;
use crate::domain::model::{AxisKind, Culprit, Environment, Package, Search, StepOutcome, Suspect};
use crate::domain::plan;
use crate::domain::spec::{CellSpec, Source, normalise_package};
use crate::domain::wheel::newness;
use crate::util::text::listed_with_and;

/// Puts in the place of the edge's culprit whatever is proven by a change of it alone.
pub fn look_below(searcher: &Searcher, above: &Trials, edge: &Edge, search: &mut Search) -> Result<()> {
    let listed = findings::culprit(&above.cells, edge);
    let hosts = proof::other_differences(searcher, above, edge)?;
    if !hosts.is_empty() {
        let group = take_group(search, &listed);
        search.suspect(group.into_iter().map(Suspect::from).chain(hosts));
        return Ok(());
    }
    let (Some(pass), Some(failure)) = (above.result(&edge.passes), above.result(&edge.fails)) else {
        return Ok(());
    };
    let ends = [&edge.passes, &edge.fails].map(|point| above.cells.in_matrix(point));
    let specs = ends.each_ref().map(|end| plan::spec(searcher.matrix, end));
    let package = only_package(searcher, edge, &specs);
    let Some(passing) = searcher.environment_of(pass)? else { return Ok(()) };
    let installed = searcher.environment_of(failure)?.filter(|_| failure.verdict.probe_ran());
    let is_installed = installed.is_some();
    let Some(failing) = installed.or_else(|| as_asked(&passing, &specs[1], package.as_deref()?)) else {
        return Ok(());
    };

    let (sides, spec) = ([&passing, &failing], &specs[1].environment);
    if !listed.together_with.is_empty() {
        admit_unlisted(searcher, &listed, &specs, sides, search);
    }
    let (others, named): (Vec<_>, Vec<_>) = moved::changes(spec, sides).into_iter().partition(|change| {
        Some(change.name()) != package.as_deref()
            && specs.iter().all(|spec| moved::is_transitive(&spec.environment, change.name()))
    });
    let own = match named[..] {
        [change @ PackageChange::Moved(..)] if Some(change.name()) == package.as_deref() => {
            let mut own = releases(moved::package(searcher, spec, sides, change, &mut search.notes), &listed);
            name_releases(&mut own, &specs, &listed, search);
            own
        }
        _ => whole_cells(&listed, &ends, sides, &others),
    };
    let has_unlisted = own.axis.values.len() > 2;
    if others.is_empty() && !has_unlisted {
        return Ok(());
    }
    let names = match others.len() {
        ..=4 => listed_with_and(others.iter().map(|change| change.name())),
        count => format!("{count} packages"),
    };
    let mut axes = vec![own];
    axes.extend(
        others.iter().map(|&change| moved::package(searcher, spec, sides, change, &mut search.notes)),
    );
    let (cells, good, bad) = moved::cells(searcher, &ends[1], is_installed.then_some(sides), axes);
    let own = searcher.matrix.axes.len();
    let mut trials = above.for_cells(cells);
    trials.give(good.clone(), pass);
    trials.give(bad.clone(), failure);

    let axis = &listed.axis;
    let cleared = if has_unlisted { None } else { clear_others(&mut trials, own, &good, &bad)? };
    if let Some(remark) = cleared {
        search.notes.push(format!("With {axis}, the versions of {names} differ too; {remark}."));
    } else {
        let (space, options) = (trials.cells.space(), trials.options());
        let report = blame::bisect(&space, Some(&good), &bad, &options, &mut trials)?;
        trials.absorb(&report);
        search.candidates += report.candidates;
        let group = take_group(search, &listed);
        if let Finding::Found(answer) = report.finding {
            let before = search.culprits.len();
            proof::add_answer(searcher, &trials, &answer, search)?;
            if let Some(found) = search.culprits[before..].iter_mut().find(|found| found.axis == *axis) {
                found.untested.extend(
                    listed.untested.iter().filter(|one| lies_in(one, found)).cloned().collect::<Vec<_>>(),
                );
                if !has_unlisted {
                    take_group(search, &listed);
                    search.culprits.extend(group);
                }
            }
            if answer.culprits.iter().any(|edge| edge.axis != own) {
                let (from, to) = (&listed.good, &listed.bad);
                search
                    .notes
                    .push(format!("The installed packages changed when {axis} went from {from} to {to}."));
            }
        } else {
            let others = others.iter().map(|change| Suspect::from(change.as_move()));
            search.suspect(group.into_iter().map(Suspect::from).chain(others));
            search
                .notes
                .push(format!("A search of what lies between the two values of {axis} found no answer."));
        }
    }
    trials.add_steps(search);
    Ok(())
}

/// Packages that could not be changed alone are not searched, so the releases between their ends are untested.
fn admit_unlisted(
    searcher: &Searcher,
    listed: &Culprit,
    specs: &[CellSpec; 2],
    sides: [&Environment; 2],
    search: &mut Search,
) {
    let spec = &specs[1].environment;
    for change in moved::changes(spec, sides) {
        let is_its =
            |one: &Culprit| is_of_group(listed, one) && normalise_package(&one.axis) == change.name();
        let Some(at) = search.culprits.iter().position(is_its) else { continue };
        let own = moved::package(searcher, spec, sides, change, &mut search.notes);
        if let [_, between @ .., _] = &own.axis.values[..]
            && !between.is_empty()
        {
            search.culprits[at].untested = between.iter().map(|value| value.label.clone()).collect();
        }
    }
}

fn is_of_group(listed: &Culprit, other: &Culprit) -> bool {
    other.axis == listed.axis || listed.together_with.contains(&other.axis)
}

/// Removes the culprit from the answer, with those that it moves with.
fn take_group(search: &mut Search, listed: &Culprit) -> Vec<Culprit> {
    search.culprits.extract_if(.., |one| is_of_group(listed, one)).collect()
}

/// The package that the edge's axis names, if its two cells are alike in all else.
fn only_package(searcher: &Searcher, edge: &Edge, [good, bad]: &[CellSpec; 2]) -> Option<String> {
    let axis = &searcher.matrix.axes[edge.axis];
    let is_alone = edge.together_with.is_empty()
        && Setting::between(good, bad).is_empty()
        && good.environment.image == bad.environment.image;
    (axis.kind == AxisKind::Package && is_alone).then(|| normalise_package(&axis.name))
}

/// Stands for an environment that could not be installed.
fn as_asked(passing: &Environment, spec: &CellSpec, name: &str) -> Option<Environment> {
    let Source::Version(version) = &spec.environment.packages.get(name)?.source else { return None };
    let mut failing = passing.clone();
    *failing.packages.iter_mut().find(|package| package.name == name)? =
        Package { name: name.to_owned(), version: version.clone(), ..Default::default() };
    Some(failing)
}

/// Under the matrix's name, and without the listed releases that have been tried in vain.
fn releases(mut own: Moved, listed: &Culprit) -> Moved {
    own.axis.name = listed.axis.clone();
    own.axis.values.retain(|value| {
        let is_end = matches!(&value.effect, Effect::Build(build) if build.files.is_some());
        is_end || !listed.untested.contains(&value.label)
    });
    let last = own.axis.values.len() - 1;
    own.axis.ordered = own.axis.ordered.min(last + 1);
    Moved { good: own.good.min(last), bad: own.bad.min(last), ..own }
}

/// `latest` and `pinned` mean something else tomorrow, so the answer says what they were.
fn name_releases(own: &mut Moved, specs: &[CellSpec; 2], listed: &Culprit, search: &mut Search) {
    let name = normalise_package(&listed.axis);
    let Some(culprit) = search.culprits.iter_mut().find(|culprit| culprit.axis == listed.axis) else {
        return;
    };
    for ((label, version), spec) in
        [&mut culprit.good, &mut culprit.bad].into_iter().zip(own.ends()).zip(specs)
    {
        let source = spec.environment.packages.get(&name).map(|package| &package.source);
        if matches!(source, Some(Source::Latest | Source::Pinned)) {
            search.notes.push(format!("{}={label} was {version}.", listed.axis));
            *label = version.to_owned();
            culprit.good_is_newer = (own.axis.ordered > 0).then_some(own.good > own.bad);
        }
    }
    own.axis.pulled_in_by.clear();
}

/// The matrix's two cells as one axis, which carries every package that is not among the `others`.
fn whole_cells(
    listed: &Culprit,
    ends: &[matrix::Point; 2],
    [passing, failing]: [&Environment; 2],
    others: &[PackageChange],
) -> Moved {
    let value =
        |(label, end): (&String, &Point)| Value { label: label.clone(), effect: Effect::Cell(end.clone()) };
    let all = difference::packages(passing, failing).into_iter().map(PackageChange::name);
    Moved::of_two(Axis {
        name: listed.axis.clone(),
        values: [&listed.good, &listed.bad].into_iter().zip(ends).map(value).collect(),
        picks_side: true,
        carries: all
            .filter(|name| others.iter().all(|other| other.name() != *name))
            .map(str::to_owned)
            .collect(),
        ..Default::default()
    })
}

/// Each mix is one more environment to install, so one or two decide whether a search is needed.
fn clear_others(
    trials: &mut Trials,
    own: usize,
    good: &[usize],
    bad: &[usize],
) -> Result<Option<&'static str>> {
    let mut mix = |value: &[usize], others: &[usize]| {
        let point = [&value[..=own], &others[own + 1..]].concat();
        trials.look_at(std::slice::from_ref(&point))?;
        trials.make_known(&point);
        anyhow::Ok(trials.step_outcome_at(&point))
    };
    Ok(match mix(bad, good)? {
        StepOutcome::SameFailure => Some("pinning them to the passing cell's versions changes nothing"),
        StepOutcome::Pass => None,
        _ => (mix(good, bad)? == StepOutcome::Pass)
            .then_some("the passing cell still passes with the failing cell's versions"),
    })
}

fn lies_in(version: &str, culprit: &Culprit) -> bool {
    let rank = |version: &str| version.parse::<Version>().ok().map(|version| newness(&version));
    let (own, good, bad) = (rank(version), rank(&culprit.good), rank(&culprit.bad));
    (good < own && own < bad) || (bad < own && own < good)
}

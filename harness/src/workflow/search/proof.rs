//! Holds a culprit to its evidence: what was really installed and run must differ in it alone.

use anyhow::Result;

use super::cells::{Axis, Effect};
use super::trials::Trials;
use super::{Searcher, Side, elsewhere, findings};
use crate::domain::blame::{Answer, Edge};
use crate::domain::difference::{self, Input, PackageChange};
use crate::domain::model::{CellResult, Search, Suspect};
use crate::domain::spec::normalise_package;

/// Adds the answer's proven culprits to `search`, and the others as suspects.
pub fn add_answer(searcher: &Searcher, trials: &Trials, answer: &Answer, search: &mut Search) -> Result<()> {
    findings::add_answer(search, &trials.cells, &Answer { culprits: Vec::new(), ..answer.clone() });
    for edge in &answer.culprits {
        let (culprit, others) =
            (findings::culprit(&trials.cells, edge), other_differences(searcher, trials, edge)?);
        if others.is_empty() && edge.together_with.is_empty() {
            search.culprits.push(culprit);
        } else {
            search.suspect([Suspect::from(culprit)].into_iter().chain(others));
        }
    }
    Ok(())
}

/// What else differs between the edge's pass and its failure, in the two runs that are most alike.
pub fn other_differences(searcher: &Searcher, trials: &Trials, edge: &Edge) -> Result<Vec<Suspect>> {
    super::commits::Proven::keep(searcher, trials, edge)?;
    let sides = |point: &[usize], counts: fn(&CellResult) -> bool| {
        let mut results: Vec<&CellResult> = trials.results(point).filter(|result| counts(result)).collect();
        results.sort_by_key(|result| (&result.host, &result.environment));
        results.dedup_by_key(|result| (result.host.clone(), result.environment.clone()));
        results
            .into_iter()
            .map(|result| Side::stored(searcher.runner.store, result))
            .collect::<Result<Vec<_>>>()
    };
    let (passes, failures) =
        (sides(&edge.passes, CellResult::is_good)?, sides(&edge.fails, CellResult::is_bad)?);
    let pairs = passes.iter().flat_map(|pass| failures.iter().map(move |failure| (pass, failure)));
    let others = pairs.map(|(pass, failure)| unexplained(&trials.cells.axes, edge.axis, pass, failure));
    let mut others = others.min_by_key(Vec::len).unwrap_or_default();
    if let Some(gauge) = searcher.gauge() {
        others.extend(gauge.doubt(searcher, trials, edge)?);
    }
    Ok(others)
}

fn unexplained(axes: &[Axis], axis: usize, pass: &Side, failure: &Side) -> Vec<Suspect> {
    let (axis, mut others) = (&axes[axis], Vec::new());
    let environments = pass.environment.as_ref().zip(failure.environment.as_ref());
    // Another target, or a cell with no container, has to be run elsewhere.
    let needs_another_host = pass.result.gfx != failure.result.gfx
        || environments.is_some_and(|(good, bad)| good.image.is_some() != bad.image.is_some());
    let moves = difference::between(pass.circumstances(), failure.circumstances());
    if !needs_another_host && moves.iter().any(|moved| moved.input == Input::Host && !moved.is_host_name()) {
        others.extend(elsewhere::host_suspects(pass, failure));
    }
    let effect = &axis.values[0].effect;
    // What a matrix's own axis brings with it is looked at in a search of its own.
    let Some((good, bad)) = environments.filter(|_| !matches!(effect, Effect::Listed(_))) else {
        return others;
    };
    let is_base = axis.picks_side || matches!(effect, Effect::Image(_));
    let installs = is_base || matches!(effect, Effect::Setting(setting, _) if setting.installs());
    let is_of = |axis: &Axis, name: &str| {
        matches!(axis.values[0].effect, Effect::Build(_)) && normalise_package(&axis.name) == name
    };
    let is_explained = |change: &PackageChange| {
        let name = change.name();
        let comes_along = matches!(change, PackageChange::Added(_) | PackageChange::Removed(_))
            && (is_base || matches!(effect, Effect::Build(_)))
            && !axes.iter().any(|axis| is_of(axis, name));
        is_of(axis, name)
            || axis.carries.iter().any(|carried| carried == name)
            || comes_along
            || (installs && change.is_of_image_or_step())
            || (is_base && good.python != bad.python && matches!(change, PackageChange::Rebuilt(..)))
    };
    let changes = difference::packages(good, bad).into_iter().filter(|change| !is_explained(change));
    others.extend(changes.map(|change| Suspect::from(change.as_move())));
    if !installs {
        others.extend(elsewhere::image_suspect(pass, failure));
        others.extend(moves.into_iter().filter(|moved| moved.input == Input::Python).map(Suspect::from));
    }
    others
}

//! The same cell, with the opposite result on another host or at another time.

use anyhow::Result;

use super::regression::{Side, between};
use super::trials::avoids_gpu;
use super::{Searcher, moved};
use crate::domain::model::{CellResult, Environment, Search, Suspect, Verdict};
use crate::domain::plan;

pub const OUTSIDE: &str = "The same cell passes on one host and fails on another, so the cause is outside the \
                           container. The host facts that differ are suspects, not proof.";

/// Looks in the store for a result that contradicts the one `here`, and finds out why they differ.
/// It leaves `search` with no answer if there is none such, or if that leads nowhere.
pub fn compare(searcher: &Searcher, cell: &[usize], here: &CellResult, search: &mut Search) -> Result<()> {
    let Some((good, bad)) = contradiction(searcher, cell, here)? else { return Ok(()) };
    let mut found = Search::starting_from(&bad.result);
    let (hosts, inside) = (host_suspects(&good, &bad), inside_suspects(&good, &bad));
    if inside.is_empty() && hosts.is_empty() {
        return Ok(());
    }
    if !inside.is_empty() && here.verdict.is_conclusive() {
        between(searcher, cell, &good, &bad, &mut found)?;
    }
    if found.has_answer() {
        *search = found;
    } else if hosts.is_empty() {
        (search.steps, search.runs) = (found.steps, found.runs);
    } else {
        let answer = match inside[..] {
            [] => OUTSIDE,
            _ => {
                "The same cell passes on one host and fails on another, but what was installed differs too. \
                  All that differs is a suspect, not proof."
            }
        };
        *search =
            Search { answer: answer.to_owned(), suspects: [hosts, inside].concat(), blocked: false, ..found };
    }
    search.simulated |= [good, bad].iter().any(|side| side.result.is_simulated());
    Ok(())
}

/// Adds to a search's own answer that its failing cell passes on another host, if it does.
pub fn mention(searcher: &Searcher, cell: &[usize], here: &CellResult, search: &mut Search) -> Result<()> {
    if let Some((good, bad)) = contradiction(searcher, cell, here)?
        && inside_suspects(&good, &bad).is_empty()
    {
        search.suspects = host_suspects(&good, &bad);
        search.notes.extend((!search.suspects.is_empty()).then(|| OUTSIDE.to_owned()));
    }
    Ok(())
}

/// A pass and a failure of the cell. One of them is the result `here`, if that says anything.
fn contradiction(searcher: &Searcher, cell: &[usize], here: &CellResult) -> Result<Option<(Side, Side)>> {
    let (store, spec) = (searcher.runner.store, plan::spec(searcher.matrix, cell));
    let results = store.newest_results_of(&searcher.matrix.name, &spec, searcher.runner.secrets)?;
    let sides = results.iter().map(|result| Side::stored(store, result)).collect::<Result<Vec<_>>>()?;
    let own = here.verdict.is_conclusive().then(|| Side::stored(store, here)).transpose()?;
    let firsts = own.as_ref().map_or(&sides[..], std::slice::from_ref);
    let pairs =
        firsts.iter().flat_map(|first| sides.iter().flat_map(move |other| [(first, other), (other, first)]));
    let contradicts = |(good, bad): &(&Side, &Side)| {
        let is_contained = |side: &Side| side.environment.as_ref().map(|found| found.image.is_some());
        good.result.verdict == Verdict::Pass
            && bad.result.verdict.is_failure()
            && !matches!(bad.result.verdict, Verdict::Flaky | Verdict::Uninstallable)
            && !avoids_gpu(&good.result, &bad.result)
            && good.result.is_simulated() == bad.result.is_simulated()
            && is_contained(good).zip(is_contained(bad)).is_none_or(|(good, bad)| good == bad)
            // A failure that this host no longer has is over.
            && (here.verdict.is_failure() || good.host != bad.host)
    };
    let nearest = pairs.filter(contradicts).min_by_key(|(good, bad)| {
        let (inside, hosts) = (inside_suspects(good, bad).len(), host_suspects(good, bad).len());
        (inside + hosts == 0, inside, hosts)
    });
    Ok(nearest.map(|(good, bad)| (good.clone(), bad.clone())))
}

fn suspect(fact: &str, good: String, bad: String) -> Option<Suspect> {
    let stated = |value: String| if value.is_empty() { "not stated".to_owned() } else { value };
    (good != bad).then(|| Suspect { fact: fact.to_owned(), good: stated(good), bad: stated(bad) })
}

/// The host facts that differ. There is at least one whenever the hosts have different names.
pub fn host_suspects(good: &Side, bad: &Side) -> Vec<Suspect> {
    let (Some(passing), Some(failing)) = (&good.host, &bad.host) else { return Vec::new() };
    let facts = passing.facts(&good.result.gpus).into_iter().zip(failing.facts(&bad.result.gpus));
    let suspects: Vec<Suspect> =
        facts.filter_map(|((name, good), (_, bad))| suspect(name, good, bad)).collect();
    if suspects.is_empty() {
        return suspect("host", passing.name.clone(), failing.name.clone()).into_iter().collect();
    }
    suspects
}

pub fn image_suspect(good: &Side, bad: &Side) -> Option<Suspect> {
    let (good, bad) = (good.environment.as_ref()?.image.as_ref()?, bad.environment.as_ref()?.image.as_ref()?);
    suspect("image", moved::image_label(good), moved::image_label(bad)).filter(|_| !good.is_same_as(bad))
}

/// What differs inside the container.
fn inside_suspects(good: &Side, bad: &Side) -> Vec<Suspect> {
    let (Some(passing), Some(failing)) = (&good.environment, &bad.environment) else { return Vec::new() };
    let build = |environment: &Environment, name: &str| {
        let package = environment.packages.iter().find(|package| package.name == name)?;
        Some(package.commit.clone().unwrap_or_else(|| package.version.clone()))
    };
    let packages = failing.packages.iter().filter_map(|package| {
        suspect(&package.name, build(passing, &package.name)?, build(failing, &package.name)?)
    });
    let python = suspect("Python", passing.python.clone(), failing.python.clone());
    image_suspect(good, bad).into_iter().chain(python).chain(packages).collect()
}

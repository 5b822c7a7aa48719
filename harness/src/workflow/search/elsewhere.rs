//! The same cell, with the opposite result on another host or at another time.

use anyhow::Result;

use super::regression::{Side, between};
use super::{Searcher, moved};
use crate::domain::difference::{self, Input, Move};
use crate::domain::model::{CellResult, Search, Suspect, Verdict};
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
    if !inside.is_empty() && here.says_something() {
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
        let hosts = host_suspects(&good, &bad);
        search.notes.extend((!hosts.is_empty()).then(|| OUTSIDE.to_owned()));
        search.suspects.retain(|suspect| !hosts.contains(suspect));
        search.suspects.extend(hosts);
    }
    Ok(())
}

/// A pass and a failure of the cell. One of them is the result `here`, if that says anything.
fn contradiction(searcher: &Searcher, cell: &[usize], here: &CellResult) -> Result<Option<(Side, Side)>> {
    let (store, spec) = (searcher.runner.store, plan::spec(searcher.matrix, cell));
    let results = store.newest_results_of(&searcher.matrix.name, &spec, searcher.runner.secrets)?;
    let sides = results.iter().map(|result| Side::stored(store, result)).collect::<Result<Vec<_>>>()?;
    let own = here.says_something().then(|| Side::stored(store, here)).transpose()?;
    let firsts = own.as_ref().map_or(&sides[..], std::slice::from_ref);
    let pairs =
        firsts.iter().flat_map(|first| sides.iter().flat_map(move |other| [(first, other), (other, first)]));
    let contradicts = |(good, bad): &(&Side, &Side)| {
        let is_contained = |side: &Side| side.environment.as_ref().map(|found| found.image.is_some());
        good.result.is_good()
            && bad.result.verdict.is_failure()
            && !matches!(bad.result.verdict, Verdict::Flaky | Verdict::Uninstallable)
            && !good.result.avoids_gpu_of(&bad.result)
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

impl From<Move> for Suspect {
    fn from(Move { input, name, old, new }: Move) -> Suspect {
        let absent = if input == Input::Package { difference::NOT_INSTALLED } else { "not stated" };
        let [good, bad] = [old, new].map(|value| value.unwrap_or_else(|| absent.to_owned()));
        Suspect { fact: name, good, bad }
    }
}

/// The host facts that differ. There is at least one whenever the hosts have different names.
pub fn host_suspects(good: &Side, bad: &Side) -> Vec<Suspect> {
    let (names, facts): (Vec<_>, Vec<_>) = moves(good, bad, &[Input::Host]).partition(Move::is_host_name);
    let names = names.into_iter().map(|name| Move { name: "host".to_owned(), ..name });
    if facts.is_empty() {
        names.map(Suspect::from).collect()
    } else {
        facts.into_iter().map(Suspect::from).collect()
    }
}

fn moves(good: &Side, bad: &Side, inputs: &[Input]) -> impl Iterator<Item = Move> {
    let all = difference::between(good.circumstances(), bad.circumstances());
    all.into_iter().filter(|moved| inputs.contains(&moved.input))
}

pub fn image_suspect(good: &Side, bad: &Side) -> Option<Suspect> {
    let (good, bad) = (good.environment.as_ref()?.image.as_ref()?, bad.environment.as_ref()?.image.as_ref()?);
    Some(Suspect { fact: "image".to_owned(), good: moved::image_label(good), bad: moved::image_label(bad) })
        .filter(|_| !good.is_same_as(bad))
}

/// What differs inside the container.
pub fn inside_suspects(good: &Side, bad: &Side) -> Vec<Suspect> {
    let inputs = [Input::Python, Input::Package, Input::Install, Input::Variable, Input::Probe];
    let installed = moves(good, bad, &inputs).map(Suspect::from);
    image_suspect(good, bad).into_iter().chain(installed).collect()
}

//! The inputs that differ between two results of one cell.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Seen;
use crate::domain::model::{Environment, Package};

const HOST_NAME: &str = "name";
const SHOWN_DIGITS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Input {
    Package,
    Image,
    Python,
    /// The apt packages or set-up steps.
    Install,
    Variable,
    Host,
    /// The probe, its limits or the harness: the inputs differ, and none of the above does.
    Other,
}

/// A side is null where there was no such package, variable or fact.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Move {
    pub input: Input,
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Move {
    pub(super) fn drop_host_name(&mut self) {
        if self.input == Input::Host && self.name == HOST_NAME {
            (self.old, self.new) = (Some("one".to_owned()), Some("another".to_owned()));
        }
    }
}

type Facts = BTreeMap<String, String>;

pub fn between(old: Seen, new: Seen) -> Vec<Move> {
    let mut moves = Vec::new();
    // A cell that was never resolved has no packages, which is not to say that they went away.
    let environments = old.record.environment_of(old.result).zip(new.record.environment_of(new.result));
    if let Some((old, new)) = environments.filter(|(old, new)| old != new) {
        moves.extend(packages(old, new));
        let facts = |input, of: fn(&Environment) -> Facts| differences(input, &of(old), &of(new));
        if !old.image.as_ref().zip(new.image.as_ref()).is_some_and(|(old, new)| old.is_same_as(new)) {
            moves.extend(facts(Input::Image, |one| {
                one.image.iter().map(|image| ("image".to_owned(), short(&image.id).to_owned())).collect()
            }));
        }
        moves.extend(facts(Input::Python, |one| named([("python", one.python.clone())])));
        moves.extend(facts(Input::Install, |one| {
            let glue: Vec<&str> = one.rocm_setup.iter().map(|glue| &*glue.name).collect();
            named([
                ("apt", one.apt.join(" ")),
                ("setup", one.setup.join("; ")),
                ("rocm-setup", glue.join(" ")),
            ])
        }));
    }
    moves.extend(differences(Input::Variable, &old.result.env, &new.result.env));
    if let Some((old, new)) = host_facts(old).zip(host_facts(new)) {
        moves.extend(differences(Input::Host, &old, &new));
    }
    let inputs = old.result.inputs.as_ref().zip(new.result.inputs.as_ref());
    if let Some((old, new)) = inputs.filter(|(old, new)| old != new && moves.is_empty()) {
        let (old, new) = (Some(short(old).to_owned()), Some(short(new).to_owned()));
        moves.push(Move { input: Input::Other, name: "inputs".to_owned(), old, new });
    }
    moves
}

fn short(digest: &str) -> &str {
    let digits = digest.trim_start_matches("sha256:");
    digits.get(..SHOWN_DIGITS).unwrap_or(digits)
}

fn named<const N: usize>(facts: [(&str, String); N]) -> Facts {
    facts
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

fn differences(input: Input, old: &Facts, new: &Facts) -> Vec<Move> {
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let differing = names.into_iter().filter(|name| old.get(*name) != new.get(*name));
    differing
        .map(|name| Move {
            input,
            name: name.clone(),
            old: old.get(name).cloned(),
            new: new.get(name).cloned(),
        })
        .collect()
}

/// By version; and by commit or hash too where one version names two builds.
fn packages(old: &Environment, new: &Environment) -> Vec<Move> {
    fn build(package: &Package) -> Option<&str> {
        package.commit.as_deref().or(package.sha256.as_deref())
    }
    let versions = |ours: &Environment, theirs: &Environment| -> Facts {
        let theirs: BTreeMap<_, _> =
            theirs.packages.iter().map(|other| ((&other.name, &other.version), build(other))).collect();
        let version =
            |package: &Package| match (build(package), theirs.get(&(&package.name, &package.version))) {
                (Some(ours), Some(Some(theirs))) if ours != *theirs => {
                    format!("{} ({})", package.version, short(ours))
                }
                _ => package.version.clone(),
            };
        ours.packages.iter().map(|package| (package.name.clone(), version(package))).collect()
    };
    differences(Input::Package, &versions(old, new), &versions(new, old))
}

fn host_facts(seen: Seen) -> Option<Facts> {
    let host = seen.record.host_of(seen.result)?;
    let mut facts = named(host.facts(&seen.result.gpus));
    facts.extend(named([(HOST_NAME, host.name.clone())]));
    Some(facts)
}

//! Whether a culprit is truly to blame for a planted fault.

use super::faults::{Condition, Fault, Wheels};
use super::history::History;
use super::index::{Wheel, release_of};
use crate::domain::model::{Axes, Culprit, UNSET};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guilt {
    Innocent,
    /// The right package, but a release nearer to the good one has the fault too.
    WrongRelease,
    /// Its own change of requirements brought the faulty package.
    BroughtIt,
    Guilty,
}

/// `fault` lurks in `cell`.
pub fn of(culprit: &Culprit, fault: &Fault, cell: &Axes, history: &History) -> Guilt {
    let name = culprit.axis.as_str();
    let ends = [&culprit.good, &culprit.bad].map(|label| wheels_named(name, label, cell, history));
    let for_condition = |condition: &Condition| match condition {
        Condition::Package(faulty, wheels) if faulty == name => of_package(culprit, wheels, &ends, history),
        Condition::Package(faulty, _) => {
            let demands = |end: &[Option<Wheel>]| {
                let wheel = end.first().copied()?;
                Some(wheel.and_then(|wheel| history.index.releases(name)[wheel.release].requires.get(faulty)))
            };
            let differs = demands(&ends[0]).zip(demands(&ends[1])).is_some_and(|(good, bad)| good != bad);
            if differs { Guilt::BroughtIt } else { Guilt::Innocent }
        }
        Condition::Variable(_, value) if culprit.bad != *value => Guilt::Innocent,
        _ if condition.name() == name && culprit.good != culprit.bad => Guilt::Guilty,
        _ => Guilt::Innocent,
    };
    fault.conditions.iter().map(for_condition).max().unwrap_or(Guilt::Innocent)
}

fn of_package(
    culprit: &Culprit,
    faulty: &Wheels,
    ends: &[Vec<Option<Wheel>>; 2],
    history: &History,
) -> Guilt {
    let good = ends[0].iter().find(|wheel| !faulty.include(**wheel));
    let bad = ends[1].iter().find(|wheel| faulty.include(**wheel));
    let Some((good, bad)) = good.zip(bad) else { return Guilt::Innocent };
    let (Some(good), Some(bad), Wheels::Releases(range)) = (good, bad, faulty) else { return Guilt::Guilty };
    let between = good.release.min(bad.release) + 1..good.release.max(bad.release);
    let is_admitted =
        |release: usize| culprit.untested.iter().any(|label| release_of(label) == Some(release));
    let is_passed_over =
        |release: &usize| between.contains(release) && range.contains(release) && !is_admitted(*release);
    match history.index.listed(culprit.axis.as_str()).iter().any(is_passed_over) {
        true => Guilt::WrongRelease,
        false => Guilt::Guilty,
    }
}

/// The wheels that a culprit's label may mean, with null for "not installed". A version with no hash
/// means any of its builds. A label that cannot be read means nothing, and so proves no guilt.
fn wheels_named(name: &str, label: &str, cell: &Axes, history: &History) -> Vec<Option<Wheel>> {
    let words = || label.split([' ', '(', ')']);
    if let Some(release) = words().find_map(release_of) {
        let hash = words().find(|word| word.len() >= 8 && word.chars().all(|c| c.is_ascii_hexdigit()));
        let has_hash = |wheel: &Wheel| hash.is_none_or(|hash| wheel.sha256(name).starts_with(hash));
        return history.index.builds(name, release).filter(has_hash).map(Some).collect();
    }
    match label {
        UNSET | "not installed" => vec![None],
        "latest" | "pinned" => {
            let mut cell = cell.clone();
            cell.insert(name.into(), label.to_owned());
            let setting = history.project.setting(&cell, &history.index);
            setting.iter().map(|setting| setting.packages.get(name).copied()).collect()
        }
        _ => Vec::new(),
    }
}

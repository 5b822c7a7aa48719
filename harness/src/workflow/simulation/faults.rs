//! Planted faults. Whether one strikes depends on what a cell runs, and never on the date.

use std::collections::BTreeMap;
use std::ops::Range;

use super::index::{Installed, Wheel};
use super::project::PROBE_FILE;

/// All that decides how a probe ends.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Setting {
    pub packages: Installed,
    pub variables: BTreeMap<String, String>,
    pub steps: Vec<String>,
    /// How often the probe has been edited, and the image's tag moved.
    pub probe: usize,
    pub image: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    Package(String, Wheels),
    Variable(String, String),
    Step(String),
    Probe(Range<usize>),
    Image(Range<usize>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wheels {
    Releases(Range<usize>),
    Build(Wheel),
    Missing,
}

#[derive(Clone, Debug)]
pub struct Fault {
    /// It needs all of them. The first is the change that brought it.
    pub conditions: Vec<Condition>,
    pub error: String,
    /// It shows in one run of so many, so 1 is a steady fault.
    pub one_in: usize,
}

impl Wheels {
    pub fn include(&self, wheel: Option<Wheel>) -> bool {
        match self {
            Wheels::Releases(range) => wheel.is_some_and(|wheel| range.contains(&wheel.release)),
            Wheels::Build(build) => wheel == Some(*build),
            Wheels::Missing => wheel.is_none(),
        }
    }
}

impl Condition {
    pub fn holds_in(&self, setting: &Setting) -> bool {
        match self {
            Condition::Package(name, wheels) => wheels.include(setting.packages.get(name).copied()),
            Condition::Variable(name, value) => setting.variables.get(name) == Some(value),
            Condition::Step(step) => setting.steps.contains(step),
            Condition::Probe(edits) => edits.contains(&setting.probe),
            Condition::Image(moves) => moves.contains(&setting.image),
        }
    }

    /// What an answer calls it.
    pub fn name(&self) -> &str {
        match self {
            Condition::Package(name, _) | Condition::Variable(name, _) => name,
            Condition::Step(_) => "setup",
            Condition::Probe(_) => PROBE_FILE,
            Condition::Image(_) => "image",
        }
    }
}

impl Fault {
    pub fn is_steady(&self) -> bool {
        self.one_in == 1
    }

    pub fn lurks_in(&self, setting: &Setting) -> bool {
        self.conditions.iter().all(|condition| condition.holds_in(setting))
    }
}

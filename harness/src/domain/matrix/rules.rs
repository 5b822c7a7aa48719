//! Conditions on cells, as `[[exclude]]`, `[[expect]]` and `--only` state them.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::{Version, VersionSpecifiers};

use super::node::{Node, Parsed, closest, suggestion};
use crate::domain::names::{AxisName, Kind, Target};

use super::settings::ROCM_SETUP;
use super::{Axis, Point, Settings, Value, find_axis};
use crate::domain::knowledge::targets::is_target_name;
use crate::domain::model::{AxisKind, CellResult};
use crate::domain::suite::expect::Patterns;
use crate::util::error::BadInput;

pub const EXPECT_KEYS: [&str; 5] = ["when", "tests", "kind", "error", "reason"];

/// Matches a cell that has, on every axis named, one of the values given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition(pub BTreeMap<usize, BTreeSet<usize>>);

impl Condition {
    pub fn allow(&mut self, axis: usize, values: Vec<usize>) {
        self.0.entry(axis).or_default().extend(values);
    }

    pub fn matches(&self, point: &[usize]) -> bool {
        self.0.iter().all(|(axis, values)| values.contains(&point[*axis]))
    }

    pub fn labels(&self, axes: &[Axis]) -> BTreeMap<AxisName, Vec<String>> {
        let named = |(axis, values): (&usize, &BTreeSet<usize>)| {
            let axis = &axes[*axis];
            (axis.name.clone(), values.iter().map(|value| axis.values[*value].label.clone()).collect())
        };
        self.0.iter().map(named).collect()
    }

    /// As the pure searches take it.
    pub fn pairs(&self) -> Vec<(usize, Vec<usize>)> {
        self.0.iter().map(|(axis, values)| (*axis, values.iter().copied().collect())).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Expectation {
    pub when: Condition,
    /// Null for a rule about the whole cell.
    pub tests: Option<std::sync::Arc<Patterns>>,
    pub kind: Option<Kind>,
    pub error: Option<String>,
    pub reason: String,
}

impl Expectation {
    /// Whether a failure is the one that this rule foresees.
    pub fn foresees(&self, result: &CellResult) -> bool {
        let has_text = |part: &String| result.error.as_ref().is_some_and(|error| error.contains(part));
        result.is_bad()
            && self.kind.as_ref().is_none_or(|kind| result.kind.as_ref() == Some(kind))
            && self.error.as_ref().is_none_or(has_text)
    }
}

impl Axis {
    pub fn position(&self, label: &str) -> Option<usize> {
        self.values.iter().position(|value| value.label == label)
    }

    /// Adds a value outside the product, unless the axis has it.
    pub fn position_or_add(&mut self, value: Value) -> usize {
        self.position(&value.label).unwrap_or_else(|| {
            self.values.push(value);
            self.values.len() - 1
        })
    }

    /// The values that `text` names: by label, version, range of versions or `host`.
    pub fn select(&self, text: &str) -> Result<Vec<usize>, BadInput> {
        let found = self.matching(text);
        if found.is_empty() { Err(self.no_such_value(text)) } else { Ok(found) }
    }

    fn matching(&self, text: &str) -> Vec<usize> {
        if let Some(exact) = self.position(text) {
            return vec![exact];
        }
        let (version, range) = (text.parse::<Version>().ok(), as_range(text));
        let any_case = self.kind != AxisKind::Env || text.eq_ignore_ascii_case(crate::domain::model::UNSET);
        let table = (self.kind == AxisKind::Gfx).then(crate::domain::knowledge::targets::Targets::builtin);
        let group = table.as_ref().map_or(Vec::new(), |table| table.named_by(text));
        let named = |value: &Value| {
            (any_case && value.label.eq_ignore_ascii_case(text))
                || super::own_code::names_commit(text, value)
                || group.iter().any(|target| target.name == value.label)
                || (value.from_host && text.eq_ignore_ascii_case(Target::Installed.as_str()))
                || value.version.as_ref().is_some_and(|own| {
                    Some(own) == version.as_ref() || range.as_ref().is_some_and(|range| range.contains(own))
                })
        };
        (0..self.values.len()).filter(|at| named(&self.values[*at])).collect()
    }

    /// Whether a rule may name `text` although no value matches it today.
    pub fn could_have(&self, text: &str) -> bool {
        match self.kind {
            AxisKind::Gfx => self.open && is_target_name(&text.to_ascii_lowercase()),
            AxisKind::Package | AxisKind::Python => {
                as_range(text).is_some() || (self.open && text.parse::<Version>().is_ok())
            }
            _ => false,
        }
    }

    pub fn no_such_value(&self, text: &str) -> BadInput {
        let labels = self.values.iter().map(|value| value.label.as_str());
        BadInput::new(format!("the axis `{}` has no value `{text}`", self.name)).hint(suggestion(
            text,
            labels,
            "its values are",
        ))
    }
}

fn as_range(text: &str) -> Option<VersionSpecifiers> {
    text.starts_with(['<', '>', '=', '!', '~']).then(|| text.parse().ok()).flatten()
}

pub fn condition(node: Node, axes: &[Axis], what: &str) -> Parsed<Condition> {
    let entries = node.entries(what)?;
    if entries.is_empty() {
        let hint = format!("add a line such as {} = \"{}\"", axes[0].name, axes[0].values[0].label);
        return Err(node.error(&format!("{what} names no axis")).hint(hint));
    }
    let mut condition = Condition::default();
    for entry in entries {
        let at = find_axis(axes, entry.key).map_err(|error| entry.locate(error))?;
        if entry.node.items().is_empty() {
            return Err(entry
                .node
                .error("an empty list matches nothing")
                .hint("name a value, or remove the rule"));
        }
        for item in entry.node.items() {
            let text = match item.is_table() {
                true => item.table("a rule's value", &[&["range"]])?.text("range")?.unwrap_or_default(),
                false => item.text_or_integer("a value")?,
            };
            let values = axes[at].matching(&text);
            if values.is_empty() && !axes[at].could_have(&text) && !node.file.has_lost_values {
                return Err(item.locate(axes[at].no_such_value(&text)));
            }
            condition.allow(at, values);
        }
    }
    Ok(condition)
}

pub fn expectation(node: Node, axes: &[Axis]) -> Parsed<Expectation> {
    let table = node.table("an [[expect]] rule", &[&EXPECT_KEYS])?;
    let missing = || node.error("this rule names no axis").hint("add when = { AXIS = \"VALUE\" }");
    let tests = table.read("tests", patterns)?;
    let when = table.read("when", |node| condition(node, axes, "`when`"))?;
    let when = when.or_else(|| tests.is_some().then(Condition::default)).ok_or_else(missing)?;
    let (kind, error) = (table.read("kind", kind)?, table.text("error")?);
    let reason = table.text("reason")?.unwrap_or_else(|| "a known failure".to_owned());
    let reason = crate::util::secrets::redact(&reason).into_owned();
    Ok(Expectation { when, tests, kind, error, reason })
}

fn patterns(node: Node) -> Parsed<std::sync::Arc<Patterns>> {
    let written = node.items().into_iter().map(|item| item.text("a test")).collect::<Parsed<Vec<_>>>()?;
    if written.is_empty() || written.iter().any(String::is_empty) {
        return Err(node
            .error("this names no test")
            .hint("write an id as `gfxmatrix tests` prints it; `*` is any text"));
    }
    Ok(Patterns::new(written))
}

/// A kind that no rule has may be in a rules file elsewhere, unless it is nearly a known one.
fn kind(node: Node) -> Parsed<Kind> {
    let kind = node.text("`kind`")?.to_ascii_lowercase();
    let rules = node.file.files.rules()?;
    match closest(&kind, rules.kind_names().into_iter()) {
        Some(near) if near != kind => {
            Err(node.error(&format!("there is no kind `{kind}`")).hint(format!("did you mean `{near}`?")))
        }
        _ => Ok(kind.into()),
    }
}

/// The things that a value sets and that no other axis may set in the same cell.
fn claims(settings: &Settings) -> impl Iterator<Item = String> {
    let fixed = [
        (settings.image.is_some(), "the image"),
        (settings.python.is_some(), "the Python version"),
        (settings.container.is_some(), "the container's options"),
        (settings.rocm_setup.is_some(), ROCM_SETUP),
    ];
    let fixed = fixed.into_iter().filter(|(set, _)| *set).map(|(_, name)| name.to_owned());
    let packages = settings.packages.keys().map(|name| format!("the package {name}"));
    fixed.chain(packages).chain(settings.env.keys().map(|name| format!("the variable {name}")))
}

/// A cell in which one axis overwrote another would be shown with a value that it never had.
pub fn check_conflicts(
    axes: &[Axis],
    places: &[Node],
    excluded: &[Condition],
    included: &[Point],
) -> Parsed<()> {
    let mut setters: BTreeMap<String, BTreeMap<usize, Vec<usize>>> = BTreeMap::new();
    for (at, axis) in axes.iter().enumerate() {
        for (value, claim) in
            axis.values.iter().enumerate().flat_map(|(n, v)| claims(&v.settings).map(move |c| (n, c)))
        {
            setters.entry(claim).or_default().entry(at).or_default().push(value);
        }
    }
    let can_meet = |pair: [(usize, usize); 2]| {
        let covers = |rule: &Condition| {
            rule.0.iter().all(|(axis, values)| pair.iter().any(|(a, v)| a == axis && values.contains(v)))
        };
        (pair.iter().all(|(axis, value)| *value < axes[*axis].listed) && !excluded.iter().any(covers))
            || included.iter().any(|point| pair.iter().all(|(axis, value)| point[*axis] == *value))
    };
    let agree = |claim: &str, pair: [(usize, usize); 2]| {
        let [first, second] = pair.map(|(at, value)| axes[at].values[value].settings.rocm_setup);
        claim == ROCM_SETUP && first == second
    };
    for (claim, by_axis) in &setters {
        for (&a, firsts) in by_axis {
            for (&b, seconds) in by_axis.range(a + 1..) {
                let mut pairs = firsts.iter().flat_map(|&x| seconds.iter().map(move |&y| [(a, x), (b, y)]));
                if let Some(pair) = pairs.find(|pair| !agree(claim, *pair) && can_meet(*pair)) {
                    let [first, second] =
                        pair.map(|(at, value)| format!("{}={}", axes[at].name, axes[at].values[value].label));
                    let hint = "set it on one axis only, or [[exclude]] that pair";
                    return Err(places[b]
                        .error(&format!("{first} and {second} both set {claim}"))
                        .hint(hint));
                }
            }
        }
    }
    Ok(())
}

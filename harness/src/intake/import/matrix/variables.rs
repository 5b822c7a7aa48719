//! `[axes.env]`.

use std::collections::BTreeMap;

use super::{Writer, list, quoted};
use crate::domain::knowledge::targets::{OVERRIDE, crosses_generations};
use crate::domain::names::Target;
use crate::intake::import::allowlist;

/// Each variable that is varied doubles the cells.
const MAX_VARIED_VARIABLES: usize = 3;

/// Whether it means the same on another machine, which a path or a masked value does not.
fn is_portable(name: &str, value: &str) -> bool {
    allowlist::is_relevant_variable(name)
        && crate::domain::spec::is_variable_name(name)
        && !value.eq_ignore_ascii_case("unset")
        && regex!(r"^[\w.,:;=+ -]{1,200}$").is_match(value)
}

impl Writer<'_> {
    pub(super) fn variables(&mut self) {
        let report = self.report;
        let mut axes: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        self.line("\n[axes.env]");
        let cures =
            report.worked.iter().filter_map(|(path, value)| Some((path.strip_prefix("env.")?, value)));
        let set = report.facts.env.iter().map(|(name, value)| (name.as_str(), value));
        for ((name, value), is_cure) in set.map(|pair| (pair, false)).chain(cures.map(|pair| (pair, true))) {
            if let Some(danger) = self.danger_of(name, value) {
                self.cite(&format!("env.{name}"));
                self.comment(&format!("{name} = [{}, \"unset\"]  # {danger}", quoted(value)));
            } else if self.choices.one_gpu
                && name.ends_with("_VISIBLE_DEVICES")
                && regex!(r"[1-9]").is_match(value)
                && value != "-1"
            {
                self.comment(&format!("{name} = [{}]  # it counts the reporter's GPUs", quoted(value)));
            } else if allowlist::is_harmless(name, value)
                || (is_portable(name, value) && self.allows("variables", false))
            {
                let start = if is_cure { vec!["unset".to_owned()] } else { Vec::new() };
                axes.entry(name).or_insert(start).push(value.clone());
            } else {
                self.cite(&format!("env.{name}"));
                self.comment(&format!(
                    "{name} = [{}, \"unset\"]  # not known to be harmless here",
                    quoted(value)
                ));
            }
        }
        let usual = self.targets.get(&self.gfx[0]).and_then(|target| target.overrides.first());
        if let Some(usual) = usual.filter(|usual| self.danger_of(OVERRIDE, usual).is_none()) {
            axes.entry(OVERRIDE).or_insert(vec!["unset".to_owned()]).push(usual.clone());
        }
        let mut axes: Vec<_> = axes.into_iter().collect();
        axes.sort_by_key(|(name, _)| *name != OVERRIDE);
        for (index, (name, mut values)) in axes.into_iter().enumerate() {
            self.cite(&format!("env.{name}"));
            if report.worked.contains_key(&format!("env.{name}")) {
                self.comment("The report names a value that works.");
            }
            if name.ends_with("_VISIBLE_DEVICES") {
                self.comment("These numbers count the reporter's GPUs, not yours.");
            }
            if index < MAX_VARIED_VARIABLES {
                values.push("unset".to_owned());
            }
            self.axis(name, values.clone());
            if name == OVERRIDE {
                self.exclude_misfits(values);
            }
        }
    }

    /// Why the reporter's value must not be tried on the first GPU.
    fn danger_of(&self, name: &str, value: &str) -> Option<&'static str> {
        match &self.gfx[0] {
            _ if name != OVERRIDE => None,
            Target::Installed => Some("it can hang a GPU of another generation, and the report names no GPU"),
            target => {
                crosses_generations(target, value).then_some("for another generation, so it can hang the GPU")
            }
        }
    }

    /// An override means nothing to the CPU, and can hang a second GPU that is of another generation.
    fn exclude_misfits(&mut self, mut overrides: Vec<String>) {
        overrides.retain(|value| value != "unset");
        overrides.dedup();
        for target in &self.gfx {
            let mut misfits = overrides.clone();
            misfits.retain(|value| target.gfx().is_none() || crosses_generations(target, value));
            if !misfits.is_empty() {
                self.excluded.push(vec![("gfx", quoted(target.as_str())), (OVERRIDE, list(&misfits))]);
            }
        }
    }
}

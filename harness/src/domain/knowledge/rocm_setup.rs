//! The glue that `rocm-setup = true` applies, and which of it suits an environment.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::domain::model::Glue;
use crate::domain::spec::{is_apt_package, is_variable_name};
use crate::domain::template;
use crate::util::error::BadInput;

pub const FILE_NAME: &str = "rocm-setup.toml";
pub const IMAGE_PACKAGES: &str = "image_packages";

/// `harness/data/rocm-setup.toml` explains the fields.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct GlueRule {
    name: String,
    reason: String,
    gpu: bool,
    when: Vec<String>,
    unless: Vec<String>,
    apt: Vec<String>,
    setup: Vec<String>,
    pub only_adds: bool,
    env: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    glue: Vec<GlueRule>,
}

/// The built-in rules with the user's, for a cell that does or does not ask for an AMD GPU.
pub fn rules(user: File, on_gpu: bool) -> Result<Vec<GlueRule>, BadInput> {
    let mut rules = with(user)?;
    rules.retain(|rule| on_gpu || !rule.gpu);
    Ok(rules)
}

fn with(File { glue: own }: File) -> Result<Vec<GlueRule>, BadInput> {
    let File { glue: mut all } =
        toml::from_str(include_str!("../../../data/rocm-setup.toml")).expect("the built-in glue parses");
    for rule in own {
        match all.iter_mut().find(|known| known.name.eq_ignore_ascii_case(&rule.name)) {
            Some(known) => *known = rule,
            None => all.push(rule),
        }
    }
    all.iter().try_for_each(GlueRule::check)?;
    // An entry that does nothing switches the built-in one of its name off.
    all.retain(|rule| !(rule.apt.is_empty() && rule.setup.is_empty() && rule.env.is_empty()));
    Ok(all)
}

impl GlueRule {
    /// What has to be looked for before `applies` can answer.
    pub fn conditions(&self) -> impl Iterator<Item = &String> {
        self.when.iter().chain(&self.unless)
    }

    pub fn applies(&self, present: &BTreeSet<String>) -> bool {
        self.when.iter().all(|path| present.contains(path))
            && !self.unless.iter().any(|path| present.contains(path))
    }

    pub fn glue(&self) -> Glue {
        let GlueRule { name, reason, apt, setup, env, .. } = self.clone();
        Glue { name, reason, apt, setup, env }
    }

    fn check(&self) -> Result<(), BadInput> {
        let refuse = |problem: String, hint: &str| {
            Err(BadInput::new(format!("{FILE_NAME}: the entry `{}` {problem}", self.name)).hint(hint))
        };
        let places = &template::OF_ENVIRONMENT[..2];
        let unknown = template::unknown_in(self.conditions(), &[places, &[IMAGE_PACKAGES]])
            .or_else(|| template::unknown_in(&self.setup, &[places]))
            .or_else(|| template::unknown_in(self.env.values(), &[&template::OF_ENVIRONMENT]));
        if self.name.is_empty() {
            Err(BadInput::new(format!("{FILE_NAME}: an entry has no `name`")).hint("give each one"))
        } else if let Some(name) = self.env.keys().find(|name| !is_variable_name(name)) {
            refuse(format!("sets `{name}`, which is no variable's name"), "use letters, digits and _")
        } else if let Some(name) = self.apt.iter().find(|name| !is_apt_package(name)) {
            refuse(format!("names `{name}`, which is no apt package"), "write one package in each string")
        } else if let Some(name) = unknown {
            let hint = "the placeholders are site_packages and venv; inherited in `env`; \
                        and image_packages in `when` and `unless`";
            refuse(format!("uses the unknown placeholder `{name}`"), hint)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHEEL_HIP: [&str; 2] = [
        "{{ site_packages }}/_rocm_sdk_core/lib/libamdhip64.so*",
        "{{ site_packages }}/_rocm_sdk_core/lib/libamdhip64.so.[0-9]*",
    ];

    fn applied(user: &str, present: &[&str]) -> Vec<String> {
        let present = present.iter().map(|path| path.to_string()).collect();
        let rules = with(toml::from_str(user).unwrap()).unwrap();
        rules.into_iter().filter(|rule| rule.applies(&present)).map(|rule| rule.name).collect()
    }

    #[test]
    fn the_images_runtime_is_offered_only_where_no_wheel_brings_one() {
        let image = "/opt/rocm/lib/libamdhip64.so";
        assert_eq!(applied("", &[image]), ["image-libraries"]);
        assert_eq!(applied("", &[image, "libamdhip64.so"]), [""; 0]);
        assert_eq!(applied("", &[image, WHEEL_HIP[0], WHEEL_HIP[1]]), ["wheel-hip-link", "wheel-libraries"]);
    }

    #[test]
    fn a_user_adds_glue_and_switches_built_in_glue_off() {
        let user = "[[glue]]\nname = 'mine'\nenv = { A = '1' }\n[[glue]]\nname = 'Wheel-Hip-Link'";
        assert_eq!(applied(user, &WHEEL_HIP), ["wheel-libraries", "mine"]);
    }

    #[test]
    fn a_users_mistake_is_named() {
        for (fields, cause) in [
            ("env = { 'A B' = '1' }", "no variable's name"),
            ("apt = ['--purge']", "no apt package"),
            ("setup = ['echo {{ inherited }}']", "`inherited`"),
            ("when = ['{{ site }}/x']", "`site`"),
        ] {
            let error = with(toml::from_str(&format!("[[glue]]\nname = 'mine'\n{fields}")).unwrap());
            assert!(error.unwrap_err().message.contains(cause), "{fields}");
        }
    }
}

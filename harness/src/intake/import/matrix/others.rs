//! One `[[include]]` for the machine of each other person in the thread.

use super::packages::torch_value;
use super::{Place, Writer, machine, quoted};
use crate::domain::knowledge::targets::{OVERRIDE, crosses_generations};
use crate::domain::model::UNSET;
use crate::domain::names::Target;
use crate::intake::import::{Machine, allowlist, torch_builds};

impl Writer<'_> {
    pub(super) fn others(&mut self) {
        for other in &self.report.others {
            self.line("");
            let who = other.speaker.as_deref().unwrap_or("another person");
            self.comment(&format!(
                "The machine of {who}, from line {}. What they do not give is the reporter's.",
                other.line
            ));
            let Some(gfx) = other.facts.gfx.first().map(|name| Target::from(name.as_str())) else { continue };
            if self.draft.toml.contains("index = \"therock") && !self.has_family(&gfx) {
                self.comment(&format!("The reporter's index has no wheels for {gfx}."));
                continue;
            }
            self.line("[[include]]");
            for (axis, reported) in self.draft.reported_cell.clone() {
                let value = self.value_of(other, &gfx, &axis);
                self.line(&format!("{axis} = {}", value.unwrap_or_else(|| quoted(&reported))));
            }
        }
    }

    fn value_of(&mut self, other: &Machine, gfx: &Target, axis: &str) -> Option<String> {
        let facts = &other.facts;
        let value = match axis {
            "gfx" => gfx.to_string(),
            "image" if self.choices.place != Place::Reported || self.image_brings("torch") => return None,
            "image" => {
                let stated = other.context.get("image").filter(|image| allowlist::is_official_image(image));
                let os = other.context.get("os").map_or("", String::as_str);
                stated.cloned().or_else(|| machine::image(facts.rocm.as_ref()?, os))?
            }
            "python" => {
                let version = facts.python.as_deref().and_then(allowlist::major_minor);
                version
                    .filter(|version| ((3, 8)..(3, 30)).contains(version))
                    .map(|(_, minor)| format!("3.{minor}"))?
            }
            "torch" if self.image_brings("torch") => return None,
            "torch" => {
                let build = torch_builds::reported(facts.packages.get(axis)?, facts.rocm.as_deref());
                if build.index.starts_with(torch_builds::THEROCK) && !self.has_family(gfx) {
                    return None;
                }
                if self.torch_labels.insert(build.version.clone()) {
                    return Some(torch_value(&build));
                }
                build.version
            }
            _ if allowlist::is_relevant_variable(axis) => {
                let is_safe = |value: &&String| {
                    allowlist::is_harmless(axis, value)
                        && !(axis == OVERRIDE && crosses_generations(gfx, value))
                };
                facts.env.get(axis).filter(is_safe).map_or(UNSET.to_owned(), String::clone)
            }
            _ => facts.packages.get(axis).filter(|version| !version.contains('+'))?.clone(),
        };
        Some(quoted(&value))
    }
}

//! The table of gfx targets, and the ways in which a target's name is written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use serde::Deserialize;

use super::products::ProductIndex;
use crate::domain::gpu::{Hardware, VirtualGpu, Wavefront};
use crate::domain::names::Target;
use crate::util::error::BadInput;

pub const FILE_NAME: &str = "targets.toml";
/// The variable that makes every GPU pose as another target.
pub const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KnownTarget {
    pub name: String,
    /// Names to display, the best known first.
    pub products: Vec<String>,
    /// Other names that people search for.
    pub aliases: Vec<String>,
    /// TheRock's name for the group of targets that share wheels.
    pub family: Option<String>,
    pub generic: Option<String>,
    /// The low byte of a code object's ELF flags.
    pub mach: Option<u32>,
    /// Values of `HSA_OVERRIDE_GFX_VERSION` that people try, the likeliest first.
    pub overrides: Vec<String>,
    pub integrated: bool,
    /// Such as `rdna3`.
    pub generation: Option<String>,
    pub hardware: Option<Hardware>,
}

#[derive(Clone, Debug)]
pub struct Targets {
    targets: Vec<KnownTarget>,
    generics: BTreeMap<String, u32>,
    products: ProductIndex,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TargetsFile {
    generics: BTreeMap<String, u32>,
    targets: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    products: Vec<String>,
    aliases: Vec<String>,
    family: Option<String>,
    generic: Option<String>,
    mach: Option<u32>,
    overrides: Vec<String>,
    integrated: Option<bool>,
    generation: Option<String>,
    hardware: Option<Hardware>,
}

impl Targets {
    pub fn builtin() -> Targets {
        static BUILTIN: LazyLock<Targets> = LazyLock::new(Targets::parse_builtin);
        BUILTIN.clone()
    }

    fn parse_builtin() -> Targets {
        let mut targets =
            Targets { targets: Vec::new(), generics: BTreeMap::new(), products: ProductIndex::default() };
        let file =
            toml::from_str(include_str!("../../../data/targets.toml")).expect("the built-in table parses");
        targets.extend(file).expect("the built-in table is valid");
        targets
    }

    /// The built-in table with the user's additions.
    pub fn with(user: TargetsFile) -> Result<Targets, BadInput> {
        let mut targets = Targets::builtin();
        targets.extend(user)?;
        Ok(targets)
    }

    fn extend(&mut self, file: TargetsFile) -> Result<(), BadInput> {
        self.generics.extend(file.generics.into_iter().map(|(name, mach)| (name.to_ascii_lowercase(), mach)));
        for (name, entry) in file.targets {
            let name = name.to_ascii_lowercase();
            entry.check(&name)?;
            for product in entry.products.iter().chain(&entry.aliases) {
                self.products.add(product, &name);
            }
            let known = self.targets.iter().position(|target| target.name == name);
            let mut target =
                known.map_or(KnownTarget { name, ..KnownTarget::default() }, |at| self.targets.remove(at));
            prepend(&mut target.products, entry.products);
            prepend(&mut target.aliases, entry.aliases);
            prepend(&mut target.overrides, entry.overrides);
            target.family = entry.family.or(target.family);
            target.generic = entry.generic.map(|name| name.to_ascii_lowercase()).or(target.generic);
            target.mach = entry.mach.or(target.mach);
            target.integrated = entry.integrated.unwrap_or(target.integrated);
            target.generation = entry.generation.map(|name| name.to_ascii_lowercase()).or(target.generation);
            target.hardware = entry.hardware.or(target.hardware);
            self.targets.push(target);
        }
        self.targets.sort_by_key(|target| version_of(&target.name));
        Ok(())
    }

    /// Oldest first.
    pub fn all(&self) -> &[KnownTarget] {
        &self.targets
    }

    pub fn get(&self, name: impl AsRef<str>) -> Option<&KnownTarget> {
        self.targets.iter().find(|target| target.name.eq_ignore_ascii_case(name.as_ref()))
    }

    /// The targets that a word stands for: `all`, a generation, the start of one such as `rdna`, or a product.
    pub fn named_by(&self, word: &str) -> Vec<&KnownTarget> {
        let joined = word.to_ascii_lowercase().replace([' ', '-', '_'], "");
        let is_of = |generation: &str| {
            let without_number = generation.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            [generation, without_number].contains(&&*joined)
        };
        let is_named =
            |target: &&KnownTarget| joined == "all" || target.generation.as_deref().is_some_and(is_of);
        let group: Vec<_> = self.targets.iter().filter(is_named).collect();
        match self.products_in(word)[..] {
            [(product, _)] if group.is_empty() => vec![product],
            _ => group,
        }
    }

    /// Null for a word such as `host`. A target that the table lacks gets a small GPU of its family.
    pub fn virtual_gpu(&self, target: &Target) -> Option<VirtualGpu> {
        let name = target.gfx()?;
        let (major, ..) = version_of(name)?;
        let known = self.get(name).cloned().unwrap_or_default();
        let mut hardware = known.hardware.unwrap_or_default();
        hardware.wavefront.get_or_insert(if major < 10 { Wavefront::Wide } else { Wavefront::Narrow });
        let product = known.products.into_iter().next();
        Some(VirtualGpu { target: target.clone(), product, integrated: known.integrated, hardware })
    }

    pub fn by_mach(&self, mach: u32) -> Option<&KnownTarget> {
        self.targets.iter().find(|target| target.mach == Some(mach))
    }

    pub fn generic_by_mach(&self, mach: u32) -> Option<&str> {
        self.generics.iter().find(|(_, known)| **known == mach).map(|(name, _)| name.as_str())
    }

    /// The products that `text` names, in order, each with its byte range.
    pub fn products_in(&self, text: &str) -> Vec<(&KnownTarget, Range<usize>)> {
        self.products
            .find(text)
            .into_iter()
            .filter_map(|(name, range)| Some((self.get(name)?, range)))
            .collect()
    }
}

impl Entry {
    fn check(&self, name: &str) -> Result<(), BadInput> {
        if !is_target_name(name) {
            return Err(BadInput::new(format!("{FILE_NAME}: {name:?} is not a gfx target"))
                .hint("name each table like [targets.gfx1151]"));
        }
        match self.overrides.iter().find(|value| name_from_override(value).is_none()) {
            Some(value) => {
                Err(BadInput::new(format!("{FILE_NAME}: {name} has the malformed override {value:?}"))
                    .hint("an override is three decimal numbers, such as \"10.3.0\""))
            }
            None => Ok(()),
        }
    }
}

fn prepend(list: &mut Vec<String>, first: Vec<String>) {
    list.retain(|item| !first.contains(item));
    list.splice(..0, first);
}

/// Major, minor and stepping. A name has the first in decimal and the others as one hex digit each.
pub fn version_of(name: &str) -> Option<(u32, u32, u32)> {
    let digits = name.strip_prefix("gfx").filter(|digits| matches!(digits.len(), 3 | 4))?;
    if !digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) || digits.starts_with('0') {
        return None;
    }
    let (major, rest) = digits.split_at(digits.len() - 2);
    let rest = u32::from_str_radix(rest, 16).ok()?;
    Some((major.parse().ok()?, rest >> 4, rest & 0xf))
}

/// Judges the shape alone, in lower case and with no features, so that tomorrow's targets work.
pub fn is_target_name(name: &str) -> bool {
    version_of(name).is_some()
}

/// The name for the kernel's `gfx_target_version`.
pub fn name_from_kfd_version(version: u32) -> String {
    format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)
}

/// The value of `HSA_OVERRIDE_GFX_VERSION` that makes a GPU pose as this target.
pub fn override_value(name: &str) -> Option<String> {
    version_of(name).map(|(major, minor, stepping)| format!("{major}.{minor}.{stepping}"))
}

/// The target that a GPU poses as under this value of `HSA_OVERRIDE_GFX_VERSION`.
pub fn name_from_override(value: &str) -> Option<String> {
    let number = |part: &str| part.parse::<u32>().ok().filter(|_| !part.starts_with('+'));
    match value.split('.').map(number).collect::<Option<Vec<_>>>()?[..] {
        [major @ 1..100, minor @ 0..16, stepping @ 0..16] => Some(format!("gfx{major}{minor:x}{stepping:x}")),
        _ => None,
    }
}

/// Whether this value of the override gives the target code of another generation. Newer runtimes refuse
/// that; older ones run the code, which can hang the GPU.
pub fn crosses_generations(target: &Target, value: &str) -> bool {
    let posed = value.trim().split('.').next().and_then(|major| major.parse::<u32>().ok());
    target.gfx().and_then(version_of).zip(posed).is_some_and(|((own, ..), posed)| own != posed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extended(text: &str) -> Result<Targets, BadInput> {
        let mut targets = Targets::builtin();
        targets.extend(toml::from_str(text).unwrap()).map(|()| targets)
    }

    #[test]
    fn names_convert_to_and_from_versions() {
        assert_eq!(name_from_kfd_version(90010), "gfx90a");
        assert_eq!(name_from_kfd_version(110501), "gfx1151");
        assert_eq!(override_value("gfx1030").unwrap(), "10.3.0");
        assert_eq!(override_value("gfx90a").unwrap(), "9.0.10");
        for value in ["", "10.3", "10.3.0.0", "9.0.a", "10.3.16", "+10.3.0", "gfx1030"] {
            assert_eq!(name_from_override(value), None, "{value}");
        }
        assert!(is_target_name("gfx1999"));
        for name in
            ["cpu", "gfx", "gfx11", "gfx000", "gfx11-generic", "gfx110X", "gfx90a:xnack-", "gfxé1", "gfxa00"]
        {
            assert!(!is_target_name(name), "{name}");
        }
    }

    #[test]
    fn the_table_agrees_with_itself() {
        let targets = Targets::builtin();
        for target in targets.all() {
            assert_eq!(name_from_override(&override_value(&target.name).unwrap()).unwrap(), target.name);
            assert_eq!(targets.by_mach(target.mach.unwrap()), Some(target));
            assert_eq!(targets.generic_by_mach(target.mach.unwrap()), None);
            assert!(target.generic.iter().all(|generic| targets.generics.contains_key(generic)));
            assert!(
                target
                    .overrides
                    .iter()
                    .all(|value| targets.get(name_from_override(value).unwrap()).is_some())
            );
            assert!(
                !target
                    .overrides
                    .iter()
                    .any(|value| crosses_generations(&target.name.as_str().into(), value))
            );
            for product in &target.products {
                assert_eq!(targets.products_in(product), [(target, 0..product.len())], "{product}");
            }
        }
    }

    #[test]
    fn a_user_adds_targets_and_amends_known_ones() {
        let text =
            "[targets.GFX1399]\nproducts = ['Radeon RX 9999 XT']\n[targets.gfx1031]\noverrides = ['10.3.2']";
        let targets = extended(text).unwrap();
        assert_eq!(targets.products_in("my 9999xt")[0].0.name, "gfx1399");
        let amended = targets.get("gfx1031").unwrap();
        assert_eq!(amended.overrides, ["10.3.2", "10.3.0"]);
        assert_eq!(amended.mach, Some(0x37));
    }

    #[test]
    fn a_word_names_a_generation_or_a_product() {
        let targets = Targets::builtin();
        let named =
            |word| targets.named_by(word).iter().map(|one| &one.name[3..]).collect::<Vec<_>>().join(" ");
        assert_eq!(named("RDNA 3"), "1100 1101 1102 1103");
        assert_eq!(named("rdna3.5"), "1150 1151 1152 1153 1154");
        assert_eq!(named("cdna"), "908 90a 940 941 942 950 1250");
        assert_eq!([named("MI300X"), named("Radeon RX 6700 XT")], ["942", "1031"]);
        assert_eq!(targets.named_by("all").len(), targets.all().len());
        assert_eq!([named(""), named("rdna9"), named("MI300X or MI250")], ["", "", ""]);
    }

    #[test]
    fn a_users_mistake_is_named() {
        assert!(extended("[targets.navi]").unwrap_err().message.contains("\"navi\" is not a gfx target"));
        assert!(
            extended("[targets.gfx1031]\noverrides = ['10.3']").unwrap_err().message.contains("\"10.3\"")
        );
    }
}

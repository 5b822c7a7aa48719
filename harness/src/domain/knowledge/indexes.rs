//! Short names for wheel indexes.

use std::collections::BTreeMap;

use serde::Deserialize;

pub const FILE_NAME: &str = "indexes.toml";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedIndex {
    pub name: String,
    pub url: String,
    #[serde(default)]
    pub flat: bool,
    #[serde(default)]
    pub pre: bool,
    /// By package.
    #[serde(default)]
    pub extras: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Indexes {
    #[serde(default)]
    index: Vec<NamedIndex>,
}

impl Indexes {
    pub fn builtin() -> Indexes {
        toml::from_str(include_str!("../../../data/indexes.toml")).expect("the built-in indexes are valid")
    }

    /// The user's entries come first, so one can point a built-in name at a mirror.
    pub fn with(Indexes { mut index }: Indexes) -> Indexes {
        index.extend(Indexes::builtin().index);
        Indexes { index }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.index.iter().map(|index| index.name.as_str())
    }

    /// The short name that stands for this address.
    pub fn name_of(&self, url: &str) -> Option<String> {
        let url = url.trim_end_matches('/');
        let number = url.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').len();
        let mut names = self.names().map(|name| name.replace("{version}", &url[number..]));
        names.find(|name| self.get(name).is_some_and(|index| index.url.trim_end_matches('/') == url))
    }

    pub fn get(&self, name: &str) -> Option<NamedIndex> {
        let name = name.to_ascii_lowercase();
        self.index.iter().find_map(|index| {
            let pattern = index.name.to_ascii_lowercase();
            let Some((before, after)) = pattern.split_once("{version}") else {
                return (pattern == name).then(|| index.clone());
            };
            let version = name.strip_prefix(before)?.strip_suffix(after)?;
            let numeric = version.split('.').all(|part| part.parse::<u32>().is_ok());
            numeric.then(|| NamedIndex { url: index.url.replace("{version}", version), ..index.clone() })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_in_the_name_is_carried_into_the_url() {
        let indexes = Indexes::builtin();
        assert_eq!(
            indexes.get("pytorch-rocm6.2.4").unwrap().url,
            "https://download.pytorch.org/whl/rocm6.2.4"
        );
        assert!(indexes.get("Radeon-7.2").unwrap().flat);
        assert!(indexes.get("pytorch-rocm").is_none());
        assert!(indexes.get("radeon-../x").is_none());
    }
}

//! A target with its features, such as `gfx90a:xnack-`.

use std::cmp::Ordering;
use std::fmt;

use serde::{Serialize, Serializer};

use crate::domain::knowledge::targets::{is_target_name, version_of};

const SPIRV: &str = "amdgcnspirv";
const MAX_NAME_BYTES: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetId {
    /// A target, a generic target, or `amdgcnspirv`.
    pub name: String,
    pub sramecc: Option<bool>,
    pub xnack: Option<bool>,
}

impl TargetId {
    pub fn plain(name: &str) -> TargetId {
        TargetId { name: name.to_owned(), sramecc: None, xnack: None }
    }

    /// Reads features after a colon as LLVM writes them, after a hyphen as file names do, or as the old `+xnack`.
    pub fn parse(text: &str) -> Option<TargetId> {
        let (id, rest) = TargetId::parse_start(text)?;
        rest.is_empty().then_some(id)
    }

    /// The id at the start of `text`, and what follows it.
    pub(super) fn parse_start(text: &str) -> Option<(TargetId, &str)> {
        let word = text.bytes().take_while(u8::is_ascii_alphanumeric).count();
        let length = match generic_length(text) {
            Some(length) => length,
            None if is_target_name(&text[..word]) || &text[..word] == SPIRV => word,
            None => return None,
        };
        let (name, mut rest) = text.split_at(length);
        let mut id = TargetId::plain(name);
        while let Some((feature, is_on, after)) = feature_at(rest) {
            *(if feature == "xnack" { &mut id.xnack } else { &mut id.sramecc }) = Some(is_on);
            rest = after;
        }
        Some((id, rest))
    }

    pub fn is_spirv(&self) -> bool {
        self.name == SPIRV
    }

    pub fn is_generic(&self) -> bool {
        self.name.ends_with("-generic")
    }

    /// A feature that either side leaves out matches any setting.
    pub(super) fn features_agree(&self, other: &TargetId) -> bool {
        let agree = |a: Option<bool>, b: Option<bool>| a.is_none() || b.is_none() || a == b;
        agree(self.sramecc, other.sramecc) && agree(self.xnack, other.xnack)
    }

    pub(super) fn has_features(&self) -> bool {
        self.sramecc.is_some() || self.xnack.is_some()
    }
}

fn generic_length(text: &str) -> Option<usize> {
    let rest =
        text.strip_prefix("gfx").filter(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))?;
    let after = rest.trim_start_matches(|next: char| next.is_ascii_digit() || next == '-');
    let length = text.len() - after.strip_prefix("generic")?.len();
    (length <= MAX_NAME_BYTES && text[..length].ends_with("-generic")).then_some(length)
}

fn feature_at(text: &str) -> Option<(&str, bool, &str)> {
    ["xnack", "sramecc", "sram-ecc"].into_iter().find_map(|feature| {
        let after = text.strip_prefix([':', '-', '+'])?.strip_prefix(feature)?;
        if text.starts_with('+') {
            return Some((feature, true, after));
        }
        Some((feature, after.starts_with('+'), after.strip_prefix(['+', '-'])?))
    })
}

/// Oldest first, then the generic targets.
impl Ord for TargetId {
    fn cmp(&self, other: &TargetId) -> Ordering {
        let age = |id: &TargetId| version_of(&id.name).unwrap_or((u32::MAX, 0, 0));
        let by_name = if self.name == other.name {
            Ordering::Equal
        } else {
            (age(self), &self.name).cmp(&(age(other), &other.name))
        };
        by_name.then((self.sramecc, self.xnack).cmp(&(other.sramecc, other.xnack)))
    }
}

impl PartialOrd for TargetId {
    fn partial_cmp(&self, other: &TargetId) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        for (feature, setting) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            if let Some(is_on) = setting {
                write!(f, ":{feature}{}", if is_on { '+' } else { '-' })?;
            }
        }
        Ok(())
    }
}

impl Serialize for TargetId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

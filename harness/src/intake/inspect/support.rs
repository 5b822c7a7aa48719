//! Whether each library has code for a target. Code that is present may still fail to run.

use std::fmt;

use serde::Serialize;

use super::{Format, Library, Scan, TargetId, TargetSet};
use crate::domain::knowledge::targets::{name_from_override, override_value, version_of};
use crate::util::text::joined;

/// From RDNA on, targets that differ only in stepping share nearly all of an instruction set.
const FIRST_RDNA_MAJOR: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Present,
    /// Only generic code or SPIR-V, which some runtimes refuse.
    GenericOnly,
    Absent,
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct Support {
    pub target: TargetId,
    pub libraries: Vec<LibrarySupport>,
    /// Values of `HSA_OVERRIDE_GFX_VERSION` under which no library is absent. Empty if none is absent now.
    pub overrides: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LibrarySupport {
    pub path: String,
    pub status: Status,
    /// The reason, or a caveat.
    pub note: Option<String>,
    /// Unless it is present: the overrides that would find code, the likeliest first.
    pub overrides: Vec<String>,
}

impl Scan {
    pub fn support(&self, target: &TargetId) -> Support {
        let poses = self.poses(target);
        let of_library = |library: &Library| {
            let (status, note) = self.judge(library, target);
            let finds_code = |pose: &&TargetId| {
                status != Status::Present && self.judge(library, pose).0 == Status::Present
            };
            LibrarySupport {
                path: library.path.clone(),
                status,
                note,
                overrides: values(poses.iter().filter(finds_code)),
            }
        };
        let libraries: Vec<LibrarySupport> = self.libraries.iter().map(of_library).collect();
        // An override holds for the whole process, so it must also suit the libraries that need none.
        let suits_all = |pose: &&TargetId| {
            self.libraries.iter().zip(&libraries).all(|(library, now)| match self.judge(library, pose).0 {
                Status::Present | Status::GenericOnly => true,
                Status::Unknown => now.status != Status::Absent,
                Status::Absent => false,
            })
        };
        let is_needed = libraries.iter().any(|library| library.status == Status::Absent);
        let overrides = values(poses.iter().filter(|_| is_needed).filter(suits_all));
        Support { target: target.clone(), libraries, overrides }
    }

    /// What the GPU might pose as: the overrides that people use, then its near relatives in this scan.
    fn poses(&self, target: &TargetId) -> Vec<TargetId> {
        let known = self.table.get(&target.name).into_iter().flat_map(|known| &known.overrides);
        let series = |name: &str| version_of(name).map(|(major, minor, _)| (major, minor));
        let own_series = series(&target.name).filter(|(major, _)| *major >= FIRST_RDNA_MAJOR);
        let relatives =
            self.targets().into_iter().filter(|id| own_series.is_some() && series(&id.name) == own_series);
        let mut poses = Vec::new();
        for name in
            known.filter_map(|value| name_from_override(value)).chain(relatives.map(|id| id.name.clone()))
        {
            let pose = TargetId { name, ..target.clone() };
            if pose != *target && !poses.contains(&pose) {
                poses.push(pose);
            }
        }
        poses
    }

    fn judge(&self, library: &Library, target: &TargetId) -> (Status, Option<String>) {
        let code = code_for(library, &target.name);
        let matching: Vec<&TargetId> = code.iter().copied().filter(|id| id.features_agree(target)).collect();
        let known = self.table.get(&target.name);
        let generic = known.and_then(|known| known.generic.as_deref());
        let is_fallback =
            |id: &TargetId| (Some(id.name.as_str()) == generic && id.features_agree(target)) || id.is_spirv();
        if !matching.is_empty() {
            return (Status::Present, caveats(library, target, &matching, is_fallback));
        }
        if let Some(fallback) = library.targets.iter().find(|id| is_fallback(id)) {
            return (Status::GenericOnly, Some(format!("{fallback}, which not every runtime accepts")));
        }
        let unknown = |reason: &str| (Status::Unknown, Some(reason.to_owned()));
        match &library.unknown {
            Some(reason) => unknown(reason),
            None if known.is_none() && library.targets.iter().any(TargetId::is_generic) => {
                unknown("it has generic code, and this target is not in targets.toml")
            }
            None if library.formats.contains(&Format::MiopenDatabase) => {
                unknown("no tuned database; MIOpen may compile its kernels at run time")
            }
            None if library.formats.contains(&Format::Embedded) => {
                unknown("not in its embedded bundle, which it may not need")
            }
            None => (Status::Absent, (!code.is_empty()).then(|| format!("only {}", joined(&code, " or ")))),
        }
    }
}

fn values<'a>(poses: impl Iterator<Item = &'a TargetId>) -> Vec<String> {
    poses.filter_map(|pose| override_value(&pose.name)).collect()
}

fn code_for<'a>(library: &'a Library, name: &str) -> Vec<&'a TargetId> {
    let mut code: Vec<&TargetId> = library.targets.iter().filter(|id| id.name == name).collect();
    // Tensile's index files name no features, but the kernels that they lead to may.
    if library.formats.contains(&Format::Tensile) && code.iter().any(|id| id.has_features()) {
        code.retain(|id| id.has_features());
    }
    code
}

fn caveats(
    library: &Library,
    target: &TargetId,
    matching: &[&TargetId],
    is_fallback: impl Fn(&TargetId) -> bool,
) -> Option<String> {
    let mut caveats = Vec::new();
    let settings = |stated: Option<bool>| stated.map_or(vec![false, true], |setting| vec![setting]);
    let is_served = |sramecc, xnack| {
        let gpu = TargetId { name: String::new(), sramecc: Some(sramecc), xnack: Some(xnack) };
        matching.iter().any(|id| id.features_agree(&gpu))
    };
    if !settings(target.sramecc)
        .iter()
        .all(|ecc| settings(target.xnack).iter().all(|xnack| is_served(*ecc, *xnack)))
    {
        caveats.push(format!("only as {}", joined(matching, " or ")));
    }
    let serves = |set: &TargetSet| set.iter().any(|id| matching.contains(&id) || is_fallback(id));
    let served: usize = library.bundles.iter().filter(|(set, _)| serves(set)).map(|(_, count)| count).sum();
    let all: usize = library.bundles.values().sum();
    if served < all {
        caveats.push(format!("only in {served} of {all} bundles"));
    }
    if library.formats.contains(&Format::Bitcode) {
        caveats.push("bitcode only; the compiler may still refuse the target".to_owned());
    }
    (!caveats.is_empty()).then(|| caveats.join("; "))
}

impl Support {
    pub fn count(&self, status: Status) -> usize {
        self.libraries.iter().filter(|library| library.status == status).count()
    }
}

/// One line, such as `gfx1031: 2 present, 4 absent; HSA_OVERRIDE_GFX_VERSION=10.3.0 would find the missing code`.
impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<String> = [Status::Present, Status::GenericOnly, Status::Absent, Status::Unknown]
            .into_iter()
            .filter(|status| self.count(*status) > 0)
            .map(|status| format!("{} {status}", self.count(status)))
            .collect();
        if counts.is_empty() {
            return write!(f, "{}: no AMD GPU code found", self.target);
        }
        write!(f, "{}: {}", self.target, counts.join(", "))?;
        match self.overrides.first() {
            Some(value) => write!(f, "; HSA_OVERRIDE_GFX_VERSION={value} would find the missing code"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Status::Present => "present",
            Status::GenericOnly => "generic only",
            Status::Absent => "absent",
            Status::Unknown => "unknown",
        })
    }
}

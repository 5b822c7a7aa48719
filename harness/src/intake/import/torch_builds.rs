//! Tells from torch's version which index it came from.

use super::allowlist::major_minor;

/// The ROCm builds on PyTorch's own index, by torch 2's minor version.
const PYTORCH_BUILDS: &[(u32, &[&str])] = &[
    (0, &["5.4.2"]),
    (1, &["5.6"]),
    (2, &["5.7"]),
    (3, &["5.7", "6.0"]),
    (4, &["6.0", "6.1"]),
    (5, &["6.1", "6.2"]),
    (6, &["6.1", "6.2.4"]),
    (7, &["6.2.4", "6.3"]),
    (8, &["6.3", "6.4"]),
    (9, &["6.3", "6.4"]),
    (10, &["7.0", "7.1"]),
    (11, &["7.1", "7.2"]),
    (12, &["7.1", "7.2"]),
    (13, &["7.1", "7.2"]),
    (14, &["7.2", "7.14"]),
];
pub const RECENT_INDEX: &str = "pytorch-rocm7.2";
pub const THEROCK: &str = "therock";

#[derive(Clone)]
pub struct Build {
    pub version: String,
    pub index: String,
    pub pre: bool,
    /// False where the version does not say enough, and the build is a guess.
    pub exact: bool,
}

/// `rocm` is the installed ROCm, which guides a guess.
pub fn reported(version: &str, rocm: Option<&str>) -> Build {
    let (public, local) = version.split_once('+').unwrap_or((version, ""));
    let build = |index: String, pre, exact| Build { version: version.to_owned(), index, pre, exact };
    let is_final = regex!(r"^[\d.]+$").is_match(public);
    let is_nightly = public.contains(".dev");
    let built_for = local.strip_prefix("rocm").and_then(major_minor);
    // TheRock's releases have three numbers. PyTorch's own builds for the same ROCm have two.
    let is_therock_release = built_for >= Some((7, 9)) && regex!(r"^rocm\d+\.\d+\.\d+$").is_match(local);
    if regex!(r"^rocm(?:sdk\d{8}|\d+\.\d+\.\d+(?:a|rc)\d{8})").is_match(local) {
        let index = match built_for {
            Some((10.., _)) => "therock-nightly",
            Some((7, 15..)) => "therock-multi-arch",
            _ => THEROCK,
        };
        build(index.to_owned(), true, true)
    } else if is_therock_release {
        let index = if built_for >= Some((10, 0)) { "therock-stable" } else { "amd-multi-arch" };
        // Before 7.13, each family of targets had an index of its own.
        build(index.to_owned(), !is_final, built_for >= Some((7, 13)))
    } else if let Some(found) = regex!(r"^rocm(\d+\.\d+)(?:\.0|(\.\d+))\.(?:lw\.)?git").captures(local) {
        let patch = found.get(2).map_or("", |patch| patch.as_str());
        build(format!("radeon-{}{patch}", &found[1]), !is_final, true)
    } else if regex!(r"^rocm\d+(?:\.\d+){1,2}$").is_match(local) && !is_nightly {
        if is_final {
            build(format!("pytorch-{local}"), false, true)
        } else {
            build(THEROCK.to_owned(), true, false)
        }
    } else if regex!(r"^(?:rocm\d+(?:\.\d+){1,2}|cu\d+|cpu)$").is_match(local) {
        let channel = if is_nightly { "nightly/" } else { "" };
        build(format!("https://download.pytorch.org/whl/{channel}{local}"), !is_final, true)
    } else {
        let release = regex!(r"^\d+(?:\.\d+)*").find(public).map_or("latest", |release| release.as_str());
        let builds = PYTORCH_BUILDS.iter().find(|(minor, _)| major_minor(release) == Some((2, *minor)));
        let nearest = builds.and_then(|(_, builds)| {
            builds.iter().find(|build| major_minor(build) == rocm.and_then(major_minor)).or(builds.last())
        });
        let index = nearest.map_or(RECENT_INDEX.to_owned(), |rocm| format!("pytorch-rocm{rocm}"));
        Build { version: release.to_owned(), index, pre: false, exact: false }
    }
}

/// False where the version shows that the wheel came from elsewhere, as when a later install replaced it.
pub fn may_come_from(version: &str, index: &str) -> bool {
    let local = version.split_once('+').map_or("", |(_, local)| local);
    let rocm_in = |text: &str| {
        regex!(r"(?:rocm|rocm-rel-|radeon-)(\d+\.\d+)").captures(text).map(|found| found[1].to_owned())
    };
    match (rocm_in(local), rocm_in(index)) {
        (Some(built_for), Some(served)) => built_for == served,
        _ => !regex!(r"^(?:cu\d+|cpu)$").is_match(local) || index.trim_end_matches('/').ends_with(local),
    }
}

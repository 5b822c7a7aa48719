//! What a wheel's file name says, and which of two builds is the newer.

use pep440_rs::Version;

use crate::domain::spec::normalise_package;

/// The last part of a URL or path, decoded.
pub fn file_name(location: &str) -> String {
    let path = if location.contains("://") {
        location.split(['#', '?']).next().unwrap_or_default()
    } else {
        location
    };
    percent_encoding::percent_decode_str(path.rsplit('/').next().unwrap_or_default())
        .decode_utf8_lossy()
        .into_owned()
}

/// The version in the name of a wheel or source archive, if it is one of `package`.
pub fn file_version(package: &str, file_name: &str) -> Option<Version> {
    let (name, version) = match file_name.strip_suffix(".whl") {
        Some(stem) => stem.split_once('-').and_then(|(name, rest)| Some((name, rest.split_once('-')?.0)))?,
        None => [".tar.gz", ".zip"].iter().find_map(|end| file_name.strip_suffix(end))?.rsplit_once('-')?,
    };
    (normalise_package(name) == package).then(|| version.parse().ok()).flatten()
}

/// Orders as PEP 440 does, except that `+rocm10.1` is newer than `+rocm7.15`.
///
/// PEP 440 compares `rocm10` and `rocm7` as text, so pip and uv take the older build for the newer.
pub fn newness(version: &Version) -> Version {
    let text = version.to_string();
    let renumbered = text.split_once("+rocm").and_then(|(public, rest)| {
        let digits = rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len());
        (digits > 0)
            .then(|| format!("{public}+rocm{:0>9}{}", &rest[..digits], &rest[digits..]).parse().ok())?
    });
    renumbered.unwrap_or_else(|| version.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rocm_versions_are_ordered_as_numbers() {
        let oldest_first = [
            "2.11.0+rocm10.1.0",
            "2.12.0",
            "2.12.0+rocm6.4",
            "2.12.0+rocm7.2",
            "2.12.0+rocm7.15.0a20260728",
            "2.12.0+rocm10.0.0",
            "2.12.0+rocm10.1.0a20260731",
            "2.12.0+rocm10.1.0a20260807",
            "2.13.0a0+rocm7.13.0",
        ];
        assert!(oldest_first.map(|text| newness(&text.parse().unwrap())).is_sorted_by(|a, b| a < b));
    }
}

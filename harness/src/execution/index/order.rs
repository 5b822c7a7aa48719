//! Which of two builds is the newer. Pure.

use pep440_rs::Version;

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

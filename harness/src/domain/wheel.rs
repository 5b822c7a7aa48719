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

/// What decides which wheels a Python can install.
pub struct Platform<'a> {
    minor: u32,
    is_free_threaded: bool,
    is_musl: bool,
    arch: &'a str,
}

impl<'a> Platform<'a> {
    /// `build` is Python's `sys.version`, and the system's `os-release`.
    pub fn new(version: &str, build: &str, arch: &'a str) -> Platform<'a> {
        let minor = version.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(0);
        Platform {
            minor,
            is_free_threaded: build.contains("free-threading"),
            is_musl: build.contains("ID=alpine"),
            arch,
        }
    }

    /// The position of the file that was made most exactly for it. A source archive comes after any wheel.
    pub fn best(&self, files: &[String]) -> Option<usize> {
        files.iter().enumerate().filter_map(|(at, file)| Some((self.fit(file)?, at))).max().map(|(_, at)| at)
    }

    fn fit(&self, file: &str) -> Option<(u8, u32, bool, i64)> {
        let Some(stem) = file.strip_suffix(".whl") else {
            return (!file.is_empty()).then_some((0, 0, false, 0));
        };
        let [platforms, abis, pythons] = stem.rsplit('-').take(3).collect::<Vec<_>>().try_into().ok()?;
        let own = format!("cp3{}{}", self.minor, if self.is_free_threaded { "t" } else { "" });
        let with_abi = |python: &str, abi: &str| {
            let (kind, minor) = (python.get(..3)?, python.get(3..)?.parse::<u32>().unwrap_or(0));
            match (kind, abi) {
                ("cp3", abi) if abi == own => Some((3, minor)),
                ("cp3", "abi3") if minor <= self.minor && !self.is_free_threaded => Some((2, minor)),
                ("cp3", "none") if minor == self.minor => Some((1, minor)),
                ("py3", "none") if minor <= self.minor => Some((1, minor)),
                _ => None,
            }
        };
        let pairs = pythons.split('.').flat_map(|python| abis.split('.').map(move |abi| (python, abi)));
        let (exactness, minor) = pairs.filter_map(|(python, abi)| with_abi(python, abi)).max()?;
        // The image's glibc is not known here, so the wheel that asks for the oldest is the safest.
        let libc = if self.is_musl { "musllinux" } else { "manylinux" };
        let on = |platform: &str| match platform.strip_suffix(self.arch)?.strip_suffix('_')? {
            "linux" => Some(i64::MIN),
            other => Some(
                -other
                    .strip_prefix(libc)?
                    .rsplit_once('_')
                    .map_or(Some(0), |(_, minor)| minor.parse::<u32>().ok())
                    .map(i64::from)?,
            ),
        };
        let native = platforms.split('.').filter_map(on).max();
        (native.is_some() || platforms == "any")
            .then(|| (exactness, minor, native.is_some(), native.unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_python_gets_the_wheel_that_was_made_for_it() {
        let files = [
            "a-1.tar.gz",
            "a-1-py2.py3-none-any.whl",
            "a-1-cp310-abi3-manylinux2014_x86_64.whl",
            "a-1-cp312-cp312-manylinux_2_28_x86_64.whl",
            "a-1-cp312-cp312-manylinux_2_39_x86_64.whl",
            "a-1-cp312-cp312-musllinux_1_2_x86_64.whl",
            "a-1-cp312-cp312-macosx_11_0_x86_64.whl",
            "a-1-cp313-cp313t-linux_x86_64.whl",
        ]
        .map(String::from);
        for (python, build, arch, best) in [
            ("3.9.1", "", "x86_64", 1),
            ("3.11.2", "", "x86_64", 2),
            ("3.12.0", "", "x86_64", 3),
            ("3.12.0", "ID=alpine", "x86_64", 5),
            ("3.12.0", "", "aarch64", 1),
            ("3.13.0", "", "x86_64", 2),
            ("3.13.0", "free-threading build", "x86_64", 7),
        ] {
            assert_eq!(
                Platform::new(python, build, arch).best(&files),
                Some(best),
                "{python} {build} {arch}"
            );
        }
        let odd = ["", ".whl", "é-é-é.whl", "a-1-cp312-cp312-linux_x86_64.whl"].map(String::from);
        assert_eq!(Platform::new("3.11.0", "", "x86_64").best(&odd), None);
    }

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

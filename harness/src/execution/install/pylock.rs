//! `pylock.toml` (PEP 751) to packages and back, with one file for each package. Pure.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::domain::model::{Origin, Package};
use crate::domain::wheel::{file_name, file_version};
use crate::util::error::Hinted;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
struct Pylock {
    lock_version: String,
    created_by: String,
    #[serde(default)]
    packages: Vec<Locked>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Locked {
    name: String,
    version: Option<String>,
    index: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    wheels: Vec<Artifact>,
    sdist: Option<Artifact>,
    archive: Option<Artifact>,
    vcs: Option<Vcs>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Artifact {
    url: Option<String>,
    path: Option<String>,
    hashes: Hashes,
}

#[derive(Default, Deserialize, Serialize)]
struct Hashes {
    sha256: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
struct Vcs {
    r#type: String,
    url: String,
    commit_id: String,
    subdirectory: Option<String>,
}

impl Artifact {
    fn location(&self) -> Option<String> {
        let absolute = |path: &String| url::Url::from_file_path(path).ok().map(String::from);
        self.url.clone().or_else(|| self.path.as_ref().and_then(absolute))
    }
}

pub fn read(pylock: &str) -> Result<Vec<Package>> {
    toml::from_str::<Pylock>(pylock)
        .context("cannot read uv's lock")?
        .packages
        .into_iter()
        .map(package)
        .collect()
}

fn package(locked: Locked) -> Result<Package> {
    let Locked { name, version, wheels, sdist, archive, vcs, .. } = locked;
    let package = Package { version: version.unwrap_or_default(), name, ..Default::default() };
    if let Some(Vcs { url, commit_id, subdirectory, .. }) = vcs {
        return Ok(Package {
            origin: Origin::Git,
            url: Some(url),
            commit: Some(commit_id),
            subdirectory,
            ..package
        });
    }
    let origin = if archive.is_some() { Origin::Url } else { Origin::Index };
    let best =
        wheels.into_iter().max_by_key(|wheel| specificity(&file_name(&wheel.location().unwrap_or_default())));
    let file = archive.or(best).or(sdist);
    let url = file.as_ref().and_then(Artifact::location);
    let url = url.ok_or_else(|| {
        Hinted::new(format!("{} is a folder, which cannot be locked", package.name))
            .hint("build a wheel of it")
    })?;
    let version = match package.version.as_str() {
        "" => file_version(&package.name, &file_name(&url))
            .map(|version| version.to_string())
            .unwrap_or_default(),
        known => known.to_owned(),
    };
    let origin = if url.starts_with("file:") { Origin::File } else { origin };
    Ok(Package {
        origin,
        url: Some(url),
        sha256: file.and_then(|file| file.hashes.sha256),
        version,
        ..package
    })
}

/// uv lists every wheel that fits. Installers take the one made most exactly for the platform.
fn specificity(wheel: &str) -> impl Ord + use<> {
    let parts: Vec<&str> = wheel.trim_end_matches(".whl").split('-').collect();
    let tag = |from_end: usize| parts.len().checked_sub(from_end).map_or("", |at| parts[at]);
    let number = |text: &str| {
        text.trim_start_matches(|c: char| !c.is_ascii_digit())
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse::<u32>()
            .ok()
    };
    let glibc = |platform: &str| match platform.split('_').collect::<Vec<_>>()[..] {
        ["manylinux" | "musllinux", _, minor, ..] => number(minor),
        ["manylinux2014", ..] => Some(17),
        ["manylinux2010", ..] => Some(12),
        ["manylinux1", ..] => Some(5),
        _ => None,
    };
    let abi = (tag(2) != "none", tag(2) != "abi3");
    let build = if parts.len() > 5 { number(parts[2]) } else { None };
    (tag(1) != "any", abi, number(tag(3)), tag(1).split('.').filter_map(glibc).max(), build)
}

/// `packages` must have URLs that uv can reach.
///
/// uv finds a wheel in its cache only under the name of an index in use, which `index_of` gives for
/// a file. Without one it asks the server again, and behind a proxy that sends no cache headers it
/// downloads and unpacks every wheel anew for every environment.
pub fn write(packages: &[Package], index_of: impl Fn(&str) -> Option<String>) -> Result<String> {
    let locked = |package: &Package| {
        let url = package.url.clone().unwrap_or_default();
        let version = Some(package.version.clone())
            .filter(|version| !version.is_empty() && package.origin != Origin::Git);
        let mut locked = Locked { name: package.name.clone(), version, ..Default::default() };
        locked.index = index_of(&url).filter(|_| package.origin == Origin::Index);
        let file = Artifact {
            url: Some(url.clone()),
            path: None,
            hashes: Hashes { sha256: package.sha256.clone() },
        };
        match (package.origin, &package.commit) {
            (_, Some(commit)) => {
                let subdirectory = package.subdirectory.clone();
                locked.vcs =
                    Some(Vcs { r#type: "git".to_owned(), url, commit_id: commit.clone(), subdirectory });
            }
            (Origin::Url, _) => locked.archive = Some(file),
            _ if file_name(&url).ends_with(".whl") => locked.wheels.push(file),
            _ => locked.sdist = Some(file),
        }
        locked
    };
    let packages = packages.iter().map(locked).collect();
    Ok(toml::to_string(&Pylock {
        lock_version: "1.0".to_owned(),
        created_by: "gfxmatrix".to_owned(),
        packages,
    })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_wheel_is_locked_and_survives_a_round_trip() {
        let tags = [
            "py3-none-any",
            "cp311-cp311-manylinux_2_28_x86_64",
            "cp39-abi3-manylinux_2_34_x86_64",
            "cp311-cp311-manylinux2014_x86_64",
        ];
        let wheels = tags
            .map(|tag| format!("{{ url = 'https://h/a-1.0-{tag}.whl', hashes = {{ sha256 = '{tag}' }} }}"))
            .join(",");
        let pylock = format!(
            "lock-version = '1.0'\ncreated-by = 'uv'\n[[packages]]\nname = 'a'\nversion = '1.0'\nwheels = [{wheels}]\n\
             [[packages]]\nname = 'b'\nvcs = {{ type = 'git', url = 'https://h/b', commit-id = 'abc' }}"
        );
        let packages = read(&pylock).unwrap();
        assert_eq!(packages[0].sha256.as_deref(), Some(tags[1]));
        assert_eq!((packages[1].origin, packages[1].commit.as_deref()), (Origin::Git, Some("abc")));
        assert_eq!(read(&write(&packages, |_| None).unwrap()).unwrap(), packages);
    }
}

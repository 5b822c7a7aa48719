//! `requirements.txt`, with a copy of each file that only this host has.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::Repro;
use crate::domain::model::{Origin, Package};
use crate::execution::install::cached_wheel;
use crate::util::digest::sha256_of_file;
use crate::util::error::Hinted;
use crate::util::text::one_line;

const PYPI_FILES: &str = "files.pythonhosted.org";
const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn write(repro: &Repro, out: &Path) -> Result<String> {
    let wheels = out.join("wheels");
    fs::create_dir_all(&wheels)?;
    // Git and some archivers drop an empty folder, which the Dockerfile would miss.
    fs::write(wheels.join(".keep"), "")?;
    let mut lines =
        vec!["# The whole environment. Install it with --no-deps: nothing is left to resolve.".to_owned()];
    lines.extend(repro.environment.off_pin.iter().map(|unmet| format!("# Off-pin: {unmet}")));
    for package in repro.locked() {
        lines.push(line(repro, package, &wheels).with_context(|| format!("cannot export {}", package.name))?);
    }
    let on_host = repro.environment.image.is_none();
    lines.extend(repro.environment.packages.iter().filter_map(|package| {
        let source = match package.origin {
            Origin::Setup => "From a set-up step",
            Origin::Image if !on_host => "From the image",
            Origin::Image if !package.direct => "On the host, and not installed here",
            _ => return None,
        };
        Some(format!("# {source}: {}=={}", package.name, package.version))
    }));
    Ok(lines.iter().map(|line| one_line(line) + "\n").collect())
}

fn line(repro: &Repro, package: &Package, wheels: &Path) -> Result<String> {
    let (name, version) = (plain(&package.name), plain(&package.version));
    let hash =
        package.sha256.as_ref().map_or(String::new(), |hash| format!(" --hash=sha256:{}", plain(hash)));
    let Some(url) = &package.url else { return Ok(format!("{name}=={version}")) };
    let url = Url::parse(url)?;
    if let Some(built) = &package.built {
        let gone = || Hinted::new("its wheel is not in this machine's cache").hint("run the cell here again");
        let wheel = cached_wheel(&built.key).ok_or_else(gone)?;
        let file = plain(&wheel.file_name().unwrap_or_default().to_string_lossy());
        fs::copy(&wheel, wheels.join(&file)).with_context(|| format!("cannot copy {}", wheel.display()))?;
        return Ok(format!("./wheels/{file} --hash=sha256:{}", sha256_of_file(&wheel)?));
    }
    let local = Some(&url).filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
    // An installer would expand ${NAME}.
    let remote = url.as_str().replace("${", "$%7B");
    if let Some(commit) = &package.commit {
        let place = match local {
            Some(path) => copy_repository(&path, wheels, &name)?,
            None => remote,
        };
        let folder = package
            .subdirectory
            .iter()
            .map(|folder| format!("#subdirectory={}", utf8_percent_encode(folder, UNSAFE)));
        return Ok(format!("{name} @ git+{place}@{}{}", plain(commit), folder.collect::<String>()));
    }
    if let Some(path) = local {
        let file = plain(&path.file_name().unwrap_or_default().to_string_lossy());
        fs::copy(&path, wheels.join(&file)).with_context(|| format!("cannot copy {}", path.display()))?;
        let found = sha256_of_file(&wheels.join(&file))?;
        let is_same = package.sha256.as_ref().is_none_or(|known| *known == found);
        ensure!(
            is_same,
            Hinted::new(format!("{} has changed since the cell ran", path.display()))
                .hint("run the cell again")
        );
        return Ok(format!("./wheels/{file} --hash=sha256:{found}"));
    }
    Ok(match is_from_hosts_mirror(repro, package, &url) {
        true => format!("{name}=={version}{hash}"),
        false => format!("{name} @ {remote}{hash}"),
    })
}

/// Others cannot reach this host's mirror. The hash names the same file on their own index.
fn is_from_hosts_mirror(repro: &Repro, package: &Package, url: &Url) -> bool {
    let spec = &repro.cell.environment;
    let names_an_index = spec.install.index.is_some()
        || spec.install.extra_indexes.iter().any(|index| !index.url.starts_with("file:"))
        || spec.packages.values().any(|package| package.index.is_some());
    package.origin == Origin::Index
        && package.sha256.is_some()
        && !names_an_index
        && url.host_str() != Some(PYPI_FILES)
}

/// Returns the copy's URL in the image.
fn copy_repository(path: &Path, wheels: &Path, name: &str) -> Result<String> {
    let copy = wheels.join(format!("{name}.git"));
    duct::cmd!("git", "clone", "--quiet", "--bare", "--no-local", "--", path, &copy).run()?;
    duct::cmd!("git", "-C", &copy, "remote", "remove", "origin").run()?;
    Ok(format!("file:///repro/wheels/{name}.git"))
}

/// Leaves a valid name, version, hash or wheel's file name as it is.
fn plain(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && !"._+!-".contains(c), "_")
}

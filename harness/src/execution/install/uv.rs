//! uv itself: fetching the pinned release, and running it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use pep440_rs::Version;

use super::builder::{Builder, QUICK};
use super::refusal_or_error;
use super::{Attempt, Provisioner};
use crate::domain::fault;
use crate::execution::protocol::builder::{DescribePython, Python, RunUv, UvRun};
use crate::util::error::Hinted;

use crate::domain::spec::{Index, Install};
use crate::execution::index::{Client, PYPI};
use crate::execution::runtime::local::cache_dir;
use crate::util::digest::{digest, sha256_hex};

pub const VERSION: &str = "0.13.15";
/// Older ones lack settings that every resolve uses.
const OLDEST: [u64; 3] = [0, 12, 5];
/// Static builds, which run in any image: architecture, the wheel's platform tag, its SHA-256.
pub const WHEELS: [(&str, &str, &str); 2] = [
    ("x86_64", "musllinux_1_1_x86_64", "cbcd4a8fac06e9877de0351aca0dc0a5960cbf4fb56a4033cdc294ffa5e63a18"),
    (
        "aarch64",
        "manylinux2014_aarch64.manylinux_2_17_aarch64.musllinux_1_1_aarch64",
        "90cdd39dec3db716a6cfcc3b90747c380c47ec5b5996f3c68df472f58ec34e77",
    ),
];

impl UvRun {
    pub fn judged(self, stage: &str) -> Attempt<UvRun> {
        let fault = match self.code {
            Some(0) => return Ok(Ok(self)),
            None => bail!(
                Hinted::new("uv ran past the limit for installing").hint("raise `timeout` under [install]")
            ),
            Some(code) if code < 0 => bail!("uv was killed by signal {}", -code),
            Some(_) => fault::of_installer(&self.stderr),
        };
        refusal_or_error(fault, stage, self.stderr)
    }
}

pub fn run(
    provisioner: &Provisioner,
    builder: &Builder,
    args: &[&str],
    files: &BTreeMap<&str, String>,
    seconds: f64,
) -> Result<UvRun> {
    let uv = path(provisioner, builder)?;
    let argv: Vec<&str> = std::iter::once(uv.as_str()).chain(args.iter().copied()).collect();
    builder.call(&RunUv { argv, files, seconds }, Duration::from_secs_f64(seconds) + QUICK)
}

/// Where the builder finds uv, once it has been put there.
pub fn path(provisioner: &Provisioner, builder: &Builder) -> Result<String> {
    builder.uv.get(&(), || {
        let system = provisioner.runtime.system();
        let own = std::env::var_os("GFXMATRIX_UV").filter(|path| !path.is_empty()).map(PathBuf::from);
        let pinned = format!("{}/uv", super::tools::uv_folder(system));
        if own.is_none() && !builder.lacks(&pinned)? {
            return Ok(pinned);
        }
        // With no index in reach, a uv that the host already has is better than none.
        let on_host =
            match own.map_or_else(|| fetch(&provisioner.index, &system.arch).map(Ok), |own| Ok(Err(own))) {
                Ok(found) => found,
                Err(error) => Err(on_path().ok_or(error)?),
            };
        let is_pinned = on_host.is_ok();
        let (file, there) = match on_host {
            Ok(fetched) => (fetched, pinned),
            Err(other) => {
                let status = other.metadata().with_context(|| format!("cannot read {}", other.display()))?;
                let name = digest(&(&other, status.len(), status.modified().ok()), 16);
                (other, format!("{}/tools/uv-{name}/uv", system.cache))
            }
        };
        if builder.lacks(&there)? {
            builder.put(&there, file.metadata()?.len(), &mut File::open(&file)?)?;
        }
        if !is_pinned {
            let request = RunUv {
                argv: vec![&there, "--version"],
                files: &BTreeMap::new(),
                seconds: QUICK.as_secs_f64(),
            };
            let output = builder.call(&request, QUICK * 2).map(|ended| ended.stdout + &ended.stderr);
            check_version(&output.unwrap_or_else(|error| error.to_string())).map_err(|problem| {
                let hint =
                    "set GFXMATRIX_UV to a newer uv; or unset it, and let an index supply the pinned one";
                Hinted::new(format!("{} {problem}", file.display())).hint(hint)
            })?;
        }
        Ok(there)
    })
}

fn check_version(output: &str) -> Result<(), String> {
    let oldest = Version::new(OLDEST);
    match output.strip_prefix("uv ").and_then(|rest| rest.split_whitespace().next()?.parse::<Version>().ok())
    {
        Some(version) if version >= oldest => Ok(()),
        Some(version) => Err(format!("is uv {version}, and gfxmatrix needs {oldest} or newer")),
        None => Err(format!("does not run as uv where the cell runs: {}", fault::installer_error(output))),
    }
}

fn on_path() -> Option<PathBuf> {
    let is_binary = |path: &PathBuf| {
        let mut magic = [0; 4];
        File::open(path).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut magic)).is_ok()
            && magic == *b"\x7fELF"
    };
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join("uv")).find(is_binary)
}

/// The pinned uv in the host's cache.
fn fetch(client: &Client, arch: &str) -> Result<PathBuf> {
    let folder = cache_dir()?.join(format!("tools/uv-{VERSION}-{arch}"));
    let binary = folder.join("uv");
    if binary.exists() {
        return Ok(binary);
    }
    let own_uv = "set GFXMATRIX_UV to a uv binary";
    let known = WHEELS.iter().find(|(known, ..)| *known == arch);
    let (_, platform, sha256) =
        known.ok_or_else(|| Hinted::new(format!("no uv is pinned for {arch}")).hint(own_uv))?;
    let name = format!("uv-{VERSION}-py3-none-{platform}.whl");
    let mut indexes = client.settings.all_indexes(&Install::default());
    if !indexes.iter().any(|index| index.url == PYPI) {
        indexes.push(Index { url: PYPI.to_owned(), flat: false });
    }
    let mut first_problem = None;
    let try_index = |index| {
        client.download("uv", &name, index).map_err(|error| _ = first_problem.get_or_insert(error)).ok()?
    };
    let Some(wheel) = indexes.iter().find_map(try_index) else {
        let problem = first_problem.unwrap_or_else(|| anyhow!("no index has {name}"));
        bail!(Hinted::wrap(problem.context("cannot fetch uv")).hint(own_uv));
    };
    if sha256_hex(&wheel) != *sha256 {
        bail!("the download of {name} does not have the SHA-256 that it must have");
    }
    let mut archive = zip::ZipArchive::new(Cursor::new(wheel))?;
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
    std::io::copy(&mut archive.by_name(&format!("uv-{VERSION}.data/scripts/uv"))?, &mut draft)?;
    draft.flush()?;
    draft.as_file().set_permissions(PermissionsExt::from_mode(0o755))?;
    // Closed before it gets its name: a file that is open for writing cannot be run.
    draft.into_temp_path().persist(&binary)?;
    Ok(binary)
}

/// A Python other than the image's default: one that the image has, else uv's own build.
pub fn other_python(
    provisioner: &Provisioner,
    builder: &Builder,
    wanted: &str,
    say: &dyn Fn(&str),
) -> Attempt<Python> {
    let uv = |args: &[&str]| run(provisioner, builder, args, &BTreeMap::new(), QUICK.as_secs_f64());
    let find = || uv(&["python", "find", "--no-project", "--system", wanted]);
    let mut found = find()?;
    if found.code != Some(0) {
        say(&format!("fetching Python {wanted}"));
        let installed = uv(&["python", "install", "--no-bin", wanted])?;
        if installed.code != Some(0) {
            bail!(
                "Python {wanted} is not there and cannot be fetched: {}",
                fault::installer_error(&installed.stderr)
            );
        }
        found = find()?;
    }
    match found.judged("resolve")? {
        Ok(found) => builder.call(&DescribePython { executable: found.stdout.trim() }, QUICK).map(Ok),
        Err(refusal) => Ok(Err(refusal)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(stderr: &str) -> Attempt<UvRun> {
        UvRun { code: Some(1), stdout: String::new(), stderr: stderr.to_owned() }.judged("resolve")
    }

    #[test]
    fn only_the_packages_own_failures_are_refusals() {
        let conflict =
            "error: No solution found when resolving dependencies\n  cause: Because a==1 depends on b<2";
        assert!(judged(conflict).unwrap().is_err());
        let unauthorised = format!(
            "{conflict}\nhint: An index URL could not be queried due to a lack of valid authentication credentials"
        );
        let build_offline = "error: Failed to build `a`\n  cause: The build backend returned an error\n<urlopen error [Errno -3]>";
        for ours in [&unauthorised, build_offline, "error: something that nobody has seen before"] {
            assert!(judged(ours).is_err(), "{ours}");
        }
    }
}

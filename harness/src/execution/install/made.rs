//! The wheels that the harness makes or fetches itself, of a folder or a commit.
//!
//! Each is kept in this machine's cache under a key that covers all that went into it, and is then
//! installed as any wheel on this machine is. An environment records the source, and not the file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use url::Url;

use super::resolve::granted;
use super::uploads::local_path;
use super::{Attempt, EnvironmentJob};
use crate::domain::build::{Build, Built, Folder, Method};
use crate::domain::model::{Origin, Package};
use crate::domain::names::Kind;
use crate::domain::outcome::Refusal;
use crate::domain::spec::{PackageSpec, Source};
use crate::domain::wheel::{Platform, file_version};
use crate::execution::source::cache_in_use;
use crate::execution::source::mirror::Mirror;
use crate::util::digest::digest;
use crate::util::secrets::{MASK, without_login};

/// What a wheel is made from.
pub(super) enum Code {
    Folder(Folder),
    Commit { url: String, id: String, subdirectory: Option<String> },
}

/// A wheel's folder under a cache's.
pub(super) fn place_in(cache: &str, key: &str) -> String {
    format!("{cache}/uploads/{key}.wheel")
}

pub(super) fn place(key: &str) -> Result<PathBuf> {
    anyhow::ensure!(key.bytes().all(|byte| byte.is_ascii_hexdigit()), "{key:?} names no wheel");
    Ok(place_in(&cache_in_use()?.to_string_lossy(), key).into())
}

/// The wheel that this machine's cache has under a key.
pub fn cached_wheel(key: &str) -> Option<PathBuf> {
    let mut files = std::fs::read_dir(place(key).ok()?).ok()?.flatten().map(|entry| entry.path());
    files.find(|path| path.extension().is_some_and(|end| end == "whl"))
}

/// Lets `fill` write a wheel into an empty folder, which then appears under the key whole.
pub(super) fn keep_wheel<E>(
    key: &str,
    fill: impl FnOnce(&Path) -> Result<Result<(), E>>,
) -> Result<Result<PathBuf, E>> {
    let folder = place(key)?;
    let parent = folder.parent().unwrap_or(&folder);
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    let draft = std::fs::create_dir_all(parent)
        .and_then(|()| tempfile::Builder::new().permissions(open).tempdir_in(parent));
    let draft = draft.with_context(|| format!("cannot write in {}", parent.display()))?;
    granted!(fill(draft.path()));
    // Another run may have been quicker.
    let _ = std::fs::rename(draft.path(), &folder);
    cached_wheel(key).map(Ok).with_context(|| format!("cannot keep a wheel in {}", folder.display()))
}

pub(super) fn refusal(kind: Kind, problem: impl std::fmt::Display) -> Refusal {
    Refusal::new("build", Some(kind), format!("error: {problem}\n"))
}

impl EnvironmentJob<'_> {
    pub(super) fn platform(&self) -> Platform<'_> {
        Platform::new(&self.python.version, &self.python.build, &self.provisioner.runtime.system().arch)
    }

    /// The one of a glob's files that the cell's Python can install.
    pub(super) fn pick_wheel(&self, name: &str, files: &[PathBuf]) -> Result<PathBuf, Refusal> {
        let names: Vec<String> =
            files.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy().into()).collect();
        self.platform().best(&names).map(|at| files[at].clone()).ok_or_else(|| {
            let problem = format!(
                "error: no wheel of {name} suits Python {}: {}\n",
                self.python.version,
                names.join(", ")
            );
            Refusal::new("resolve", Some(Kind::NO_WHEEL), problem)
        })
    }

    /// The package and its wheel, for a value that the harness makes a wheel of. Null for any other.
    pub(super) fn make(&self, name: &str, value: &PackageSpec) -> Attempt<Option<(Package, PathBuf)>> {
        let code = match (&value.source, &value.build) {
            (Source::Folder(folder), _) => Code::Folder(folder.clone()),
            (Source::Git { url, rev, subdirectory }, Some(_)) => {
                let rev = rev.as_deref().unwrap_or("HEAD");
                let id = match rev.len() >= 40 && crate::domain::build::is_commit_id(rev) {
                    true => Some(rev.to_ascii_lowercase()),
                    false => Mirror::open(url)?.find(rev)?,
                };
                let Some(id) = id else {
                    let problem =
                        format!("error: {} has no tag, branch or commit `{rev}`\n", without_login(url));
                    return Ok(Err(Refusal::new("resolve", None, problem)));
                };
                Code::Commit {
                    url: url.clone(),
                    id: self.agreed(&(url, rev), id)?,
                    subdirectory: subdirectory.clone(),
                }
            }
            _ => return Ok(Ok(None)),
        };
        let settings = value.build.clone().unwrap_or_default();
        Ok(self.wheel_of(name, &code, &settings, None)?.map(Some))
    }

    /// The same for a package of a lock or of an earlier run, which may have been made in another image.
    pub(super) fn make_again(&self, package: &Package, built: &Built) -> Attempt<Package> {
        let (url, subdirectory) = (package.url.as_deref().unwrap_or_default(), package.subdirectory.clone());
        let code = match (&built.folder, &package.commit) {
            (Some(state), _) => {
                let path = local_path(url).with_context(|| format!("{url} is not a folder"))?;
                Code::Folder(Folder { path, state: state.clone(), subdirectory })
            }
            (None, id) => {
                Code::Commit { url: self.with_login(url), id: id.clone().unwrap_or_default(), subdirectory }
            }
        };
        // What is stored has its credentials masked, and the matrix still has them.
        let own = self.spec.packages.get(&package.name).and_then(|value| value.build.as_ref());
        let settings = own.filter(|own| self.masked(own) == built.settings).unwrap_or(&built.settings);
        // A stored cell has lost them too, and a build without them would not be the same.
        if settings.env.values().any(|value| value.contains(MASK)) && cached_wheel(&built.key).is_some() {
            return Ok(Ok(package.clone()));
        }
        Ok(self.wheel_of(&package.name, &code, settings, Some(built.method))?.map(|(package, _)| package))
    }

    fn masked(&self, settings: &Build) -> Build {
        let (mut masked, secrets) = (settings.clone(), &self.provisioner.secrets);
        masked.env.iter_mut().for_each(|(name, value)| *value = secrets.redact_variable(name, value));
        if let Some(crate::domain::build::CiWheels::Url(url)) = &mut masked.wheels {
            *url = without_login(url);
        }
        masked
    }

    /// With `only`, in no other way than that, since a replay must get what was locked.
    fn wheel_of(
        &self,
        name: &str,
        code: &Code,
        settings: &Build,
        only: Option<Method>,
    ) -> Attempt<(Package, PathBuf)> {
        let mut found = None;
        if let Code::Commit { url, id, .. } = code {
            let is_open = |method| only.is_none_or(|only| only == method);
            if let Some(wheels) = settings.wheels.as_ref().filter(|_| is_open(Method::Ci)) {
                let key = self.key(name, &(Method::Ci, id, self.masked(settings).wheels), false);
                match self.once(&key, || self.fetch_from_ci(name, wheels, id, &key))? {
                    Ok(wheel) => found = Some((Method::Ci, key, wheel)),
                    Err(lacking) if only.is_some() => {
                        return Err(anyhow!("{}", lacking.log.trim().trim_start_matches("error: ")));
                    }
                    Err(lacking) if settings.only_from_ci => return Ok(Err(lacking)),
                    Err(lacking) => (self.say)(lacking.log.trim().trim_start_matches("error: ")),
                }
            }
            if let Some(overlay) =
                settings.overlay.as_ref().filter(|_| found.is_none() && is_open(Method::Overlay))
            {
                let index = self.spec.packages.get(name).and_then(|value| value.index.as_ref());
                let index = index.map(|index| without_login(&index.url));
                let key = self.key(name, &(Method::Overlay, id, overlay, index), false);
                let wheel = granted!(self.once(&key, || self.lay_over(name, url, id, overlay, &key)));
                found = Some((Method::Overlay, key, wheel));
            }
        }
        let (method, key, wheel) = match found {
            Some(found) => found,
            None => {
                let source = match code {
                    Code::Folder(folder) => digest(&(&folder.state, &folder.subdirectory), 32),
                    Code::Commit { id, subdirectory, .. } => digest(&(id, subdirectory), 32),
                };
                let key = self.key(name, &(source, &settings.env, &settings.apt), true);
                let wheel = granted!(self.once(&key, || self.build_wheel(name, code, settings, &key)));
                (Method::Build, key, wheel)
            }
        };
        let file = wheel.file_name().unwrap_or_default().to_string_lossy();
        let Some(version) = file_version(name, &file) else {
            return Ok(Err(refusal(
                Kind::BUILD_FAILED,
                format!("the build gave {file}, which is not a wheel of {name}"),
            )));
        };
        let mut built = Built { method, key, folder: None, settings: self.masked(settings) };
        let mut package =
            Package { name: name.to_owned(), version: version.to_string(), ..Default::default() };
        (package.origin, package.url, package.commit, package.subdirectory) = match code {
            Code::Folder(folder) => {
                built.folder = Some(folder.state.clone());
                let url = Url::from_file_path(&folder.path).ok().map(String::from);
                (Origin::File, url, None, folder.subdirectory.clone())
            }
            Code::Commit { url, id, subdirectory } => {
                (Origin::Git, Some(without_login(url)), Some(id.clone()), subdirectory.clone())
            }
        };
        Ok(Ok((Package { built: Some(built), ..package }, wheel)))
    }

    /// What is compiled here depends on the image, or on the state of a host's own system.
    fn key(&self, name: &str, source: &impl serde::Serialize, is_compiled_here: bool) -> String {
        let host_state = self
            .base
            .image
            .is_none()
            .then_some((&self.python.system_changed, self.base.env.get("ROCM_PATH")));
        let system = is_compiled_here.then_some((self.base.key(), host_state));
        digest(&(name, source, system, &self.python.build, &self.provisioner.runtime.system().arch), 32)
    }

    pub(super) fn once(&self, key: &str, make: impl FnOnce() -> Attempt<PathBuf>) -> Attempt<PathBuf> {
        self.provisioner.wheels.forget(&key, |made| made.as_ref().is_ok_and(|wheel| !wheel.exists()));
        self.provisioner.wheels.get(&key, || cached_wheel(key).map_or_else(make, |wheel| Ok(Ok(wheel))))
    }
}

//! Builds a folder or a commit into a wheel, in the cell's image and with the cell's Python.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::builder::QUICK;
use super::made::{Code, cached_wheel, keep_wheel, place_in, refusal};
use super::resolve::granted;
use super::uploads::Moved;
use super::{Attempt, EnvironmentJob, tools, uv};
use crate::domain::build::{Build, LABEL_DIGITS};
use crate::domain::names::Kind;
use crate::domain::outcome::Refusal;
use crate::domain::workspace::Snapshot;
use crate::execution::protocol::builder::{BuildWheel, FindPresent};
use crate::execution::protocol::stream_folder::StreamFolder;
use crate::execution::runtime::{Base, ImageRefused, Launch, Role};
use crate::execution::source::mirror::Mirror;
use crate::execution::source::{checkout, snapshot};
use crate::util::digest::digest;
use crate::util::error::find;
use crate::util::secrets::without_login;

const NATIVE_EXTENSIONS: [&str; 7] = ["c", "cc", "cpp", "cxx", "cu", "hip", "pyx"];
const MAX_PROJECT_BYTES: u64 = 4 << 20;

/// The table `[build-system]`. Its default is what PEP 517 gives a project that has none.
#[derive(Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct BuildSystem {
    requires: Vec<String>,
    build_backend: String,
    backend_path: Vec<String>,
}

impl Default for BuildSystem {
    fn default() -> BuildSystem {
        let (requires, backend) = (vec!["setuptools>=40.8.0".to_owned()], "setuptools.build_meta:__legacy__");
        BuildSystem { requires, build_backend: backend.to_owned(), backend_path: Vec::new() }
    }
}

/// What a build starts from.
struct Inputs {
    /// The files, then a `.git` folder if the build asks git for its version.
    archives: Vec<Snapshot>,
    system: BuildSystem,
    has_native_code: bool,
}

impl Inputs {
    /// The inner error says why the code cannot be built.
    fn of(code: &Code) -> Result<Result<Inputs, String>> {
        let scratch = snapshot::scratch_folder()?;
        let (files, history) = (scratch.path().join("files"), scratch.path().join("history"));
        let (first, subdirectory, past) = match code {
            Code::Folder(folder) => {
                let url = url::Url::from_file_path(&folder.path).map(String::from).unwrap_or_default();
                let past = folder.state.described.clone().map(|rev| (url, rev));
                (folder.snapshot(), &folder.subdirectory, past)
            }
            Code::Commit { url, id, subdirectory } => {
                let mirror = Mirror::open(url)?;
                let Some(id) = mirror.find(id)? else {
                    return Ok(Err(format!("{} has no commit {id}", without_login(url))));
                };
                mirror.check_out(&id, &files)?;
                let asks_git = checkout::asks_git(&files.join(subdirectory.as_deref().unwrap_or_default()));
                (snapshot::of_everything_in(&files)?, subdirectory, asks_git.then(|| (url.clone(), id)))
            }
        };
        let project = Path::new(subdirectory.as_deref().unwrap_or_default()).join("pyproject.toml");
        let (text, has_native_code) = survey(&snapshot::archive(&first)?, &project)?;
        #[derive(Deserialize)]
        struct Project {
            #[serde(default, rename = "build-system")]
            system: BuildSystem,
        }
        let system = match toml::from_str::<Project>(&text) {
            Ok(project) => project.system,
            Err(error) => {
                return Ok(Err(format!("cannot read pyproject.toml: {}\n{error}", error.message())));
            }
        };
        let mut archives = vec![first];
        if let Some((url, rev)) = past {
            std::fs::create_dir(&history)?;
            Mirror::open(&url)?.write_history(&rev, &history)?;
            archives.push(snapshot::of_everything_in(&history)?);
        }
        Ok(Ok(Inputs { archives, system, has_native_code }))
    }
}

/// The text of one file in an archive, and whether any file is for a compiler.
fn survey(archive: &Path, wanted: &Path) -> Result<(String, bool)> {
    let (mut content, mut has_native_code) = (Vec::new(), false);
    for entry in tar::Archive::new(File::open(archive)?).entries_with_seek()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        has_native_code |=
            path.extension().is_some_and(|end| NATIVE_EXTENSIONS.iter().any(|known| end == *known));
        if path == wanted {
            entry.take(MAX_PROJECT_BYTES).read_to_end(&mut content)?;
        }
    }
    Ok((crate::util::input::decode(&content), has_native_code))
}

impl EnvironmentJob<'_> {
    pub(super) fn build_wheel(
        &self,
        name: &str,
        code: &Code,
        settings: &Build,
        key: &str,
    ) -> Attempt<PathBuf> {
        let (title, subdirectory) = match code {
            Code::Folder(folder) => (format!("{name} from {}", folder.path.display()), &folder.subdirectory),
            Code::Commit { id, subdirectory, .. } => {
                (format!("{name} {}", id.get(..LABEL_DIGITS).unwrap_or(id)), subdirectory)
            }
        };
        (self.say)(&format!("building {title}"));
        let inputs =
            granted!(Inputs::of(code).map(|inputs| inputs.map_err(|why| refusal(Kind::BUILD_FAILED, why))));
        let base = granted!(self.base_for_build(&inputs, settings));
        let (provisioner, builder) = (self.provisioner, self.provisioner.builder(&base)?);
        let archives = inputs
            .archives
            .iter()
            .map(|files| provisioner.deliver(files, &base))
            .collect::<Result<Vec<_>>>()?;
        let (mut moved, cache) = (Moved::default(), &provisioner.runtime.system().cache);
        // Every build of a package has the same paths, without which a compiler cache finds nothing.
        let workshop =
            format!("{cache}/uploads/{}.build", digest(&(name, self.base.key(), &self.python.build), 16));
        let (out, seconds, began) = (place_in(cache, key), self.spec.install.timeout_seconds, Instant::now());
        let request = BuildWheel {
            out: &out,
            workshop: &workshop,
            archives: &archives,
            subdirectory: subdirectory.as_deref().unwrap_or_default(),
            requires: &inputs.system.requires,
            backend: &inputs.system.build_backend,
            backend_path: &inputs.system.backend_path,
            env: &settings.env,
            uv: &uv::path(provisioner, &builder)?,
            python: &self.python.executable,
            files: &self.sources(&mut moved)?.settings_file(),
            seconds,
        };
        // It may have to wait for other builds of the package, each within its own limit.
        let mut ended =
            builder.call_hearing(&request, Duration::from_secs_f64(seconds) * 24 + QUICK, self.say)?;
        ended.stderr =
            moved.in_text(&ended.stderr).replace(&format!("{workshop}/source"), name).replace(&workshop, "");
        granted!(ended.judged("build"));
        tracing::info!("built {title} in {:.1} s", began.elapsed().as_secs_f64());
        match cached_wheel(key) {
            Some(wheel) => Ok(Ok(wheel)),
            None => keep_wheel(key, |folder| self.bring_back(&base, &out, folder).map(Ok)),
        }
    }

    /// The cell's base, with the build's own packages. Git and ccache are added where they help and can be had.
    fn base_for_build(&self, inputs: &Inputs, settings: &Build) -> Attempt<Base> {
        let with = |helpers: &[&str]| {
            let more: Vec<&str> = settings
                .apt
                .iter()
                .map(String::as_str)
                .chain(self.added_apt.iter().chain(helpers).copied())
                .collect();
            self.provisioner.base_over(self.spec, self.locked_image, &more, self.say)
        };
        let programs = ["apt-get", "ccache", "cc"].map(String::from);
        let present = self.builder.call(
            &FindPresent { wanted: programs.iter().collect(), folders: BTreeMap::new(), env: &self.base.env },
            QUICK,
        )?;
        let compiles = inputs.has_native_code && (present.contains("cc") || !settings.apt.is_empty());
        let can_add =
            self.provisioner.runtime.capabilities().adds_apt_packages && present.contains("apt-get");
        let git = (can_add && inputs.archives.len() > 1 && !self.builder.has_git).then_some("git");
        let ccache = (can_add && compiles && !present.contains("ccache")).then_some("ccache");
        let mut base = with(&git.into_iter().chain(ccache).collect::<Vec<_>>());
        if base.is_err() && ccache.is_some() {
            base = with(git.as_slice());
        }
        base.map(Ok).or_else(|error| match find::<ImageRefused>(&error) {
            Some(ImageRefused { kind, output, .. }) => {
                Ok(Err(Refusal::new("image", kind.clone(), format!("error: {error:#}\n\n{output}"))))
            }
            None => Err(error),
        })
    }

    /// Copies a wheel from an engine's cache, so that other engines and `repro` can have it too.
    fn bring_back(&self, base: &Base, there: &str, here: &Path) -> Result<()> {
        let runtime = &self.provisioner.runtime;
        let argv = tools::worker("stream_folder", &self.builder.python.executable, &runtime.system().cache);
        let mut process = runtime.spawn(&Launch { base, argv, role: Role::Builder })?;
        // If it has already ended, its output says why.
        let _ = process.send_line(&StreamFolder { folder: there, shown_as: "" });
        let mut archive = tar::Archive::new(process.output.stdout());
        let mut wheel =
            archive.entries()?.next().context("the engine has lost the wheel that it built")??;
        let name = wheel.path()?.file_name().context("the wheel has no name")?.to_owned();
        let size = std::io::copy(&mut wheel, &mut File::create(here.join(name))?)?;
        anyhow::ensure!(size == wheel.size(), "the engine sent only a part of the wheel");
        Ok(())
    }
}

//! Images: pulled, built from a Dockerfile, or derived by adding apt packages.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use bollard::models::{ContainerConfig, ImageInspect};
use bollard::query_parameters::{BuildImageOptions, CommitContainerOptions, CreateImageOptions};
use futures_util::StreamExt;

use super::{CALL_PATIENCE, DEFAULT_IMAGE, Docker, config, is_not_found, string_map};
use crate::index::HostSettings;
use crate::model::{Image, digest};
use crate::runtime::{Base, Chunk, build_context};
use crate::spec::{ImageBuild, ImageSpec};

const APT_SCRIPT: &str = include_str!("../../../../containers/apt-install.sh");
/// ROCm images run to tens of gigabytes.
const IMAGE_PATIENCE: Duration = Duration::from_secs(3 * 3600);
const SHOWN_LINES: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Pull {
    /// Ask the registry whether a tag has moved; keep the local image if it cannot say
    #[default]
    Newer,
    /// Pull only what the engine lacks
    Missing,
    Never,
}

impl Docker {
    pub(super) fn obtain(
        &self,
        spec: &ImageSpec,
        network: &HostSettings,
        say: &dyn Fn(&str),
    ) -> Result<Image> {
        match spec {
            ImageSpec::Named(name) => self.named(name, say),
            ImageSpec::Build(build) => self.build(build, network, say),
            ImageSpec::Default => self.named(self.options.default_image.as_deref().unwrap_or(DEFAULT_IMAGE), say).map_err(
                |error| anyhow!("{error:#}\nhint: the matrix names no image; choose one that has Python with --default-image"),
            ),
            ImageSpec::Host => bail!("the host's own system is not an image"),
        }
    }

    pub(super) fn inspect(&self, name: &str) -> Result<Option<ImageInspect>> {
        match self.api.wait(CALL_PATIENCE, self.api.client.inspect_image(name)) {
            Err(error) if is_not_found(&error) => Ok(None),
            found => found.map(Some).with_context(|| format!("cannot inspect the image {name}")),
        }
    }

    /// The id of the default image, for work that needs only Python.
    pub(super) fn small_image(&self, say: &dyn Fn(&str)) -> Result<String> {
        let name = self.options.default_image.as_deref().unwrap_or(DEFAULT_IMAGE);
        let image =
            self.inspect(name)?.map_or_else(|| self.named(name, say), |image| Ok(described(name, &image)));
        Ok(image.context("the default image is needed for that; see --default-image")?.id)
    }

    fn named(&self, name: &str, say: &dyn Fn(&str)) -> Result<Image> {
        let present = self.inspect(name)?;
        // An image that came from no registry has nothing there to be compared with.
        let can_move =
            |image: &ImageInspect| !name.contains("sha256:") && registry_digest(image, name).is_some();
        match (&present, self.options.pull) {
            (None, Pull::Never) => bail!("the engine has no image {name}, and --pull is `never`"),
            (None, _) => {
                say(&format!("pulling {name}"));
                self.pull(name)
                    .with_context(|| format!("the image {name} is not on the engine and cannot be pulled"))?;
            }
            (Some(image), Pull::Newer) if can_move(image) => {
                if let Err(error) = self.pull(name) {
                    say(&format!("using the local copy of {name}, which could not be refreshed: {error:#}"));
                }
            }
            (Some(image), _) => return Ok(described(name, image)),
        }
        Ok(described(name, &self.inspect(name)?.with_context(|| format!("the image {name} has vanished"))?))
    }

    fn pull(&self, name: &str) -> Result<()> {
        // With no tag, the API would pull every tag of the repository.
        let tagged = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        let from_image = Some(if tagged { name.to_owned() } else { format!("{name}:latest") });
        let login = config::read().login(config::registry_of(name));
        self.api.wait_interruptibly(IMAGE_PATIENCE, async {
            let options = CreateImageOptions { from_image, ..Default::default() };
            let mut progress = std::pin::pin!(self.api.client.create_image(Some(options), None, login));
            while let Some(step) = progress.next().await {
                step.map_err(engine_message)?;
            }
            Ok(())
        })
    }

    fn build(&self, build: &ImageBuild, network: &HostSettings, say: &dyn Fn(&str)) -> Result<Image> {
        say(&format!("building {}", build.written));
        let tag = format!("gfxmatrix-build:{}", digest(build, 16));
        let options = BuildImageOptions {
            dockerfile: build_context::DOCKERFILE.to_owned(),
            t: Some(tag.clone()),
            rm: true,
            forcerm: true,
            networkmode: Some("host".to_owned()),
            // The engine keeps proxy arguments out of the image's history.
            buildargs: Some(network.proxies.clone().into_iter().chain(build.args.clone()).collect()),
            ..Default::default()
        };
        let context = bollard::body_full(build_context::archive(build, &network.certificates)?.into());
        let logins = config::read().all_logins();
        let mut output = String::new();
        let built = self.api.wait_interruptibly(IMAGE_PATIENCE, async {
            let mut progress =
                std::pin::pin!(self.api.client.build_image(options, Some(logins), Some(context)));
            while let Some(step) = progress.next().await {
                output += &step.map_err(engine_message)?.stream.unwrap_or_default();
            }
            Ok(())
        });
        built
            .map_err(|error| anyhow!("cannot build {}: {error:#}\n{}", build.written, last_lines(&output)))?;
        let image = self.inspect(&tag)?.with_context(|| format!("the image {tag} has vanished"))?;
        Ok(Image { dockerfile: Some(build.written.clone()), ..described(&tag, &image) })
    }

    pub(super) fn with_apt(
        &self,
        image: Image,
        apt: &[String],
        network: &HostSettings,
        say: &dyn Fn(&str),
    ) -> Result<Base> {
        let original =
            self.inspect(&image.id)?.with_context(|| format!("the image {} has vanished", image.name))?;
        let config = original.config.unwrap_or_default();
        let mut runnable = image.id.clone();
        if !apt.is_empty() {
            runnable = format!("gfxmatrix-apt:{}", digest(&(&image.id, apt), 16));
            if self.inspect(&runnable)?.is_none() {
                say(&format!("installing {} in {}", apt.join(" "), image.name));
                self.install_apt(
                    &image.id,
                    apt,
                    network,
                    &runnable,
                    config.user.as_deref().unwrap_or_default(),
                )
                .with_context(|| format!("cannot install {} in {}", apt.join(" "), image.name))?;
            }
        }
        let variables = config.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        let env = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let runs_as_root = matches!(config.user.as_deref().unwrap_or_default(), "" | "root" | "0");
        Ok(Base { image: Some(image), runnable, env, runs_as_root })
    }

    fn install_apt(
        &self,
        image: &str,
        apt: &[String],
        network: &HostSettings,
        tag: &str,
        user: &str,
    ) -> Result<()> {
        let argv = [&["sh", "-c", APT_SCRIPT, "apt-install"].map(String::from), apt].concat();
        let (name, mut process) = self.start(self.plain_container(image, &argv))?;
        let settings: String =
            network.proxies.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
        // If the script has already ended, its output says why.
        let _ = process.input.write_all(format!("{settings}\n{}END\n", network.certificates).as_bytes());
        let (mut said, mut log) = (Vec::new(), Vec::new());
        let deadline = Instant::now() + IMAGE_PATIENCE;
        while let Some(chunk) = process.output.next(Some(deadline))? {
            match chunk {
                Chunk::Stdout(bytes) => said.extend(bytes),
                Chunk::Stderr(bytes) => log.extend(bytes),
            }
        }
        if said.trim_ascii() != b"installed" {
            bail!("{}", last_lines(&String::from_utf8_lossy(&log)));
        }
        let (repo, tag) = tag.split_once(':').unwrap_or_default();
        let target = CommitContainerOptions {
            container: Some(name),
            repo: Some(repo.to_owned()),
            tag: Some(tag.to_owned()),
            // It has ended, and Podman fails to pause a container that is just ending.
            pause: false,
            // Older versions of Podman read this, and not `config`.
            changes: (self.is_podman && !user.is_empty()).then(|| format!("USER {user}")),
            ..Default::default()
        };
        // A commit would otherwise keep root as the user, and this harness as the owner.
        let config = ContainerConfig {
            user: Some(user.to_owned()),
            labels: Some(string_map(super::sweep::LABELS.map(|label| (label, String::new())))),
            ..Default::default()
        };
        self.api.wait(IMAGE_PATIENCE, self.api.client.commit_container(target, config))?;
        Ok(())
    }
}

fn described(name: &str, image: &ImageInspect) -> Image {
    let id = image.id.clone().unwrap_or_default();
    let user = image.config.as_ref().and_then(|config| config.user.clone()).filter(|user| !user.is_empty());
    Image { name: name.to_owned(), id, digest: registry_digest(image, name), dockerfile: None, user }
}

/// The image's digest in the repository that `name` points at.
fn registry_digest(image: &ImageInspect, name: &str) -> Option<String> {
    let short = |reference: &'_ str| {
        let repository = reference.split('@').next().unwrap_or_default();
        let repository = repository
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .map_or(repository, |(name, _)| name);
        repository.trim_start_matches("docker.io/").trim_start_matches("library/").to_owned()
    };
    image.repo_digests.iter().flatten().find(|digest| short(digest) == short(name)).cloned()
}

fn engine_message(error: bollard::errors::Error) -> anyhow::Error {
    use bollard::errors::Error::{DockerResponseServerError, DockerStreamError};
    match error {
        DockerResponseServerError { message, .. } | DockerStreamError { error: message } => anyhow!(message),
        other => other.into(),
    }
}

fn last_lines(output: &str) -> String {
    let plain = crate::explain::strip_colour(output);
    let lines: Vec<&str> = plain.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n")
}

//! Containers on a Docker or Podman engine, through its API. All async code is in this module.

mod config;
mod containers;
mod endpoint;
mod images;
mod limits;
mod sweep;

use std::collections::HashMap;
use std::future::Future;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use bollard::models::VolumeCreateRequest;

pub use endpoint::Endpoint;
pub use images::Pull;

use super::{Base, Launch, Process, Runtime, System};
use crate::index::HostSettings;
use crate::interrupt;
use crate::memo::Memo;
use crate::model::Image;
use crate::spec::ImageSpec;

/// Where containers see the cache volume.
pub const CACHE: &str = "/gfxmatrix";
pub const DEFAULT_IMAGE: &str = "python:3.12-slim-bookworm";
const DEFAULT_VOLUME: &str = "gfxmatrix-cache";
/// Engine 20.10. Podman's compatible API reports 1.40 or more.
const OLDEST_API: (usize, usize) = (1, 40);
const PING_PATIENCE: Duration = Duration::from_secs(15);
const CALL_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// For cells whose matrix names no image.
    pub default_image: Option<String>,
    pub pull: Pull,
}

pub struct Docker {
    api: Arc<Api>,
    options: Options,
    system: System,
    memory_bytes: u64,
    volume: String,
    /// The volume's folder on the engine's host.
    volume_path: String,
    images: Memo<Image>,
    bases: Memo<Base>,
    removals: Arc<containers::Removals>,
}

/// The client, with the executor that its calls need.
struct Api {
    client: bollard::Docker,
    executor: tokio::runtime::Runtime,
}

impl Api {
    /// Waits for a call. bollard's own time limit covers only the headers of a response.
    fn wait<T>(
        &self,
        patience: Duration,
        call: impl Future<Output = Result<T, bollard::errors::Error>>,
    ) -> Result<T> {
        match self.executor.block_on(async { tokio::time::timeout(patience, call).await }) {
            Ok(answer) => Ok(answer?),
            Err(_) => bail!("the engine did not answer within {}", humantime::format_duration(patience)),
        }
    }

    /// Waits for long work, which an interrupt abandons.
    fn wait_interruptibly<T>(&self, patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = Instant::now() + patience;
        let watch = async {
            while !interrupt::stopping() && Instant::now() < deadline {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        self.executor.block_on(async {
            tokio::select! {
                done = work => done,
                () = watch => Err(anyhow!("gave up after {}", humantime::format_duration(patience))),
            }
        })
    }
}

impl Docker {
    pub fn connect(endpoint: &Endpoint, options: Options) -> Result<Docker> {
        let executor = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let unreachable = |error: anyhow::Error| {
            let cause = error.root_cause().to_string();
            let hint = match cause.contains("ermission denied") {
                true => "add yourself to the group `docker`, or use --engine local",
                false => "start Docker, or run without containers: --engine local",
            };
            anyhow!("no Docker engine answers at {endpoint}: {cause}\nhint: {hint}")
        };
        let client = executor.block_on(async { endpoint.client() }).map_err(unreachable)?;
        let mut api = Api { client, executor };
        api.client = api.wait(PING_PATIENCE, api.client.clone().negotiate_version()).map_err(unreachable)?;
        let version = api.client.client_version();
        if (version.major_version, version.minor_version) < OLDEST_API {
            bail!(
                "the engine at {endpoint} has API {version}, which is too old\nhint: use Docker Engine 20.10 or later"
            );
        }
        let info = api.wait(CALL_PATIENCE, api.client.info()).map_err(unreachable)?;

        let volume = std::env::var("GFXMATRIX_VOLUME").ok().filter(|name| !name.is_empty());
        let volume = volume.unwrap_or_else(|| DEFAULT_VOLUME.to_owned());
        let request = VolumeCreateRequest { name: Some(volume.clone()), ..Default::default() };
        let created = api.wait(CALL_PATIENCE, api.client.create_volume(request));
        let volume_path =
            created.with_context(|| format!("cannot create the cache volume {volume}"))?.mountpoint;
        sweep::remove_abandoned(&api);

        let system = System {
            name: info.name.unwrap_or_else(|| endpoint.to_string()),
            engine: format!("docker {}", info.server_version.unwrap_or_default()),
            os: info.operating_system.unwrap_or_default(),
            arch: info
                .architecture
                .unwrap_or_default()
                .replace("amd64", "x86_64")
                .replace("arm64", "aarch64"),
            kernel: info.kernel_version.unwrap_or_default(),
            cpus: info.ncpu.map_or(1, |count| count.max(1) as usize),
            contained: true,
            cache: CACHE.to_owned(),
            scratch: containers::SCRATCH.to_owned(),
        };
        Ok(Docker {
            api: Arc::new(api),
            options,
            system,
            memory_bytes: info.mem_total.unwrap_or_default().max(0) as u64,
            volume,
            volume_path,
            images: Memo::default(),
            bases: Memo::default(),
            removals: Arc::default(),
        })
    }
}

impl Runtime for Docker {
    fn system(&self) -> &System {
        &self.system
    }

    fn image(
        &self,
        spec: &ImageSpec,
        apt: &[String],
        network: &HostSettings,
        say: &dyn Fn(&str),
    ) -> Result<Base> {
        let image = self.images.get(spec, || self.obtain(spec, network, say))?;
        self.bases.get(&(&image, apt), || self.with_apt(image.clone(), apt, network, say))
    }

    fn has_image(&self, id: &str) -> bool {
        matches!(self.inspect(id), Ok(Some(_)))
    }

    fn spawn(&self, launch: &Launch) -> Result<Process> {
        Ok(self.start(self.container_for(launch))?.1)
    }

    fn is_alive(&self) -> bool {
        self.api.wait(PING_PATIENCE, self.api.client.ping()).is_ok()
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        self.removals.wait();
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    use bollard::errors::Error::DockerResponseServerError;
    matches!(error.downcast_ref(), Some(DockerResponseServerError { status_code: 404, .. }))
}

fn string_map<const N: usize>(pairs: [(&str, String); N]) -> HashMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

//! Podman's service, run inside a job. Nodes seldom have the login session that would run one, and
//! the containers of a service outside the job escape its limits.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, getuid, kill_process_group, test_kill_process_group};
use tempfile::TempDir;

use crate::util::interrupt;

const START_PATIENCE: Duration = Duration::from_secs(120);
const STOP_PATIENCE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(50);
/// By `statfs` type: NFS, Lustre, GPFS, BeeGFS, Ceph, PanFS, Weka, CIFS, SMB2, AFS and FUSE.
const NETWORK_FILESYSTEMS: [u32; 11] = [
    0x6969, 0x0bd00bd0, 0x47504653, 0x19830326, 0x00c36400, 0xaad7aaea, 0x18031977, 0xff534d42, 0xfe534d42,
    0x5346414f, 0x65735546,
];

/// Stopped when dropped.
pub struct Service {
    process: Child,
    folder: TempDir,
}

/// Where a service that systemd runs would listen.
pub fn usual_socket() -> PathBuf {
    match getuid().as_raw() {
        0 => "/run/podman/podman.sock".into(),
        user => format!("/run/user/{user}/podman/podman.sock").into(),
    }
}

impl Service {
    /// Null if it cannot start and the node has a service of its own.
    pub fn start() -> Result<Option<Service>> {
        let has_own = usual_socket().exists();
        // The user's store has their images. But nodes cannot share one, and a store that was made in
        // a login session keeps asking for that session's /run/user/UID.
        let with_users_store = (has_own || !data_home_is_shared()).then(|| Service::with_data_home(None));
        let started = match with_users_store {
            Some(Ok(service)) => Ok(service),
            Some(Err(_)) if has_own => return Ok(None),
            _ => folder_on_this_node().and_then(|folder| Service::with_data_home(Some(&folder))),
        };
        started.map(Some).context("Podman's service did not start in the job")
    }

    pub fn address(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    fn with_data_home(data_home: Option<&Path>) -> Result<Service> {
        // Not in TMPDIR, which may be too long for a socket's path.
        let folder = tempfile::Builder::new()
            .prefix("gfxmatrix-podman-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let log = folder.path().join("log");
        let mut command = Command::new("podman");
        // With systemd as the manager, or a session's bus to ask, Podman moves out of the job's cgroup.
        command.arg("--cgroup-manager=cgroupfs").env("DBUS_SESSION_BUS_ADDRESS", "unix:path=/dev/null");
        // It ends by itself some time after a harness that was killed.
        command.args(["system", "service", "--time=600"]);
        command.arg(format!("unix://{}/socket", folder.path().display()));
        command.env_remove("CONTAINER_HOST").env_remove("CONTAINER_CONNECTION");
        // sbatch passes on the login node's. Without it, Podman finds a folder.
        if std::env::var_os("XDG_RUNTIME_DIR").is_some_and(|dir| !is_private(Path::new(&dir))) {
            command.env_remove("XDG_RUNTIME_DIR");
        }
        command.envs(data_home.map(|folder| ("XDG_DATA_HOME", folder)));
        // Rootless, it serves from a child, to which it does not always pass a signal on.
        command.process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let process = command.spawn().context("cannot run `podman`; load it in the site file's `setup`")?;
        let (mut service, began) = (Service { process, folder }, Instant::now());
        while UnixStream::connect(service.socket()).is_err() {
            if let Some(status) = service.process.try_wait()? {
                let said = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
                bail!("{}", said.trim().lines().last().map_or(status.to_string(), str::to_owned));
            }
            ensure!(began.elapsed() < START_PATIENCE && !interrupt::requested(), "it did not answer");
            std::thread::sleep(TICK);
        }
        Ok(service)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let (group, began) = (Pid::from_child(&self.process), Instant::now());
        let _ = kill_process_group(group, Signal::TERM);
        while self.process.try_wait().is_ok() && test_kill_process_group(group).is_ok() {
            if began.elapsed() > STOP_PATIENCE {
                let _ = kill_process_group(group, Signal::KILL);
                return;
            }
            std::thread::sleep(TICK);
        }
    }
}

fn is_private(folder: &Path) -> bool {
    let is_ours = |found: &fs::Metadata| found.uid() == getuid().as_raw() && found.mode() & 0o022 == 0;
    fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir() && is_ours(&found))
}

/// Whether Podman's default store is on a file system that other nodes see.
fn data_home_is_shared() -> bool {
    let named = std::env::var_os("XDG_DATA_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let home = named.or_else(|| Some(std::env::home_dir()?.join(".local/share"))).unwrap_or_default();
    let found = home.join("containers/storage").ancestors().find_map(|dir| rustix::fs::statfs(dir).ok());
    found.is_some_and(|found| NETWORK_FILESYSTEMS.contains(&(found.f_type as u32)))
}

/// It outlives the job, so that the next finds the images and environments there.
fn folder_on_this_node() -> Result<PathBuf> {
    let folder = std::env::temp_dir().join(format!("gfxmatrix-podman-store-{}", getuid().as_raw()));
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(is_private(&folder), "{} is not this user's own folder; set TMPDIR in `setup`", folder.display());
    Ok(folder)
}

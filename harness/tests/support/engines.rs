//! Engines and servers that a test starts for itself, and may stop. They need root.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::docker::{BASE_IMAGE, docker, ensure_base_image};
use super::{Ran, repository, wait_until};

pub fn ensure_packages(packages: &str) {
    Ran::of(Command::new(repository().join("scripts/apt-ensure")).args(packages.split(' '))).exits(0);
}

/// A shell script that must succeed.
pub fn sh(folder: &Path, script: &str) -> String {
    Ran::of(Command::new("bash").args(["-euo", "pipefail", "-c", script]).current_dir(folder)).exits(0).stdout
}

/// The user that `scripts/current-engines` adds.
const TESTER: u32 = 1500;

/// The quoted command that runs another among the current engines.
pub fn current_engines() -> String {
    let script = repository().join("scripts/current-engines");
    Ran::of(&mut Command::new(&script)).exits(0);
    shlex::try_quote(script.to_str().unwrap()).unwrap().into_owned()
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A process that is stopped when this is dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(command: &mut Command, log: &Path) -> Daemon {
        let log = File::options().create(true).append(true).open(log).unwrap();
        Daemon(command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        wait_until("the process's end", || self.has_ended());
        self.0.wait().unwrap().code()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal(Signal::CONT);
            self.signal(Signal::TERM);
            let _ = self.0.wait();
        }
    }
}

/// A Docker or Podman engine that has the base image and shares nothing with the machine's own.
pub struct OwnEngine {
    daemon: Option<Daemon>,
    argv: Vec<String>,
    pub dir: tempfile::TempDir,
}

impl OwnEngine {
    pub fn docker() -> OwnEngine {
        OwnEngine::docker_with("")
    }

    /// It has a network namespace of its own, since `--bridge=none` would remove the machine's docker0.
    pub fn docker_with(flags: &str) -> OwnEngine {
        let driver =
            docker("info --format {{.Driver}}").exits(0).stdout.trim().replace("overlayfs", "overlay2");
        let driver = driver.replace("fuse-overlay2", "fuse-overlayfs");
        OwnEngine::new(|dir, name| {
            format!(
                "unshare --net --mount sh -c 'ip link set lo up && exec \"$@\"' - dockerd --config-file {dir}/config \
                 --data-root {dir}/data --exec-root {dir}/run --pidfile {dir}/pid --host unix://{dir}/sock \
                 --containerd-namespace {name} --containerd-plugins-namespace {name}-plugins \
                 --storage-driver {driver} --bridge none --iptables=false --ip-forward=false --ip-masq=false {flags}"
            )
        })
    }

    /// Debian unstable's Docker, in a network namespace as above.
    pub fn current_docker(flags: &str) -> OwnEngine {
        let enter = current_engines();
        OwnEngine::new(|dir, _| {
            format!(
                "unshare --net sh -c 'ip link set lo up && exec \"$@\"' - {enter} dockerd --config-file {dir}/config \
                 --data-root {dir}/data --exec-root {dir}/run --pidfile {dir}/pid --host unix://{dir}/sock \
                 --bridge none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false {flags}"
            )
        })
    }

    /// Debian unstable's Podman, run by a user who is also in `group`.
    pub fn rootless_podman(group: u32) -> OwnEngine {
        let enter = current_engines();
        OwnEngine::new(|dir, _| {
            std::os::unix::fs::chown(dir, Some(TESTER), Some(TESTER)).unwrap();
            std::fs::write(
                format!("{dir}/config"),
                "[[registry]]\nlocation = '127.0.0.1'\ninsecure = true\n",
            )
            .unwrap();
            format!(
                "{enter} setpriv --reuid {TESTER} --regid {TESTER} --groups {group} \
                 env HOME={dir} XDG_RUNTIME_DIR={dir} CONTAINERS_REGISTRIES_CONF={dir}/config \
                 podman --root {dir}/data --cgroup-manager cgroupfs --events-backend file \
                 system service --time 0 unix://{dir}/sock"
            )
        })
    }

    pub fn podman() -> OwnEngine {
        ensure_packages("podman catatonit fuse-overlayfs");
        OwnEngine::new(|dir, _| {
            // Podman's own limits are higher than some CI machines allow.
            let limits = "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']\n";
            std::fs::write(format!("{dir}/config"), limits).unwrap();
            format!(
                "env CONTAINERS_CONF={dir}/config unshare --mount podman \
                 --root {dir}/data --runroot {dir}/run --tmpdir {dir}/tmp --runtime runc \
                 --storage-driver overlay --storage-opt mount_program=/usr/bin/fuse-overlayfs \
                 --cgroup-manager cgroupfs --events-backend file system service --time 0 unix://{dir}/sock"
            )
        })
    }

    fn new(command: impl Fn(&str, &str) -> String) -> OwnEngine {
        assert!(rustix::process::geteuid().is_root(), "only root can start an engine");
        ensure_base_image();
        ensure_packages("iproute2");
        // Short, for the sake of the sockets in it.
        let dir = tempfile::Builder::new().prefix("gfx").tempdir_in("/tmp").unwrap();
        std::fs::write(dir.path().join("config"), "{}").unwrap();
        let name = dir.path().file_name().unwrap().to_str().unwrap();
        let argv = shlex::split(&command(dir.path().to_str().unwrap(), name)).unwrap();
        let mut engine = OwnEngine { daemon: None, argv, dir };
        engine.start();
        sh(engine.dir.path(), &format!("docker save {BASE_IMAGE} | docker --host {} load", engine.address()));
        engine
    }

    pub fn start(&mut self) {
        let log = self.dir.path().join("log");
        let mut daemon = Daemon::start(Command::new(&self.argv[0]).args(&self.argv[1..]), &log);
        wait_until("the engine's start", || {
            assert!(!daemon.has_ended(), "{}", std::fs::read_to_string(&log).unwrap());
            self.try_docker("version").code == Some(0)
        });
        self.daemon = Some(daemon);
    }

    /// As its service manager would.
    pub fn stop(&mut self) {
        self.daemon = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.daemon.as_ref().unwrap().signal(signal);
    }

    pub fn address(&self) -> String {
        format!("unix://{}/sock", self.dir.path().display())
    }

    fn try_docker(&self, arguments: &str) -> Ran {
        docker(&format!("--host {} {arguments}", self.address()))
    }

    #[track_caller]
    pub fn ask(&self, arguments: &str) -> String {
        self.try_docker(arguments).exits(0).stdout.trim().to_owned()
    }

    /// A path in what containers see as `/gfxmatrix`.
    pub fn in_cache(&self, name: &str) -> PathBuf {
        self.dir.path().join("data/volumes/gfxmatrix-test-cache/_data").join(name)
    }

    pub fn environment_count(&self) -> usize {
        std::fs::read_dir(self.in_cache("environments")).map_or(0, Iterator::count)
    }

    /// The pid of the first process in one of its containers whose command line holds `text`.
    pub fn process_with(&self, text: &str) -> Option<Pid> {
        let name = self.dir.path().file_name().unwrap().to_str().unwrap();
        let holds = |file: PathBuf, text| std::fs::read_to_string(file).is_ok_and(|all| all.contains(text));
        let found = std::fs::read_dir("/proc").unwrap().flatten().find(|entry| {
            holds(entry.path().join("cmdline"), text) && holds(entry.path().join("mountinfo"), name)
        });
        Pid::from_raw(found?.file_name().to_str()?.parse().ok()?)
    }

    /// The same command, run where the engine's loopback is.
    pub fn beside(&self, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.args(["--net", "--target", &self.daemon.as_ref().unwrap().pid().to_string()]);
        entered.arg(command.get_program()).args(command.get_args());
        entered.current_dir(command.get_current_dir().unwrap_or(self.dir.path()));
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => entered.env(name, value),
                None => entered.env_remove(name),
            };
        }
        entered
    }
}

impl Drop for OwnEngine {
    fn drop(&mut self) {
        self.stop();
        // Rootless Podman leaves a process that holds its namespaces.
        let pause = std::fs::read_to_string(self.dir.path().join("libpod/tmp/pause.pid")).unwrap_or_default();
        if let Some(pid) = pause.trim().parse().ok().and_then(Pid::from_raw) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

/// A registry on an engine's loopback, which lets in the user `me`.
pub struct Registry {
    pub address: String,
    _daemon: Daemon,
    dir: tempfile::TempDir,
}

impl Registry {
    pub fn beside(engine: &OwnEngine, password: &str) -> Registry {
        ensure_packages("docker-registry apache2-utils");
        let (dir, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let config = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: blobs}}}}\nhttp: {{addr: '{address}'}}\n\
             auth: {{htpasswd: {{realm: test, path: htpasswd}}}}\n"
        );
        std::fs::write(dir.path().join("registry.yml"), config).unwrap();
        sh(dir.path(), &format!("htpasswd -Bbc htpasswd me '{password}'"));
        let mut serve =
            engine.beside(Command::new("docker-registry").args(["serve", "registry.yml"]).current_dir(&dir));
        let registry = Registry { address, _daemon: Daemon::start(&mut serve, &dir.path().join("log")), dir };
        wait_until("the registry's start", || registry.log().contains("listening on"));
        registry
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("log")).unwrap()
    }
}

/// An SSH server on loopback whose `docker` reaches one engine. It is `ssh://gpu-box` to `self.path()`'s `ssh`.
pub struct Sshd {
    _daemon: Daemon,
    dir: tempfile::TempDir,
}

impl Sshd {
    pub fn before(engine: &OwnEngine, more_config: &str) -> Sshd {
        ensure_packages("openssh-server openssh-client");
        let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
        let (folder, address) = (dir.path().display(), engine.address());
        sh(
            dir.path(),
            "mkdir -p /run/sshd bin; for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key; done
             echo \"gpu-box $(cat host.pub)\" >known",
        );
        let write = |name: &str, text: String| std::fs::write(dir.path().join(name), text).unwrap();
        write(
            "sshd_config",
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n\
                 PidFile none\nStrictModes no\nPasswordAuthentication no\nPermitUserRC no\n\
                 SetEnv DOCKER_HOST={address}\n{more_config}\n"
            ),
        );
        write(
            "ssh_config",
            format!(
                "Host *\nHostName 127.0.0.1\nPort {port}\nHostKeyAlias gpu-box\nIdentityFile {folder}/user\n\
                 IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known\nUpdateHostKeys no\n"
            ),
        );
        write("bin/ssh", format!("#!/bin/sh\nexec /usr/bin/ssh -F {folder}/ssh_config \"$@\"\n"));
        std::fs::set_permissions(dir.path().join("bin/ssh"), PermissionsExt::from_mode(0o755)).unwrap();
        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args(["-D", "-e", "-f"]).arg(dir.path().join("sshd_config"));
        let daemon = Daemon::start(&mut sshd, &dir.path().join("log"));
        wait_until("sshd's start", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        Sshd { _daemon: daemon, dir }
    }

    /// A value for `PATH`.
    pub fn path(&self) -> String {
        format!("{}/bin:{}", self.dir.path().display(), std::env::var("PATH").unwrap())
    }

    /// The `ssh` clients that use its configuration.
    pub fn clients(&self) -> Vec<Pid> {
        let config = format!("{}/ssh_config", self.dir.path().display());
        let uses_it = |entry: &std::fs::DirEntry| {
            std::fs::read_to_string(entry.path().join("cmdline")).is_ok_and(|line| line.contains(&config))
        };
        let clients = std::fs::read_dir("/proc").unwrap().flatten().filter(uses_it);
        clients.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
    }
}

//! One small container on an engine's host, which reads that host's GPUs and holds their leases.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bollard::models::ContainerCreateBody;

use super::containers::{self, Removals};
use super::{Api, CALL_PATIENCE, Docker};
use crate::execution::gpu::lease::{FOLDER_NAME, Leases, PARENTS};
use crate::execution::gpu::{self, Discovery, Sysfs};
use crate::execution::protocol::Request;
use crate::execution::protocol::keeper::{Acquire, Notice, SCRIPT, Snapshot, Start};
use crate::execution::runtime::Process;
use crate::util::memo::locked;

/// The keeper frees its GPUs after this much silence, as when the harness's machine loses power.
const SILENCE: Duration = Duration::from_secs(300);

pub struct Keeper {
    pub found: Discovery,
    line: Mutex<Option<Line>>,
    greeting: Start,
    is_faked: bool,
    container: ContainerCreateBody,
    api: Arc<Api>,
    removals: Arc<Removals>,
}

/// Holds GPUs on the keeper's host until it is dropped.
pub struct KeptLease {
    keeper: Arc<Keeper>,
    id: String,
}

struct Line {
    process: Process,
    /// The engine's count of them when the keeper started.
    outages: u64,
}

impl Docker {
    /// `fake_root` is a folder of the engine's host that stands in for its `/`.
    pub fn keeper(&self, fake_root: Option<&Path>, say: &dyn Fn(&str)) -> Result<Arc<Keeper>> {
        let argv = ["python3", "-I", "-S", "-c", SCRIPT].map(String::from);
        let mut container = self.plain_container(&self.small_image(say)?, &argv);
        let (parents, name): (Vec<PathBuf>, _) = match (fake_root, Leases::chosen_dir()) {
            (Some(root), _) => (vec![root.to_owned()], FOLDER_NAME.into()),
            (_, Some(dir)) => {
                let dir = std::path::absolute(dir)?;
                let (parent, name) = dir.parent().zip(dir.file_name()).context("GFXMATRIX_LEASES is /")?;
                (vec![parent.to_owned()], name.to_string_lossy().into_owned())
            }
            _ => (PARENTS.iter().map(PathBuf::from).collect(), FOLDER_NAME.into()),
        };
        let places: Vec<String> = (0..parents.len()).map(|at| format!("/leases/{at}")).collect();
        let mut binds = match fake_root {
            Some(root) => vec![format!("{}:/host:ro", root.display())],
            None => ["/sys", "/dev", "/usr/share", "/opt"].map(|dir| format!("{dir}:/host{dir}:ro")).into(),
        };
        binds.extend(parents.iter().zip(&places).map(|(dir, place)| format!("{}:{place}", dir.display())));
        let host = container.host_config.get_or_insert_default();
        host.binds = Some(binds);
        host.network_mode = Some("none".to_owned());
        host.readonly_rootfs = Some(true);
        host.security_opt = Some(vec!["label=disable".to_owned()]);
        // The kernel shows a GPU's properties only to a cgroup that may use its render node.
        host.device_cgroup_rules = (!self.is_rootless).then(|| vec!["c 226:* rw".to_owned()]);
        let greeting =
            Start { patterns: Sysfs::PATTERNS, parents: places, folder: name, silence: SILENCE.as_secs() };
        let mut keeper = Keeper {
            found: Discovery::default(),
            line: Mutex::default(),
            greeting,
            is_faked: fake_root.is_some(),
            container,
            api: Arc::clone(&self.api),
            removals: Arc::clone(&self.removals),
        };
        let (line, found) = keeper.start()?;
        (keeper.line, keeper.found) = (Mutex::new(Some(line)), found);
        let keeper = Arc::new(keeper);
        let weak = Arc::downgrade(&keeper);
        std::thread::spawn(move || break_silences(&weak));
        Ok(keeper)
    }
}

impl Keeper {
    fn start(&self) -> Result<(Line, Discovery)> {
        let outages = self.api.pulse.health().outages;
        let (_, process) = containers::start(&self.api, &self.removals, self.container.clone())?;
        let mut line = Line { process, outages };
        let Snapshot { files, on_sysfs } = line.ask(&self.greeting)?;
        Ok((line, gpu::from_snapshot(&Sysfs(files), self.is_faked || !on_sysfs)))
    }

    /// As `Leases::try_acquire`, on the keeper's host.
    pub fn try_acquire(self: &Arc<Keeper>, minors: &[u32], slots: u32) -> Result<Option<KeptLease>> {
        let mut slot = locked(&self.line);
        let id = crate::util::unique::unique_id();
        let request = Acquire { lease: &id, minors, slots };
        let outages = self.api.pulse.health().outages;
        let asked = match slot.as_mut().map(|line| (line.ask(&request), line.outages)) {
            Some((Ok(won), _)) => Ok(won),
            Some((Err(error), before)) if before == outages => Err(error),
            _ => self.restart().and_then(|line| slot.insert(line).ask(&request)),
        };
        let won = asked.inspect_err(|_| *slot = None)?;
        Ok(won.then(|| KeptLease { keeper: Arc::clone(self), id }))
    }

    fn restart(&self) -> Result<Line> {
        let (line, found) = self.start()?;
        if found != self.found {
            bail!("the host's GPUs or driver have changed since the run began");
        }
        Ok(line)
    }

    fn tell(&self, message: &Notice) {
        // A keeper that cannot hear this has lost its leases, or soon will.
        let _ = locked(&self.line).as_mut().map(|line| line.process.send_line(message));
    }
}

impl Drop for KeptLease {
    fn drop(&mut self) {
        self.keeper.tell(&Notice::Release { lease: &self.id });
    }
}

fn break_silences(keeper: &Weak<Keeper>) {
    loop {
        std::thread::sleep(SILENCE / 10);
        let Some(keeper) = keeper.upgrade() else { return };
        keeper.tell(&Notice::Heartbeat);
    }
}

impl Line {
    fn ask<R: Request>(&mut self, request: &R) -> Result<R::Answer> {
        self.process.ask(request, CALL_PATIENCE)?.map_err(|last_words| {
            anyhow!(
                "the container that holds the host's GPU locks ended: {}",
                last_words.as_deref().unwrap_or("its engine or host went away")
            )
        })
    }
}

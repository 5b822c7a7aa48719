//! The life of one container: created, attached, started, and removed whatever happens.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::container::LogOutput;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};
use futures_util::StreamExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Api, CALL_PATIENCE, Docker};
use crate::execution::runtime::{Chunk, Process};

pub const SCRATCH: &str = "/tmp";
/// How long a container may take to stop by itself, which costs the host less than to kill it.
const STOP_PATIENCE: Duration = Duration::from_millis(500);

impl Docker {
    /// Returns the container's name too.
    pub(super) fn start(&self, body: ContainerCreateBody) -> Result<(String, Process)> {
        start(&self.api, &self.removals, body)
    }
}

pub(super) fn start(
    api: &Arc<Api>,
    removals: &Arc<Removals>,
    body: ContainerCreateBody,
) -> Result<(String, Process)> {
    let client = &api.client;
    // Named by us, so that it can be removed even if the answer to its creation is lost.
    let name = format!("gfxmatrix-{}", crate::util::unique::unique_id());
    let (attachment, detached) = channel();
    let (removals, detached) = (Arc::clone(removals), Some(detached));
    let guard = Removal { api: Arc::clone(api), name: name.clone(), removals, detached };
    let named = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
    api.wait(CALL_PATIENCE, client.create_container(Some(named), body))
        .context("cannot create a container")?;
    let streams = AttachContainerOptions {
        stream: true,
        stdin: true,
        stdout: true,
        stderr: true,
        // Podman looks for Ctrl-P Ctrl-Q even with no terminal, and wheels pass through here.
        detach_keys: Some(String::new()),
        ..Default::default()
    };
    let mut attached = api
        .wait(CALL_PATIENCE, client.attach_container(&name, Some(streams)))
        .context("cannot attach to a container")?;
    api.wait(CALL_PATIENCE, client.start_container(&name, None)).context("cannot start a container")?;

    let (sender, output) = Process::channel();
    let (executor, pulse) = (api.executor.handle().clone(), Arc::clone(&api.pulse));
    std::thread::spawn(move || {
        let _attachment = attachment;
        while let Some(Some(Ok(frame))) = executor.block_on(pulse.while_up(attached.output.next())) {
            let chunk = match frame {
                LogOutput::StdErr { message } => Chunk::Stderr(message.into()),
                other => Chunk::Stdout(other.into_bytes().into()),
            };
            if sender.send(chunk).is_err() {
                return;
            }
        }
    });
    let input = Input { api: Arc::clone(api), stream: attached.input };
    // Removing the container ends every process in it.
    Ok((name, Process { input: Box::new(input), output, kill_group: |_| {}, guard: Box::new(guard) }))
}

struct Input {
    api: Arc<Api>,
    stream: Pin<Box<dyn AsyncWrite + Send>>,
}

impl Write for Input {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.api.wait(CALL_PATIENCE, async { Ok(self.stream.write(bytes).await?) }).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.api.wait(CALL_PATIENCE, async { Ok(self.stream.flush().await?) }).map_err(io::Error::other)
    }
}

impl Drop for Input {
    /// The connection stays open for the output, so dropping our half of it tells the process nothing.
    fn drop(&mut self) {
        let _ = self.api.wait(STOP_PATIENCE, async { Ok(self.stream.shutdown().await?) });
    }
}

/// Removals run beside the next cell, and are waited for before the harness ends.
#[derive(Default)]
pub struct Removals(Mutex<Vec<JoinHandle<()>>>);

impl Removals {
    pub fn wait(&self) {
        let threads = std::mem::take(&mut *crate::util::memo::locked(&self.0));
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

impl Drop for Removals {
    fn drop(&mut self) {
        self.wait();
    }
}

struct Removal {
    api: Arc<Api>,
    name: String,
    removals: Arc<Removals>,
    /// Closes with the container's output.
    detached: Option<Receiver<()>>,
}

impl Drop for Removal {
    fn drop(&mut self) {
        let (api, name) = (Arc::clone(&self.api), std::mem::take(&mut self.name));
        let mut threads = crate::util::memo::locked(&self.removals.0);
        threads.retain(|thread| !thread.is_finished());
        let detached = self.detached.take();
        threads.push(std::thread::spawn(move || {
            let _ = detached.map(|detached| detached.recv_timeout(STOP_PATIENCE));
            remove(&api, &name);
        }));
    }
}

pub(super) fn remove(api: &Api, name: &str) {
    api.executor.block_on(api.pulse.remove(name));
}

//! A shell where a cell's probe would run. `containers/worker/cell_shell.py` is the other end.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::gpus::Grant;
use super::{Machine, probe};
use crate::domain::spec::CellSpec;
use crate::execution::install::{Prepared, tools};
use crate::execution::runtime::{Chunk, Launch, Process, Role};
use crate::util::interrupt;
use crate::util::memo::locked;

const LEASE_POLL: Duration = Duration::from_millis(200);
const HEADER_BYTES: usize = 5;

/// A terminal's rows and columns.
pub type Window = (u16, u16);

pub struct Shell {
    /// What the command `probe` runs in it.
    pub probe: String,
    process: Process,
    input: ShellInput,
    /// Last, so that the GPU stays leased until the shell is gone.
    _grant: Grant,
}

/// Null once the shell has ended.
#[derive(Clone)]
pub struct ShellInput(Arc<Mutex<Option<Box<dyn Write + Send>>>>);

impl Shell {
    /// An empty `command` is the image's shell. With a `window` it gets a terminal.
    pub fn open(
        machine: &Machine,
        cell: &CellSpec,
        prepared: &Prepared,
        command: &[String],
        window: Option<Window>,
        say: &dyn Fn(&str),
    ) -> Result<Shell> {
        let grant = wait_for_gpu(machine, cell, say)?;
        let task = probe::task(machine, cell, prepared, &grant)?;
        let probe = crate::util::shell_words::join(task.argv.iter().map(String::as_str));
        let mut job = serde_json::to_value(&task)?;
        (job["argv"], job["probe"], job["window"]) = (json!(command), json!(probe), json!(window));

        let runtime = &machine.provisioner(cell).runtime;
        let argv = tools::worker("cell_shell", &prepared.base_python, &runtime.system().cache);
        let role = Role::Probe { container: &cell.container, devices: &machine.gpus.devices(&grant) };
        let mut process = runtime.spawn(&Launch { base: &prepared.base, argv, role })?;
        // If it has already ended, its output says why.
        let _ = process.send_line(&job);
        let input = std::mem::replace(&mut process.input, Box::new(std::io::sink()));
        Ok(Shell { probe, process, input: ShellInput(Arc::new(Mutex::new(Some(input)))), _grant: grant })
    }

    pub fn input(&self) -> ShellInput {
        self.input.clone()
    }

    /// Hands on its output until it ends, and returns its exit status.
    pub fn follow(&self, show: &mut dyn FnMut(Chunk) -> Result<()>) -> Result<u8> {
        let (mut pending, mut complaint) = (Vec::new(), Vec::new());
        while let Some(chunk) = self.process.output.next(None)? {
            match chunk {
                Chunk::Stdout(bytes) => pending.extend(bytes),
                Chunk::Stderr(bytes) => complaint.extend(bytes),
            }
            while let Some((kind, data)) = take_message(&mut pending) {
                match (kind, &data[..]) {
                    (b'x', [status]) => return Ok(*status),
                    (b'o', _) => show(Chunk::Stdout(data))?,
                    _ => show(Chunk::Stderr(data))?,
                }
            }
        }
        let complaint = String::from_utf8_lossy(&complaint);
        bail!("the shell ended: {}", complaint.lines().last().unwrap_or("its engine or host went away"))
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        // A writer that waits on a full pipe holds the lock; ending the process frees it.
        if let Ok(mut input) = self.input.0.try_lock() {
            input.take();
        }
    }
}

impl ShellInput {
    /// False once the shell takes no more.
    pub fn write(&self, bytes: &[u8]) -> bool {
        self.send(b'i', bytes)
    }

    pub fn close(&self) {
        self.send(b'z', &[]);
    }

    pub fn resize(&self, (rows, columns): Window) -> bool {
        self.send(b'w', [rows.to_be_bytes(), columns.to_be_bytes()].as_flattened())
    }

    fn send(&self, kind: u8, data: &[u8]) -> bool {
        let message = [&[kind][..], &(data.len() as u32).to_be_bytes(), data].concat();
        locked(&self.0)
            .as_mut()
            .is_some_and(|input| input.write_all(&message).and_then(|()| input.flush()).is_ok())
    }
}

fn take_message(pending: &mut Vec<u8>) -> Option<(u8, Vec<u8>)> {
    let [kind, length @ ..] = *pending.first_chunk::<HEADER_BYTES>()?;
    let end = HEADER_BYTES + u32::from_be_bytes(length) as usize;
    let data = pending.get(HEADER_BYTES..end)?.to_vec();
    pending.drain(..end);
    Some((kind, data))
}

fn wait_for_gpu(machine: &Machine, cell: &CellSpec, say: &dyn Fn(&str)) -> Result<Grant> {
    let mut notice = Some(format!("waiting for a {} that no other cell is using", cell.gfx));
    loop {
        if let Some(grant) = machine.gpus.try_grant(cell)? {
            return Ok(grant);
        }
        notice.take().inspect(|notice| say(notice));
        ensure!(!interrupt::stopping(), "interrupted");
        std::thread::sleep(LEASE_POLL);
    }
}

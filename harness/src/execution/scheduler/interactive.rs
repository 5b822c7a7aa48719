//! A shell where a cell's probe would run. `containers/worker/cell_shell.py` is the other end.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::gpus::Grant;
use super::{Machine, probe};
use crate::domain::gpu::VirtualGpu;
use crate::domain::spec::CellSpec;
use crate::execution::install::{Prepared, tools};
pub use crate::execution::protocol::cell_shell::Window;
use crate::execution::protocol::cell_shell::{Input, Open, Output};
use crate::execution::runtime::{Chunk, Launch, Process, Role};
use crate::util::interrupt;
use crate::util::memo::locked;

const LEASE_POLL: Duration = Duration::from_millis(200);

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
        virtual_gpu: Option<VirtualGpu>,
        prepared: &Prepared,
        command: &[String],
        window: Option<Window>,
        say: &dyn Fn(&str),
    ) -> Result<Shell> {
        let grant = match virtual_gpu {
            Some(_) => Grant::of_virtual(virtual_gpu),
            None => wait_for_gpu(machine, cell, say)?,
        };
        let mut task = probe::task(machine, cell, prepared, &grant)?;
        let probe = crate::util::shell_words::join(task.argv.iter().map(String::as_str));
        task.argv = command.to_vec();

        let runtime = &machine.provisioner(cell).runtime;
        let argv = tools::worker("cell_shell", &prepared.base_python, &runtime.system().cache);
        let role = Role::Probe { container: &cell.container, devices: &machine.gpus.devices(&grant) };
        let mut process = runtime.spawn(&Launch { base: &prepared.base, argv, role })?;
        // If it has already ended, its output says why.
        let _ = process.send_line(&Open { task: &task, probe: &probe, window });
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
            while let Some(output) = Output::take(&mut pending)? {
                match output {
                    Output::Exit(status) => return Ok(status),
                    Output::Stdout(bytes) => show(Chunk::Stdout(bytes))?,
                    Output::Stderr(bytes) => show(Chunk::Stderr(bytes))?,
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
        self.send(Input::Bytes(bytes))
    }

    pub fn close(&self) {
        self.send(Input::End);
    }

    pub fn resize(&self, window: Window) -> bool {
        self.send(Input::Resize(window))
    }

    fn send(&self, input: Input) -> bool {
        let message = input.frame();
        locked(&self.0)
            .as_mut()
            .is_some_and(|input| input.write_all(&message).and_then(|()| input.flush()).is_ok())
    }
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

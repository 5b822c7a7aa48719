//! Opens a shell in a stored cell.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::domain::spec::CellSpec;
use crate::execution::repro::is_masked;
use crate::execution::scheduler::interactive::{Shell, Window};
use crate::util::error::Hinted;
use crate::workflow::engine_options::EngineOptions;
use crate::workflow::events::Listener;
use crate::workflow::stored_cell::StoredCell;

pub struct Options {
    /// The cell's id, or its first digits.
    pub cell: String,
    /// Runs instead of a shell, unless it is empty.
    pub command: Vec<String>,
    /// The size of the user's terminal, if there is one.
    pub window: Option<Window>,
    pub store: PathBuf,
    pub engine: EngineOptions,
}

/// The shell lasts until `attend` returns.
pub fn open<T>(
    options: Options,
    listener: &dyn Listener,
    attend: impl FnOnce(Shell) -> Result<T>,
) -> Result<T> {
    let mut cell = StoredCell::find(&options.store, &options.cell)?;
    let table = options.engine.virtual_gpus()?;
    let machine = cell.machine(options.engine, listener)?;
    let virtual_gpu =
        machine.refuses(&cell.spec).and(table).and_then(|table| table.virtual_gpu(&cell.spec.gfx));
    let refusal =
        if virtual_gpu.is_some() { machine.refuses_virtual(&cell.spec) } else { machine.refuses(&cell.spec) };
    if let Some(reason) = refusal {
        bail!(Hinted::new(reason).hint(format!(
            "with --virtual, the shell has a virtual GPU; with --simulate {}, it opens with no device",
            cell.spec.gfx
        )));
    }
    let prepared = cell.prepare(&machine, listener)?;
    restore_credentials(&mut cell.spec, listener);
    if options.window.is_some() {
        let prompt = format!("({}) \\W\\$ ", cell.spec.id);
        cell.spec.env.entry("TERM".to_owned()).or_insert(std::env::var("TERM").ok());
        cell.spec.env.entry("PS1".to_owned()).or_insert(Some(prompt));
    }
    let shell = Shell::open(
        &machine,
        &cell.spec,
        virtual_gpu,
        &prepared,
        &options.command,
        options.window,
        &|line| listener.note(line),
    )?;
    if options.command.is_empty() {
        listener.note(format_args!("cell {}: {}", cell.spec.id, cell.spec.title()));
        listener.note(format_args!("to run its probe, type `probe`, which is: {}", shell.probe));
        listener.note("files that you write in this folder and in HOME are deleted when you exit");
    }
    attend(shell)
}

/// The store keeps no credential, so each comes from the variable of the same name here.
fn restore_credentials(cell: &mut CellSpec, listener: &dyn Listener) {
    for (name, value) in cell.env.iter_mut().filter(|(_, value)| value.as_deref().is_some_and(is_masked)) {
        *value = std::env::var(name).ok();
        if value.is_none() {
            listener.warn(format_args!(
                "{name} holds a credential, which is not stored: set it here to pass it on"
            ));
        }
    }
}

//! `gfxmatrix shell`: opens a shell in a cell.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Result, bail};
use rustix::termios::{self, OptionalActions, Termios};
use signal_hook::{consts::SIGWINCH, iterator::Signals};

use super::options::StoreArgs;
use super::output;
use super::session::EngineArgs;
use super::stored_cell::StoredCell;
use crate::domain::spec::CellSpec;
use crate::execution::repro::is_masked;
use crate::execution::runtime::Chunk;
use crate::execution::scheduler::interactive::{Shell, ShellInput, Window};

/// What a shell reports for a command that SIGPIPE ended.
const READER_GONE: u8 = 141;

#[derive(clap::Args)]
pub struct Args {
    /// The cell's id, or its first digits
    cell: String,
    /// Run this instead of a shell; `probe` runs the cell's probe
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

/// Returns the shell's own exit status.
pub fn execute(args: Args) -> Result<u8> {
    let mut cell = StoredCell::find(&args.store.store, &args.cell)?;
    let machine = cell.machine(args.engine)?;
    if let Some(reason) = machine.refuses(&cell.spec) {
        bail!("{reason}\nhint: with --simulate {}, the shell opens with no device", cell.spec.gfx);
    }
    let prepared = cell.prepare(&machine)?;
    restore_credentials(&mut cell.spec);
    let window = (io::stdin().is_terminal() && io::stdout().is_terminal()).then(window);
    if window.is_some() {
        let prompt = format!("({}) \\W\\$ ", cell.spec.id);
        cell.spec.env.entry("TERM".to_owned()).or_insert(std::env::var("TERM").ok());
        cell.spec.env.entry("PS1".to_owned()).or_insert(Some(prompt));
    }
    let shell =
        Shell::open(&machine, &cell.spec, &prepared, &args.command, window, &|line| output::message(line))?;
    if args.command.is_empty() {
        output::message(format_args!("cell {}: {}", cell.spec.id, cell.spec.title()));
        output::message(format_args!("to run its probe, type `probe`, which is: {}", shell.probe));
        output::message("files that you write in this folder and in HOME go when you leave");
    }
    let _raw = window.map(|_| RawTerminal::enter(shell.input())).transpose()?;
    forward_stdin(shell.input());
    let status = shell.follow(&mut |chunk| match chunk {
        Chunk::Stdout(bytes) => Ok(io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?),
        Chunk::Stderr(bytes) => Ok(io::stderr().write_all(&bytes)?),
    });
    status.or_else(|error| match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::BrokenPipe) => Ok(READER_GONE),
        _ => Err(error),
    })
}

/// The store keeps no credential, so each comes from the variable of the same name here.
fn restore_credentials(cell: &mut CellSpec) {
    for (name, value) in cell.env.iter_mut().filter(|(_, value)| value.as_deref().is_some_and(is_masked)) {
        *value = std::env::var(name).ok();
        if value.is_none() {
            output::message(format_args!(
                "warning: {name} holds a credential, which is not stored: set it here to pass it on"
            ));
        }
    }
}

fn window() -> Window {
    termios::tcgetwinsize(io::stdout()).map_or((24, 80), |size| (size.ws_row, size.ws_col))
}

fn forward_stdin(input: ShellInput) {
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
            if !input.write(&buffer[..count]) {
                return;
            }
        }
        input.close();
    });
}

/// While it lives, every key and every change of size goes to the cell's terminal.
struct RawTerminal(Termios);

impl RawTerminal {
    fn enter(input: ShellInput) -> Result<RawTerminal> {
        let mut resizes = Signals::new([SIGWINCH])?;
        std::thread::spawn(move || resizes.forever().all(|_| input.resize(window())));
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(RawTerminal(before))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // A terminal that has closed needs no mending.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

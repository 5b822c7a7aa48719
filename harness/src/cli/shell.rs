//! `gfxmatrix shell`: opens a shell in a cell.

use std::io;
use std::io::{IsTerminal, Read, Write};

use anyhow::Result;
use rustix::termios;
use rustix::termios::{OptionalActions, Termios};
use signal_hook::consts::SIGWINCH;
use signal_hook::iterator::Signals;

use super::engine::EngineArgs;
use super::options::StoreArgs;
use crate::execution::runtime::Chunk;
use crate::execution::scheduler::interactive::{Shell, ShellInput, Window};
use crate::workflow::events::Listener;
use crate::workflow::shell;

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
pub fn execute(args: Args, listener: &dyn Listener) -> Result<u8> {
    let window = (io::stdin().is_terminal() && io::stdout().is_terminal()).then(window);
    let options = shell::Options {
        cell: args.cell,
        command: args.command,
        window,
        store: args.store.store,
        engine: args.engine.into(),
    };
    shell::open(options, listener, |shell| attend(shell, window))
}

/// Joins this terminal to the shell until it ends.
fn attend(shell: Shell, window: Option<Window>) -> Result<u8> {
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

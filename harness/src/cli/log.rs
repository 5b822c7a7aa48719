//! `gfxmatrix log`: prints or follows a cell's log.

use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::Result;

use super::options::StoredRunArgs;
use crate::domain::exit::Exit;
use crate::util::text::{printable, strip_colour};
use crate::workflow::events::Listener;
use crate::workflow::log;

#[derive(clap::Args)]
pub struct Args {
    /// The cell's id, or its first digits
    cell: String,
    /// Wait for the cell to start in a run that is in progress, and print its output as it comes
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    run: StoredRunArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let (mut out, mut written) = (std::io::stdout(), Ok(()));
    log::show(&args.run.into(), &args.cell, args.follow, listener, &mut |bytes| {
        // A probe's control codes must not drive the reader's terminal.
        let shown =
            out.is_terminal().then(|| printable(&strip_colour(&String::from_utf8_lossy(bytes))).to_string());
        written =
            out.write_all(shown.as_ref().map_or(bytes, |text| text.as_bytes())).and_then(|()| out.flush());
        written.is_ok()
    })?;
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(Exit::Success),
    }
}

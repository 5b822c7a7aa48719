//! `-v`: shows this crate's `tracing` events on stderr.

use std::io::{self, Write};
use std::sync::Arc;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::uptime;
use tracing_subscriber::layer::SubscriberExt;

use super::progress::Progress;

/// `verbosity` counts the `-v` flags.
pub fn start(verbosity: u8, progress: Arc<Progress>) {
    let level = match verbosity {
        0 => return,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    let lines = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_timer(uptime())
        .with_writer(move || Line { bytes: Vec::new(), progress: Arc::clone(&progress) });
    // Other crates log requests with their headers, which no pattern is sure to mask.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    // A program that embeds the library keeps its own subscriber.
    let _ = tracing::subscriber::set_global_default(lines.finish().with(ours));
}

/// One event, held until it is whole, so that no credential is cut in two before it is masked.
struct Line {
    bytes: Vec<u8>,
    progress: Arc<Progress>,
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.progress.log(String::from_utf8_lossy(&self.bytes).trim());
    }
}

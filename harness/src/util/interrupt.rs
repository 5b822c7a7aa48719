//! Ctrl-C, SIGTERM and a closed terminal. The first asks for an orderly stop; a second ends the process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static SECOND_PRESS: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static ABORTED: AtomicBool = AtomicBool::new(false);

pub fn listen() -> std::io::Result<()> {
    // Only a person presses twice; `timeout` and some CI systems send one stop as two signals.
    flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, Arc::clone(&SECOND_PRESS))?;
    for signal in [SIGINT, SIGTERM].into_iter().chain((!ignores_hangups()).then_some(SIGHUP)) {
        flag::register(signal, Arc::clone(&REQUESTED))?;
    }
    std::thread::spawn(|| {
        while !requested() {
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        std::thread::sleep(std::time::Duration::from_millis(500));
        SECOND_PRESS.store(true, Ordering::Relaxed);
    });
    Ok(())
}

/// True under `nohup`, whose wish a handler would undo.
fn ignores_hangups() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_none_or(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Stops all work as an interrupt would, after a fault that leaves no way to keep results.
pub fn abort() {
    ABORTED.store(true, Ordering::Relaxed);
}

/// Whether work should stop, for either reason.
pub fn stopping() -> bool {
    requested() || ABORTED.load(Ordering::Relaxed)
}

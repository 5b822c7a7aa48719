//! Ctrl-C, SIGTERM and a closed terminal. The first asks for an orderly stop; a second ends the process.
//! Also notes the end of a suspension, such as `fg` after Ctrl-Z.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static SECOND_PRESS: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static ABORTED: AtomicBool = AtomicBool::new(false);
static CONTINUED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The time that others get to answer after a suspension, during which every deadline may have passed.
pub const CATCHING_UP: Duration = Duration::from_secs(60);

pub fn listen() -> std::io::Result<()> {
    flag::register(SIGCONT, Arc::clone(&CONTINUED))?;
    // Only a person presses twice; `timeout` and some CI systems send one stop as two signals.
    flag::register_conditional_shutdown(SIGINT, 128 + SIGINT, Arc::clone(&SECOND_PRESS))?;
    for signal in [SIGINT, SIGTERM].into_iter().chain((!ignores_hangups()).then_some(SIGHUP)) {
        flag::register(signal, Arc::clone(&REQUESTED))?;
    }
    std::thread::spawn(|| {
        while !requested() {
            last_resumed();
            std::thread::sleep(Duration::from_millis(200));
        }
        std::thread::sleep(Duration::from_millis(500));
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

/// When this process last went on after it had been suspended.
pub fn last_resumed() -> Option<Instant> {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = super::memo::locked(&LAST);
    if CONTINUED.swap(false, Ordering::Relaxed) {
        *last = Some(Instant::now());
    }
    *last
}

/// Whether a deadline that has passed may have done so only because this process was suspended.
pub fn is_catching_up() -> bool {
    // The signal may reach another thread a moment after this one wakes.
    let is_recent = || last_resumed().is_some_and(|resumed| resumed.elapsed() < CATCHING_UP);
    is_recent() || {
        std::thread::sleep(Duration::from_millis(20));
        is_recent()
    }
}

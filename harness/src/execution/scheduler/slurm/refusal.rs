//! Why Slurm refused a command, and how soon and how much to submit next.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What `sbatch` prints before it sleeps and tries again, as it does for two minutes when the queue is full.
pub const SBATCH_SLEEPS: &str = "sleeping and retrying";

/// Slurm follows each limit with the same sentence about "job submit limit, user's size and/or time
/// limits", so only the name before it tells a full queue from a job that is too large.
const QUEUE_FULL: [&str; 10] = [
    "AssocGrpSubmitJobsLimit",
    "AssocMaxSubmitJobLimit",
    "MaxSubmitJobsPerAccount",
    "QOSGrpSubmitJobsLimit",
    "QOSMaxSubmitJobPerUserLimit",
    "Reached jobs per hour limit",
    // The cluster's MaxJobCount, as each release words it.
    "MaxJobCount limit reached",
    "Resource temporarily unavailable",
    "Unable to create job record",
    SBATCH_SLEEPS,
];

/// From `slurm_errno.c` of Slurm 22.05 to 26.05, and the C library's words for a broken connection.
const TRANSIENT: [&str; 30] = [
    "Unable to contact slurm controller",
    "in standby mode",
    "Rate limit exceeded",
    "timed out",
    "temporarily",
    "try again later",
    "Process is shutting down",
    "Communication connection failure",
    "Communication shutdown failure",
    "Message send failure",
    "Message receive failure",
    "Unexpected message received",
    "Unexpected missing socket error",
    "Zero Bytes were transmitted or received",
    "delayed socket error",
    "Connection forced closed",
    "Connection rejected by handler",
    "Connection refused",
    "Connection reset by peer",
    "Transport endpoint is not connected",
    "No route to host",
    "Broken pipe",
    // A busy or restarted munged causes these.
    "Protocol authentication error",
    "Invalid authentication credential",
    "Authentication credential expired",
    "Unable to connect to database",
    "Requested nodes are busy",
    "Required ports are in use",
    // Maintenance.
    "System submissions disabled",
    "Required partition not available",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// A limit on the number of queued jobs, in which each task of an array counts.
    QueueFull,
    /// The same command may work later.
    Transient,
    Final,
}

impl Refusal {
    pub fn of(message: &str) -> Refusal {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        if says(&QUEUE_FULL) {
            Refusal::QueueFull
        } else if says(&TRANSIENT) {
            Refusal::Transient
        } else {
            Refusal::Final
        }
    }
}

/// Finds one target's share of the queue by trial: Slurm does not say how large a limit is, and the
/// user's other jobs count against it too.
pub struct Pace {
    /// The most tasks in the next array.
    pub tasks: usize,
    /// What Slurm last said, until it takes a job again.
    pub refusal: Option<String>,
    not_before: Option<Instant>,
    pause: Duration,
}

impl Default for Pace {
    fn default() -> Pace {
        Pace { tasks: usize::MAX, refusal: None, not_before: None, pause: FIRST_PAUSE }
    }
}

impl Pace {
    pub fn is_due(&self, now: Instant) -> bool {
        self.not_before.is_none_or(|time| now >= time)
    }

    pub fn accepted(&mut self) {
        if self.refusal.take().is_none() {
            self.tasks = self.tasks.saturating_mul(2);
        }
        self.pause = FIRST_PAUSE;
    }

    pub fn refused(&mut self, kind: Refusal, message: &str, tasks: usize, now: Instant) {
        self.refusal = Some(message.to_owned());
        if kind == Refusal::QueueFull {
            self.tasks = (tasks / 2).max(1);
        }
        if kind != Refusal::QueueFull || tasks == 1 {
            self.not_before = Some(now + self.pause);
            self.pause = self.pause.mul_f32(1.5).min(LONGEST_PAUSE);
        }
    }

    /// A job of the run is ending. Slurm counts it for a moment longer.
    pub fn expect_room(&mut self, now: Instant) {
        self.not_before = self.not_before.map(|time| time.min(now + FIRST_PAUSE));
        self.pause = FIRST_PAUSE;
    }
}

//! The numbers that probes report, and when two sets of them differ. `docs/metrics.md` gives the method.

pub mod causes;
pub mod changes;
mod compare;
mod read;
mod rule;
mod sampling;
mod series;
#[cfg(any(test, feature = "internals"))]
pub mod simulation;
mod stats;
#[cfg(test)]
pub mod tests;

pub use self::compare::{Comparison, Finding, Gap, Side, next_batch, settle};
pub use self::read::{Measuring, Reader, Readings};
pub use self::rule::{Better, DEFAULT_MAX_RUNS, Rule, Rules, Tolerance};
pub use self::sampling::{Remeasured, Sampling, hardware, hold_to_evidence, join_repeats, record};
pub use self::series::Series;

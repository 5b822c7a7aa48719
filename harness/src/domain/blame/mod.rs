//! Says which variables are to blame. Pure: no files, clock or engine.
//!
//! [`causes`] explains results that already exist. [`bisect`] and [`fix`] choose
//! what to run next. `docs/search-method.md` describes how.
//!
//! # Wiring a search
//!
//! A search knows no names. The caller numbers the axes and their values in a [`Space`], and
//! implements an [`Oracle`] that runs a [`Point`], which is one value index for each axis.
//!
//! - A transitive package is one more ordered axis, whose values are its releases.
//! - A variable that a workaround sets is one more unordered axis, and `bad` has it unset.
//! - An axis that must not move has one value, or an exclusion of its other values.
//! - Only values among the first `ordered` have neighbours. To search the releases between
//!   `latest` or `pinned` and another value, give the release that it resolved to.
//!
//! ```ignore
//! let space = Space { axes: vec![Axis::ordered(17), Axis::unordered(2)], exclusions: vec![] };
//! let report = bisect(&space, Some(&[16, 0]), &[0, 1], &Options::default(), &mut oracle)?;
//! if let Finding::Found(answer) = report.finding {
//!     // answer.culprits: axis 0 has good 14 and bad 13; axis 1 has good 0 and bad 1.
//! }
//! ```
//!
//! Each search returns a [`Report`]. Its only `Err` is the oracle's own, unchanged.
//!
//! A search is a function of the oracle's answers, so to resume one, start it again with the
//! results so far in [`Oracle::known`]. Only the confirmation is run a second time.

mod binary_search;
mod bisect;
pub mod causes;
mod confirm;
mod find_pass;
mod fix;
mod ledger;
mod oracle;
mod pin;
#[cfg(any(test, feature = "internals"))]
pub mod planted;
mod put_back;
mod reduce;
mod space;
#[cfg(test)]
mod tests;

#[allow(unused_imports)]
pub use self::{
    bisect::{Answer, Finding, bisect},
    causes::{ABSENT, AxisValues, Cause, Caveat, Counts, Extent, When, causes_beside},
    fix::{Change, Cure, Remedy, fix},
    oracle::{BadEnd, Options, Oracle, Outcome, RUNS_TO_SHOW, Report, Request, Step, Trial},
    pin::{Companion, Edge},
    space::{Axis, Exclusion, Point, Space},
};
#[cfg(feature = "internals")]
pub use causes::causes;

//! Runs a matrix of ROCm images, wheels, GPUs and variables, and says which variable breaks.
//!
//! The stable interface is the command line and its JSON; the library only starts it.

mod blame;
mod cli;
mod covering;
mod diff;
mod doctor;
mod engine;
mod environment;
mod exit;
mod explain;
mod gc;
mod gpu;
mod import;
mod index;
mod input;
mod inspect;
mod interrupt;
mod knowledge;
mod lock;
mod matrix;
mod memo;
mod merge;
mod model;
mod plan;
mod random;
mod report;
mod repro;
mod runner;
mod runtime;
mod search;
mod secrets;
mod shard;
mod shell;
mod spec;
mod store;
mod supervise;
mod template;
mod units;
mod verdict;

pub use cli::run_cli;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub mod search {
        pub use crate::blame::{Options, causes, planted::*};
        pub use crate::model::{AxisInfo, AxisKind, CellResult, Verdict};
    }
    pub mod site {
        pub use crate::explain::Rules;
        pub use crate::model::*;
        pub use crate::report::{Input, write};
    }
    pub use crate::covering::array as covering_array;
}

//! Exit statuses.

use crate::util::error::BadInput;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    /// Done, and every cell that ran did as expected.
    Success = 0,
    /// A cell did not do as expected, or a search found no answer.
    Unexpected = 1,
    BadInput = 2,
    /// The job could not be done: no engine, no cell could run, or a cell ended in `error`.
    CouldNotRun = 3,
    Interrupted = 130,
}

impl Exit {
    /// Any error that is not marked as the user's is the harness's.
    pub fn of_error(error: &anyhow::Error) -> Exit {
        if error.downcast_ref::<BadInput>().is_some() { Exit::BadInput } else { Exit::CouldNotRun }
    }
}

//! Exit statuses, and the error that marks a mistake as the user's.

use std::fmt;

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

/// A mistake in a file or flag. It ends the command with exit status 2.
#[derive(Clone, Debug)]
pub struct BadInput {
    pub message: String,
    pub hint: Option<String>,
}

impl BadInput {
    pub fn new(message: impl Into<String>) -> Self {
        BadInput { message: message.into(), hint: None }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.hint {
            Some(hint) => write!(f, "\nhint: {hint}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for BadInput {}

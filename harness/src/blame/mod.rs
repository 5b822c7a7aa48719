//! Says which variables are to blame. Pure: no files, clock or engine.

mod causes;

#[allow(unused_imports)]
pub use causes::{ABSENT, Alternative, Cause, When, causes};

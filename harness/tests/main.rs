//! Tests that drive the built binary. They share one executable, which links once.

mod completions;
mod explain;
mod import;
mod inspect;
mod merge;
mod nightly;
mod support;

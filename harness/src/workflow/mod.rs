//! Each use of the product, from its input to its result. Nothing here prints.

pub mod doctor;
pub mod gc;
pub mod lock;
pub mod merge;
pub mod runner;
pub mod search;

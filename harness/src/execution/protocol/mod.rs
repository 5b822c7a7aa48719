//! What the harness and the Python beside a cell say to each other.

pub mod supervise;

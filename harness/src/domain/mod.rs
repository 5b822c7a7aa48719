//! What the product knows and decides. Nothing here uses a file, a clock or a process.

pub mod blame;
pub mod change;
pub mod diagnosis;
pub mod difference;
pub mod exit;
pub mod fault;
pub mod gpu;
pub mod image_ref;
pub mod judgement;
pub mod knowledge;
pub mod last_error;
pub mod marker;
pub mod matrix;
pub mod metrics;
pub mod model;
pub mod names;
pub mod outcome;
pub mod plan;
pub mod requirement;
pub mod spec;
pub mod suite;
pub mod template;
pub mod verdict;
pub mod wheel;
pub mod workspace;

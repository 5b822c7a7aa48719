//! Tests that drive the built binary. They share one executable, which links once.

mod completions;
mod environments;
mod explain;
mod gpu_aftercare;
mod gpu_doctor;
mod gpu_hosts;
mod gpu_standin;
mod gpu_wheels;
mod faults;
mod hosts;
mod import;
mod inspect;
mod install;
mod merge;
mod nightly;
mod repro;
mod shell;
mod static_evidence;
mod install;
mod plan;
mod probes;
mod real_wheels;
mod slurm;
mod support;

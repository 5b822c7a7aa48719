//! Tests that drive the built binary. They share one executable, which links once.

mod bisect;
mod completions;
mod desk;
mod environments;
mod explain;
mod faults;
mod fix;
mod gpu_aftercare;
mod gpu_doctor;
mod gpu_hosts;
mod gpu_standin;
mod gpu_wheels;
mod hosts;
mod import;
mod inspect;
mod install;
mod merge;
mod nightly;
mod plan;
mod probes;
mod real_wheels;
mod repro;
mod shell;
mod slurm;
mod static_evidence;
mod support;

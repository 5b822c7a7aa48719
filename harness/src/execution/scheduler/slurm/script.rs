//! The shell script of a job. Pure.

/// `module` is a shell function, which a job inherits from a login shell but not from cron or CI.
/// The profile is read only if it cures that. OpenHPC's skips Lmod when it sees `SLURM_NODELIST`, and
/// Debian's resets `PATH`.
const DEFINE_MODULE: &str = r#"read_profile() { local inherited=$PATH; SLURM_NODELIST= . /etc/profile; PATH=$inherited:$PATH; }
if ! type module && (read_profile; type module); then read_profile; fi </dev/null >/dev/null 2>&1
"#;

pub fn for_job(setup: &[String], command: &str) -> String {
    let prelude = if setup.is_empty() { "" } else { DEFINE_MODULE };
    // With `exec`, Slurm's signals reach the harness itself, not a shell above it.
    format!("#!/bin/bash\n{prelude}set -e\n{}\nexec {command}\n", setup.join("\n"))
}

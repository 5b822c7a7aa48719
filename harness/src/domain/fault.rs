//! Whose fault a failure is: the software's, or the harness's and its surroundings'.
//!
//! Only the first may become a failing verdict. The second is `error`.

use super::diagnosis::{Diagnosis, Rules, Tag};
use super::model::Verdict;
use super::names::Kind;
use super::outcome::Ending;
use super::spec::CellSpec;

const LOW_DISK_BYTES: u64 = 64 << 20;

/// Signs that the machine or the network failed, whatever else the message says.
const OF_SURROUNDINGS: [&str; 25] = [
    "Failed to fetch",
    "Failed to download `",
    "error sending request",
    "Request failed after",
    "HTTP status",
    "could not be queried",
    "valid authentication credentials",
    "403 Forbidden",
    "401 Unauthorized",
    "the network was disabled",
    "not found in the cache",
    "failed to read directory",
    "Git operation failed",
    "Could not resolve host",
    "Temporary failure in name resolution",
    "Connection refused",
    "Connection reset",
    "urlopen error",
    "CERTIFICATE_VERIFY_FAILED",
    "timed out",
    "Hash mismatch",
    "No space left on device",
    "Disk quota exceeded",
    "Cannot allocate memory",
    "SIGKILL",
];
const BROKEN_PACKAGE: [&str; 6] = [
    "The build backend returned an error",
    "The wheel is invalid",
    "is not compatible with",
    "incompatible with the current platform",
    "Package metadata name",
    "Failed to parse metadata",
];

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    /// With its kind, where the step that failed settles it.
    Software(Option<Kind>),
    /// With what went wrong, in one line.
    Surroundings(String),
}

/// For a probe that would get this failing verdict.
pub fn of_probe(
    cell: &CellSpec,
    (verdict, diagnosis): (Verdict, &Diagnosis),
    ending: &Ending,
    log: &str,
    rules: &Rules,
) -> Fault {
    let is_disk_low = ending.free_disk_bytes.is_some_and(|free| free < LOW_DISK_BYTES);
    Fault::Surroundings(if is_disk_low && log.contains("No space left on device") {
        "the host's disk filled while the probe ran".to_owned()
    } else if verdict == Verdict::Fail && rules.has_tag(&diagnosis.kind, Tag::Network) {
        let cut_off = "; in a container it has one only with `network = true`";
        let advice = if cell.container.network { "" } else { cut_off };
        format!("the probe's network failed{advice}: {}", diagnosis.error)
    } else if cell.wants_gpu() && rules.has_tag(&diagnosis.kind, Tag::GpuDenied) {
        format!("the probe may not open its GPU: {}", diagnosis.error)
    } else {
        return Fault::Software(None);
    })
}

/// For a run of uv that exited with an error. Only what is known to be the packages' own counts against them.
pub fn of_installer(stderr: &str) -> Fault {
    match stderr {
        _ if says_any(stderr, &OF_SURROUNDINGS) => Fault::Surroundings(installer_error(stderr)),
        _ if stderr.contains("No solution found") => Fault::Software(None),
        _ if says_any(stderr, &BROKEN_PACKAGE) => Fault::Software(Some(Kind::BUILD_FAILED)),
        _ => Fault::Surroundings(installer_error(stderr)),
    }
}

/// For a set-up step that did not exit 0.
pub fn of_step(step: &str, ending: &Ending, output: &str) -> Fault {
    if ending.exit_code.is_none() {
        Fault::Surroundings(format!("the set-up step `{step}` was stopped: {}", ending.describe()))
    } else if says_any(output, &OF_SURROUNDINGS) {
        let last_line = output.lines().last().unwrap_or_default();
        Fault::Surroundings(format!(
            "the set-up step `{step}` failed because of the host or the network: {last_line}"
        ))
    } else {
        Fault::Software(Some(Kind::SETUP_FAILED))
    }
}

fn says_any(output: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| output.contains(sign))
}

/// uv's error with its deepest cause, and its first hint.
pub fn installer_error(stderr: &str) -> String {
    let lines: Vec<&str> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let first = lines.iter().find_map(|line| line.strip_prefix("error: ")).or(lines.last().copied());
    let cause = lines.iter().rev().find_map(|line| line.strip_prefix("cause: "));
    let hint = lines.iter().find_map(|line| line.strip_prefix("hint: "));
    [Some(first.unwrap_or("uv failed")), cause, hint].into_iter().flatten().collect::<Vec<_>>().join(": ")
}

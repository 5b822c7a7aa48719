//! What `doctor` found, and its table.

use serde::Serialize;

use crate::util::error::Hinted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// A run can start, but part of it may not work.
    Warning,
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    /// Null for a check of the harness's own machine.
    pub host: Option<String>,
    pub status: Status,
    pub found: String,
    pub mend: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, found: impl Into<String>) -> Check {
        Check { name, host: None, status: Status::Ok, found: found.into(), mend: None }
    }

    pub fn problem(
        status: Status,
        name: &'static str,
        found: impl Into<String>,
        mend: impl Into<String>,
    ) -> Check {
        Check { status, mend: Some(mend.into()), ..Check::ok(name, found) }
    }

    pub fn failed(name: &'static str, found: &str, mend: &str) -> Check {
        Check::problem(Status::Failed, name, found, mend)
    }

    /// The error's own hints, if it has any, are the better way to mend it.
    pub fn of_error(name: &'static str, error: &anyhow::Error, mend: &str) -> Check {
        let Hinted { message, hints, .. } = Hinted::of(error);
        Check::failed(name, &message, &if hints.is_empty() { mend.to_owned() } else { hints.join("; ") })
    }
}

#[derive(Serialize)]
pub struct Checkup {
    pub checks: Vec<Check>,
    /// Whether no check failed.
    pub ready: bool,
}

pub fn table(checks: &[Check]) -> String {
    let hosts: std::collections::BTreeSet<_> = checks.iter().flat_map(|check| &check.host).collect();
    let line = |check: &Check| {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        let host =
            check.host.as_ref().filter(|_| hosts.len() > 1).map_or(String::new(), |host| format!("{host}: "));
        let mend = check.mend.as_ref().map_or(String::new(), |mend| format!("\n{:22}hint: {mend}", ""));
        format!("{status:9}{:13}{host}{}{mend}", check.name, check.found)
    };
    checks.iter().map(line).collect::<Vec<_>>().join("\n")
}

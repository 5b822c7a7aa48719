//! Removes the containers that a killed harness left behind.

use std::collections::HashMap;
use std::sync::LazyLock;

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use bollard::query_parameters::ListContainersOptions;

use super::{Api, CALL_PATIENCE, containers, string_map};

/// The boot and process namespace within which `OWNER`'s pid means something.
const PLACE: &str = "gfxmatrix.place";
const OWNER: &str = "gfxmatrix.owner";
pub const LABELS: [&str; 2] = [PLACE, OWNER];
/// A harness elsewhere removes its stopped containers within seconds, if it lives.
const FOREIGN_GRACE_SECONDS: i64 = 24 * 3600;

static THIS_PLACE: LazyLock<String> = LazyLock::new(|| {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    crate::util::digest::digest(&(boot, std::fs::read_link("/proc/self/ns/pid").ok()), 16)
});

pub fn labels() -> HashMap<String, String> {
    string_map([(PLACE, THIS_PLACE.clone()), (OWNER, identity(std::process::id()).unwrap_or_default())])
}

/// A live process's pid with its start time, since pids are reused.
fn identity(pid: u32) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    (*fields.first()? != "Z").then_some(format!("{pid}-{}", fields.get(19)?))
}

fn is_abandoned(container: &ContainerSummary) -> bool {
    let label =
        |name| container.labels.as_ref().and_then(|labels| labels.get(name)).map_or("", String::as_str);
    let is_ours = container.names.iter().flatten().any(|name| name.starts_with("/gfxmatrix-"));
    let Some(pid) =
        label(OWNER).split('-').next().and_then(|pid| pid.parse::<u32>().ok()).filter(|_| is_ours)
    else {
        return false;
    };
    if label(PLACE) != *THIS_PLACE {
        let age = jiff::Timestamp::now().as_second() - container.created.unwrap_or(i64::MAX);
        return container.state != Some(ContainerSummaryStateEnum::RUNNING) && age > FOREIGN_GRACE_SECONDS;
    }
    match identity(pid) {
        Some(identity) => identity != label(OWNER),
        // /proc may hide another user's process, which a signal still finds.
        None => rustix::process::Pid::from_raw(pid as i32)
            .is_none_or(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::PERM)),
    }
}

pub(super) fn remove_abandoned(api: &Api) {
    let filters = HashMap::from([("label".to_owned(), vec![OWNER.to_owned()])]);
    let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
    let listed = api.wait(CALL_PATIENCE, api.client.list_containers(Some(options))).unwrap_or_default();
    for id in listed
        .iter()
        .filter(|container| is_abandoned(container))
        .filter_map(|container| container.id.as_ref())
    {
        containers::remove(api, id);
    }
}

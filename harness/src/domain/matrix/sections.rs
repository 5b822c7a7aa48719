//! `[install]` and `[container]`, and the units that they use.

use super::node::{Node, Parsed};
use super::settings::{ROCM_SETUP, rocm_setup};
use super::{Settings, packages};
use crate::domain::knowledge::indexes::Indexes;
use crate::domain::requirement::is_requirement;
use crate::domain::spec::{Container, Install, is_apt_package};
use crate::domain::template::{OF_CELL, OF_ENVIRONMENT};

pub const INSTALL_KEYS: [&str; 10] = [
    "requirements",
    "apt",
    "setup",
    ROCM_SETUP,
    "index",
    "extra-index",
    "find-links",
    "no-index",
    "pre",
    "timeout",
];
pub const CONTAINER_KEYS: [&str; 8] =
    ["network", "gpus", "shm-size", "ipc", "cap-add", "seccomp", "memory", "pids"];

const MAX_SECONDS: f64 = 7.0 * 24.0 * 3600.0;

/// The section, and what of it a value can add to or replace.
pub fn install(node: Node, indexes: &Indexes) -> Parsed<(Install, Settings)> {
    let table = node.table("[install]", &[&INSTALL_KEYS])?;
    let named = |node| Ok(packages::index(node, indexes, "")?.index);
    let mut extra_indexes = table.each("extra-index", named)?;
    extra_indexes.extend(table.each("find-links", packages::flat_index)?);
    let install = Install {
        requirements: table.each("requirements", requirement)?,
        apt: table.each("apt", apt_package)?,
        index: table.read("index", named)?.map(|index| index.url),
        extra_indexes,
        no_index: table.flag("no-index")?,
        pre: table.flag("pre")?,
        timeout_seconds: table.read("timeout", duration)?.unwrap_or(Install::default().timeout_seconds),
    };
    let (setup, rocm_setup) = (table.each("setup", setup_step)?, rocm_setup(&table)?);
    Ok((install, Settings { setup, rocm_setup, ..Default::default() }))
}

pub fn setup_step(node: Node) -> Parsed<String> {
    node.template("a set-up step", &[&OF_CELL, &OF_ENVIRONMENT[..2]])
}

pub fn requirement(node: Node) -> Parsed<String> {
    let text = node.template("a requirement", &[&OF_CELL])?.trim().to_owned();
    let valid = is_requirement(&text);
    let hint = "write one package as pip takes it, such as \"numpy<2.5\"; options have keys of their own";
    if valid { Ok(text) } else { Err(node.error("this is not a requirement").hint(hint)) }
}

pub fn apt_package(node: Node) -> Parsed<String> {
    let text = node.text("an apt package")?;
    let valid = is_apt_package(&text);
    let hint = "write one package in each string, such as [\"libgl1\", \"libx11-6\"]";
    if valid { Ok(text) } else { Err(node.error("this is not the name of an apt package").hint(hint)) }
}

pub fn container(node: Node, base: &Container) -> Parsed<Container> {
    let table = node.table("[container]", &[&CONTAINER_KEYS])?;
    let is = |key: &str, on: &str, off: &str, default: bool| -> Parsed<bool> {
        let word = table.read(key, |node| node.choice(&format!("a value of `{key}`"), &[on, off]))?;
        Ok(word.map_or(default, |word| word == on))
    };
    let mut capabilities = base.capabilities.clone();
    capabilities.extend(table.each("cap-add", capability)?);
    Ok(Container {
        network: if table.get("network").is_some() { table.flag("network")? } else { base.network },
        all_gpus: is("gpus", "all", "one", base.all_gpus)?,
        host_ipc: is("ipc", "host", "private", base.host_ipc)?,
        unconfined: is("seccomp", "unconfined", "default", base.unconfined)?,
        shm_bytes: table.read("shm-size", size)?.or(base.shm_bytes),
        memory_bytes: table.read("memory", size)?.or(base.memory_bytes),
        pids: table.read("pids", count)?.or(base.pids),
        capabilities,
        mounts: Vec::new(),
    })
}

fn capability(node: Node) -> Parsed<String> {
    let name = node.text("a capability")?.to_ascii_uppercase();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_uppercase() || c == '_') {
        return Err(node.error("this is not a Linux capability").hint("write one such as \"SYS_PTRACE\""));
    }
    Ok(name)
}

fn count(node: Node) -> Parsed<u64> {
    let number = node.text_or_integer("a count")?.parse::<u32>().ok().filter(|number| *number >= 16);
    number
        .map(u64::from)
        .ok_or_else(|| node.error("this is not a count of 16 or more").hint("write one such as 4096"))
}

fn size(node: Node) -> Parsed<u64> {
    crate::util::units::bytes(&node.text_or_integer("a size")?).map_err(|error| node.locate(error))
}

/// In seconds.
pub fn duration(node: Node) -> Parsed<f64> {
    let text = node.text_or_integer("a time limit")?.to_ascii_lowercase();
    let seconds = humantime::parse_duration(text.trim()).map(|duration| duration.as_secs_f64());
    seconds.ok().filter(|seconds| *seconds > 0.0 && *seconds <= MAX_SECONDS).ok_or_else(|| {
        node.error("this is not a time limit of up to 7 days")
            .hint("give a unit, as in \"90s\", \"5m\" or \"1h 30m\"")
    })
}

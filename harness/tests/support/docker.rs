//! The real engine. Where there is none, these fail the test.

use std::process::Command;
use std::sync::OnceLock;

use super::{Ran, repository};

pub const BASE_IMAGE: &str = "gfxmatrix-base:bookworm";

pub fn ensure_base_image() {
    static MADE: OnceLock<()> = OnceLock::new();
    MADE.get_or_init(|| _ = Ran::of(&mut Command::new(repository().join("scripts/base-image"))).exits(0));
}

/// The `docker` command with `arguments`, split as a shell would.
pub fn docker(arguments: &str) -> Ran {
    Ran::of(Command::new("docker").args(shlex::split(arguments).unwrap()))
}

/// The containers, running or not, that the harness with this pid has left.
pub fn containers_of(pid: u32) -> Vec<String> {
    let listed = docker(r#"ps --all --format '{{.Label "gfxmatrix.owner"}} {{.ID}}'"#).exits(0).stdout;
    listed.lines().filter(|line| line.starts_with(&format!("{pid}-"))).map(String::from).collect()
}

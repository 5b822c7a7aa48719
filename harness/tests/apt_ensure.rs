//! The script with which tests, several at once, install what they need.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Project, Ran, repository};

#[test]
fn two_installs_take_turns() {
    let project = Project::new();
    let apt_get = "mkdir busy && sleep 0.3 && rmdir busy && echo ran >>calls";
    for (name, body) in [("bin/apt-get", apt_get), ("bin/sudo", "exec \"$@\"")] {
        project.write(name, format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(project.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap());
    let install = || {
        let mut command = project.program(repository().join("scripts/apt-ensure"));
        Ran::of(command.arg("gfxmatrix-absent").env("PATH", &path)).exits(0)
    };
    std::thread::scope(|scope| {
        scope.spawn(install);
        install();
    });
    assert_eq!(project.read("calls"), "ran\n".repeat(4));
}

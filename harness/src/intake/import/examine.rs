//! `rocm examine --json`, of AMD's rocm-cli.

use serde_json::Value;

use super::allowlist;
use super::claims::{Claims, Subject, Trust};
use super::paste::Line;

pub const KEY: &str = "os_family";
pub const LABEL: &str = "(rocm examine)";

pub fn read(examined: &Value, line: &Line, claims: &mut Claims) {
    let text = |key: &str| examined[key].as_str().unwrap_or_default();
    for gpu in examined["gpus"].as_array().into_iter().flatten().filter(|gpu| gpu["is_amd"] != false) {
        for name in ["gfx_target", "name"].iter().filter_map(|key| gpu[key].as_str()) {
            claims.gpus(name, Trust::Printed, line);
        }
    }
    if let Some(version) = regex!(r"^\d+\.\d+(?:\.\d+)?").find(text("rocm_version")) {
        claims.add(Subject::Rocm, version.as_str(), Trust::Printed, line);
    }
    if text("framework") == "pytorch" {
        claims.package("torch", text("framework_version"), Trust::Printed, line);
    }
    let distribution = format!("{} {}", text("distro_id"), text("distro_version"));
    let os = match text(KEY) {
        "windows" => "Windows".to_owned(),
        _ if examined["is_wsl"] == true => "WSL".to_owned(),
        _ => crate::util::text::capitalised(distribution.trim()),
    };
    for (name, value) in [("os", os.as_str()), ("kernel", text("kernel_release"))] {
        if !value.is_empty() {
            claims.add(Subject::Context(name), value, Trust::Printed, line);
        }
    }
    for (name, value) in examined["env"].as_object().into_iter().flatten() {
        if let Some(value) = value.as_str().filter(|_| allowlist::is_relevant_variable(name)) {
            claims.add(Subject::Variable(name.clone()), value, Trust::Printed, line);
        }
    }
}

pub fn kernel_log(examined: &Value) -> impl Iterator<Item = &str> {
    examined["dmesg_amdgpu_tail"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

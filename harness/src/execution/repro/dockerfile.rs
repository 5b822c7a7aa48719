//! The Dockerfile. It uses nothing that the classic builder lacks.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{CERTIFICATES, Repro};

pub fn text(repro: &Repro) -> Result<String> {
    let base = repro.base_image();
    let user = repro.environment.image.as_ref().and_then(|image| image.user.as_deref());
    for word in std::iter::once(base.as_str()).chain(user) {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-./:@_".contains(c);
        ensure!(word.chars().all(is_plain), "{word:?} cannot be written in a Dockerfile");
    }
    let mut lines = vec![
        "# One cell of a gfxmatrix run. README.md has the commands.".to_owned(),
        format!("ARG BASE={base}"),
        "FROM ${BASE}".to_owned(),
    ];
    lines.extend(user.map(|_| "USER 0:0".to_owned()));
    lines.push(format!("COPY {CERTIFICATES} /repro/"));
    let apt = |guard: &str, packages: &[String]| {
        let script = format!(
            r#"{guard}(echo; cat /repro/{CERTIFICATES}; echo; echo END) | sh /repro/apt-install.sh "$@""#
        );
        format!("RUN {}", json!([&["sh", "-c", &script, "apt"].map(String::from), packages].concat()))
    };
    let packages = &repro.environment.apt;
    if !packages.is_empty() || repro.needs_git() {
        lines.push("COPY apt-install.sh /repro/".to_owned());
        lines.extend((!packages.is_empty()).then(|| apt("", packages)));
        lines.extend(repro.needs_git().then(|| apt("command -v git || ", &["git".to_owned()])));
    }
    lines.push("COPY install.py install.json requirements.txt /repro/".to_owned());
    lines.push("COPY wheels /repro/wheels".to_owned());
    lines.extend(repro.environment.steps().next().map(|_| "COPY setup /repro/setup".to_owned()));
    lines.push("ARG INDEX_URL".to_owned());
    lines.push(r#"RUN ["python3", "-I", "-u", "/repro/install.py"]"#.to_owned());
    lines.push("COPY probe /repro/probe".to_owned());
    lines.push("COPY probe.sh /repro/".to_owned());
    if let Some(user) = user {
        lines.push(r#"RUN ["chmod", "-R", "a+rX", "/repro/probe", "/repro/probe.sh"]"#.to_owned());
        lines.push(format!("USER {user}"));
    }
    lines.push(r#"ENTRYPOINT ["sh", "/repro/probe.sh"]"#.to_owned());
    Ok(lines.join("\n") + "\n")
}

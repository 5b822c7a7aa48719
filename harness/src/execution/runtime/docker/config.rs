//! The `docker` command's own configuration: the current context and registry logins.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bollard::auth::DockerCredentials;
use serde::Deserialize;

/// The name under which `docker login` files Docker Hub.
const HUB: &str = "https://index.docker.io/v1/";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub current_context: String,
    auths: BTreeMap<String, Auth>,
    creds_store: Option<String>,
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Auth {
    auth: String,
    identitytoken: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

pub fn dir() -> PathBuf {
    let named = std::env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    named.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".docker"))
}

/// As for the `docker` command, an unreadable file is no configuration.
pub fn read() -> Config {
    let text = crate::util::input::read_text(&dir().join("config.json"), 16 << 20).unwrap_or_default();
    serde_json::from_str(&text).unwrap_or_default()
}

pub fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => HUB,
        Some((first, _)) if first.contains(['.', ':']) || first == "localhost" => first,
        _ => HUB,
    }
}

fn host_of(registry: &str) -> &str {
    registry.rsplit("://").next().unwrap_or_default().split('/').next().unwrap_or_default()
}

impl Config {
    pub fn login(&self, registry: &str) -> Option<DockerCredentials> {
        let helper = self.cred_helpers.get(host_of(registry)).or(self.creds_store.as_ref());
        let login =
            helper.and_then(|helper| ask_helper(helper, registry)).or_else(|| self.saved_login(registry))?;
        Some(DockerCredentials { serveraddress: Some(registry.to_owned()), ..login })
    }

    /// For a build, whose Dockerfile may name any registry.
    pub fn all_logins(&self) -> HashMap<String, DockerCredentials> {
        let registries = self.auths.keys().chain(self.cred_helpers.keys());
        registries.filter_map(|registry| Some((registry.clone(), self.login(registry)?))).collect()
    }

    fn saved_login(&self, registry: &str) -> Option<DockerCredentials> {
        let (_, saved) = self.auths.iter().find(|(name, _)| host_of(name) == host_of(registry))?;
        let pair = String::from_utf8(BASE64_STANDARD.decode(&saved.auth).ok()?).ok()?;
        let (username, password) = pair.split_once(':')?;
        Some(DockerCredentials {
            username: Some(username.to_owned()),
            password: Some(password.to_owned()),
            identitytoken: saved.identitytoken.clone(),
            ..Default::default()
        })
    }
}

fn ask_helper(helper: &str, registry: &str) -> Option<DockerCredentials> {
    let answer =
        duct::cmd!(format!("docker-credential-{helper}"), "get").stdin_bytes(registry).stderr_null().read();
    let HelperAnswer { username, secret } = serde_json::from_str(&answer.ok()?).ok()?;
    Some(match username.as_str() {
        "<token>" => DockerCredentials { identitytoken: Some(secret), ..Default::default() },
        _ => DockerCredentials { username: Some(username), password: Some(secret), ..Default::default() },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let json = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "aHViOmE6Yg=="}, "r.example:5000": {"auth": "bWU6cHc="}}}"#;
        let config: Config = serde_json::from_str(json).unwrap();
        let password = |image| config.login(registry_of(image)).and_then(|login| login.password);
        assert_eq!(password("rocm/pytorch:latest").unwrap(), "a:b");
        assert_eq!(password("r.example:5000/team/image").unwrap(), "pw");
        assert_eq!(password("r.example/team/image"), None);
    }
}

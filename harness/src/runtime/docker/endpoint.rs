//! Where the engine is, chosen as the `docker` command chooses it.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bollard::API_DEFAULT_VERSION;
use serde_json::Value;

use super::config;
use crate::model::sha256_hex;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
/// A commit or an upload answers only when it is done; each call has a limit of its own.
const HEADER_TIMEOUT_SECONDS: u64 = 3600;

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub host: String,
    /// The folder of `ca.pem`, `cert.pem` and `key.pem`.
    pub certificates: Option<PathBuf>,
}

impl Endpoint {
    /// `DOCKER_HOST`, else `DOCKER_CONTEXT`, else the current context.
    pub fn from_environment() -> Result<Endpoint> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        if let Some(host) = variable("DOCKER_HOST") {
            let folder = || variable("DOCKER_CERT_PATH").map_or_else(config::dir, PathBuf::from);
            let secured = variable("DOCKER_TLS_VERIFY").is_some() || host.starts_with("https://");
            return Ok(Endpoint { host, certificates: secured.then(folder) });
        }
        Endpoint::of_context(&variable("DOCKER_CONTEXT").unwrap_or_else(|| config::read().current_context))
    }

    pub fn of_context(name: &str) -> Result<Endpoint> {
        if ["", "default"].contains(&name) {
            return Ok(Endpoint { host: DEFAULT_HOST.to_owned(), certificates: None });
        }
        let (contexts, id) = (config::dir().join("contexts"), sha256_hex(name.as_bytes()));
        let meta = std::fs::read(contexts.join("meta").join(&id).join("meta.json")).ok();
        let meta: Option<Value> = meta.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let host = meta.as_ref().and_then(|meta| meta["Endpoints"]["docker"]["Host"].as_str());
        let host = host
            .with_context(|| format!("there is no Docker context `{name}`\nhint: see `docker context ls`"))?;
        let certificates =
            Some(contexts.join("tls").join(id).join("docker")).filter(|folder| folder.is_dir());
        Ok(Endpoint { host: host.to_owned(), certificates })
    }

    /// Whether the engine shares this machine's devices.
    pub fn is_local(&self) -> bool {
        self.host.starts_with("unix://")
    }

    pub(super) fn client(&self) -> Result<bollard::Docker> {
        let (host, timeout) = (self.host.as_str(), HEADER_TIMEOUT_SECONDS);
        Ok(match (host.split_once("://").map(|(scheme, _)| scheme), &self.certificates) {
            (Some("unix"), _) => bollard::Docker::connect_with_unix(host, timeout, API_DEFAULT_VERSION)?,
            (Some("tcp" | "https"), Some(folder)) => {
                let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                bollard::Docker::connect_with_ssl(host, &key, &cert, &ca, timeout, API_DEFAULT_VERSION)?
            }
            (Some("tcp" | "http"), _) => {
                bollard::Docker::connect_with_http(host, timeout, API_DEFAULT_VERSION)?
            }
            _ => bail!("its address must start with unix:// or tcp://"),
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::secrets::redact(&self.host))
    }
}

//! Fetches from indexes on the host, with its proxy, certificates and logins.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pep440_rs::Version;
use reqwest::blocking::Client as Agent;
use reqwest::{Certificate, NoProxy, Proxy};
use url::Url;

use super::HostSettings;
use super::listing::{self, ListedFile};
use crate::memo::Memo;
use crate::secrets::without_login;
use crate::spec::Index;

const MAX_BODY_BYTES: u64 = 256 << 20;
const TRIES: u32 = 3;
const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.5, */*;q=0.1";

pub struct Client {
    pub settings: HostSettings,
    /// By whether they check certificates.
    agents: Memo<Agent>,
}

enum Answer {
    Body(Url, Vec<u8>),
    Status(u16),
}

impl Client {
    pub fn new(settings: HostSettings) -> Client {
        Client { settings, agents: Default::default() }
    }

    /// The releases of a package on an index, less the yanked ones.
    pub fn releases(&self, package: &str, index: &Index) -> Result<Vec<Version>> {
        let files = self.files(package, index)?;
        let version =
            |file: &ListedFile| listing::file_version(package, &listing::file_name(file.url.as_str()));
        Ok(files.iter().filter(|file| !file.yanked).filter_map(version).collect())
    }

    /// One file of a package by name, if the index has it.
    pub fn download(&self, package: &str, file_name: &str, index: &Index) -> Result<Option<Vec<u8>>> {
        let files = self.files(package, index)?;
        let Some(file) = files.iter().find(|file| listing::file_name(file.url.as_str()) == file_name) else {
            return Ok(None);
        };
        if let Ok(path) = file.url.to_file_path() {
            return Ok(Some(std::fs::read(path)?));
        }
        match self.get(&file.url, &Url::parse(&index.url)?)? {
            Answer::Body(_, body) => Ok(Some(body)),
            Answer::Status(status) => bail!("{} answered {status}", without_login(file.url.as_str())),
        }
    }

    fn files(&self, package: &str, index: &Index) -> Result<Vec<ListedFile>> {
        let page = if index.flat {
            index.url.clone()
        } else {
            format!("{}/{package}/", index.url.trim_end_matches('/'))
        };
        let shown = without_login(&page);
        let page = Url::parse(&page).with_context(|| format!("{shown} is not a URL"))?;
        if page.scheme() == "file" {
            return local_files(&page).with_context(|| format!("cannot read {shown}"));
        }
        match self.get(&page, &page)? {
            Answer::Body(base, body) => Ok(listing::files(&String::from_utf8_lossy(&body), &base)),
            Answer::Status(404) if !index.flat => Ok(Vec::new()),
            // PyTorch's index is a bucket, which answers 403 for a package that it lacks.
            Answer::Status(403) if !index.flat && page.host_str() == Some("download.pytorch.org") => {
                Ok(Vec::new())
            }
            Answer::Status(status @ (401 | 403)) => {
                bail!("the index {shown} answered {status}\nhint: give it a login, in its URL or in ~/.netrc")
            }
            Answer::Status(status) => bail!("the index {shown} answered {status}"),
        }
    }

    /// The login of `index` goes only to its own server.
    fn get(&self, url: &Url, index: &Url) -> Result<Answer> {
        let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = (url.origin() == index.origin() && !index.username().is_empty())
            .then(|| (decode(index.username()), decode(index.password().unwrap_or_default())));
        let login = in_url.or_else(|| self.settings.login(url.host_str()?));
        let plain = url.as_str().split('#').next().unwrap_or_default();
        let plain =
            plain.replacen(url.authority(), url.authority().rsplit('@').next().unwrap_or_default(), 1);
        let mut tries = 0;
        loop {
            tries += 1;
            let answer = self.get_once(url, &plain, login.as_ref());
            let passing = matches!(answer, Err(_) | Ok(Answer::Status(429 | 500..)));
            if !passing || tries == TRIES || crate::interrupt::stopping() {
                let hint = "check the network, and the proxy, certificate and index settings";
                return answer.map_err(|error| {
                    anyhow!("cannot reach {}: {error:#}\nhint: {hint}", without_login(&plain))
                });
            }
            std::thread::sleep(Duration::from_millis(250 << tries));
        }
    }

    fn get_once(&self, url: &Url, plain: &str, login: Option<&(String, String)>) -> Result<Answer> {
        let host = url.host_str().unwrap_or_default();
        let with_port = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        let insecure =
            self.settings.insecure_hosts.iter().any(|trusted| *trusted == host || *trusted == with_port);
        let mut request =
            self.agents.get(&insecure, || self.agent(insecure))?.get(plain).header("Accept", ACCEPT);
        if let Some((user, password)) = login {
            request = request.basic_auth(user, Some(password));
        }
        let response = request.send().map_err(reqwest::Error::without_url)?;
        if !response.status().is_success() {
            return Ok(Answer::Status(response.status().as_u16()));
        }
        let (base, mut body) = (response.url().clone(), Vec::new());
        response.take(MAX_BODY_BYTES + 1).read_to_end(&mut body)?;
        ensure!(body.len() as u64 <= MAX_BODY_BYTES, "its answer is over {} MiB", MAX_BODY_BYTES >> 20);
        Ok(Answer::Body(base, body))
    }

    fn agent(&self, insecure: bool) -> Result<Agent> {
        // bollard brings ring, so it serves here too. This fails only if it is installed already.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let HostSettings { certificates, proxies, uv, .. } = &self.settings;
        let seconds = uv.get("UV_HTTP_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        let patience = Duration::from_secs(seconds.unwrap_or(30).min(3600));
        let mut builder = Agent::builder()
            .user_agent(concat!("gfxmatrix/", env!("CARGO_PKG_VERSION")))
            .tls_certs_only(Certificate::from_pem_bundle(certificates.as_bytes())?)
            .tls_danger_accept_invalid_certs(insecure)
            .connect_timeout(patience.min(Duration::from_secs(15)))
            .timeout(patience)
            .no_proxy();
        let exempt = proxies.get("no_proxy").and_then(|hosts| NoProxy::from_string(hosts));
        let named = |name: &str| proxies.get(name);
        let schemes = [
            named("http_proxy").map(Proxy::http),
            named("https_proxy").map(Proxy::https),
            named("all_proxy").map(Proxy::all),
        ];
        for proxy in schemes.into_iter().flatten() {
            let proxy = proxy.map_err(|_| anyhow!("the proxy's address is not a URL"))?;
            builder = builder.proxy(proxy.no_proxy(exempt.clone()));
        }
        Ok(builder.build()?)
    }
}

fn local_files(page: &Url) -> std::io::Result<Vec<ListedFile>> {
    let path = page.to_file_path().map_err(|()| std::io::ErrorKind::InvalidInput)?;
    if let Some(file) = [path.clone(), path.join("index.html")].into_iter().find(|file| file.is_file()) {
        let base = Url::from_file_path(&file).map_err(|()| std::io::ErrorKind::InvalidInput)?;
        return Ok(listing::files(&String::from_utf8_lossy(&std::fs::read(file)?), &base));
    }
    if !path.exists() {
        return Ok(Vec::new());
    }
    let urls = std::fs::read_dir(path)?.filter_map(|entry| Url::from_file_path(entry.ok()?.path()).ok());
    Ok(urls.map(|url| ListedFile { url, yanked: false }).collect())
}

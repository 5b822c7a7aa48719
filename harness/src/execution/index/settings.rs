//! The host's proxy, certificate and index settings, found where pip and uv look for them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::domain::spec::{Index, Install};
use crate::util::secrets::Secrets;

pub const PYPI: &str = "https://pypi.org/simple/";
const MAX_FILE_BYTES: u64 = 16 << 20;
const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];
const UV_VARIABLES: [&str; 5] = [
    "UV_HTTP_TIMEOUT",
    "UV_HTTP_RETRIES",
    "UV_CONCURRENT_DOWNLOADS",
    "UV_PYTHON_INSTALL_MIRROR",
    "UV_OFFLINE",
];
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[derive(Clone, Debug, Default)]
pub struct HostSettings {
    /// In both letter cases, since apt reads one and other tools the other.
    pub proxies: BTreeMap<String, String>,
    /// Variables that tune uv's downloads.
    pub uv: BTreeMap<String, String>,
    /// Every certificate authority that the host trusts, as PEM.
    pub certificates: String,
    netrc: Option<String>,
    index: Option<String>,
    extra_indexes: Vec<Index>,
    no_index: bool,
    pub insecure_hosts: Vec<String>,
}

impl HostSettings {
    pub fn read() -> HostSettings {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok().filter(|value| !value.is_empty())?))
        };
        let read = |path: &Path| crate::util::input::read_text(path, MAX_FILE_BYTES).ok();
        HostSettings::from(&std::env::vars_os().filter_map(text).collect(), &read)
    }

    fn from(variables: &BTreeMap<String, String>, read: &dyn Fn(&Path) -> Option<String>) -> HostSettings {
        let variable = |name: &str| variables.get(name).cloned();
        let home = PathBuf::from(variable("HOME").unwrap_or_default());
        let config = variable("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);

        // Later sources win: pip's files, uv's files, pip's variables, uv's variables.
        let mut options = BTreeMap::new();
        let mut pip_files = vec!["/etc/xdg/pip/pip.conf".into(), "/etc/pip.conf".into()];
        pip_files.extend([home.join(".pip/pip.conf"), config.join("pip/pip.conf")]);
        match variable("PIP_CONFIG_FILE") {
            Some(path) if path == "/dev/null" => pip_files.clear(),
            path => pip_files.extend(path.map(PathBuf::from)),
        }
        pip_files.iter().filter_map(|path| read(path)).for_each(|text| options.extend(pip_options(&text)));
        let uv_files = ["/etc/uv/uv.toml".into(), config.join("uv/uv.toml")];
        let uv_files = variable("UV_CONFIG_FILE").map_or(uv_files.to_vec(), |path| vec![path.into()]);
        uv_files.iter().filter_map(|path| read(path)).for_each(|text| options.extend(uv_options(&text)));
        for (name, value) in variables {
            if let Some(option) = name.strip_prefix("PIP_") {
                options.insert(option.to_ascii_lowercase().replace('_', "-"), value.clone());
            }
        }
        for (name, option) in [
            ("UV_INDEX_URL", "index-url"),
            ("UV_DEFAULT_INDEX", "index-url"),
            ("UV_EXTRA_INDEX_URL", "extra-index-url"),
            ("UV_INDEX", "extra-index-url"),
            ("UV_INSECURE_HOST", "trusted-host"),
        ] {
            options.extend(variable(name).map(|value| (option.to_owned(), value)));
        }
        options.extend(
            variable("UV_FIND_LINKS").map(|value| ("find-links".to_owned(), value.replace(',', " "))),
        );

        let words = |option: &str| options.get(option).map_or("", String::as_str).split_whitespace();
        let indexes = |option, flat| words(option).filter_map(index_url).map(move |url| Index { url, flat });
        let mut proxies = BTreeMap::new();
        for name in PROXY_VARIABLES {
            let from_pip = options.get("proxy").filter(|_| name.starts_with("http")).cloned();
            if let Some(value) = variable(name).or_else(|| variable(&name.to_ascii_uppercase())).or(from_pip)
            {
                proxies.extend([(name.to_owned(), value.clone()), (name.to_ascii_uppercase(), value)]);
            }
        }
        let named_bundles =
            ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].into_iter().filter_map(variable);
        let bundles: BTreeSet<String> = named_bundles
            .chain(options.get("cert").cloned())
            .chain(SYSTEM_BUNDLES.map(String::from))
            .collect();
        let bundles: BTreeSet<String> = bundles.iter().filter_map(|path| read(Path::new(path))).collect();
        let mut uv: BTreeMap<_, _> =
            UV_VARIABLES.into_iter().filter_map(|name| Some((name.to_owned(), variable(name)?))).collect();
        let timeout =
            words("timeout").chain(words("default-timeout")).find_map(|word| word.parse::<f64>().ok());
        if let Some(seconds) = timeout {
            uv.entry("UV_HTTP_TIMEOUT".to_owned()).or_insert(seconds.ceil().to_string());
        }
        HostSettings {
            proxies,
            uv,
            certificates: bundles.iter().flat_map(|bundle| certificates_in(bundle)).collect(),
            netrc: read(&variable("NETRC").map_or(home.join(".netrc"), PathBuf::from)),
            index: words("index-url").find_map(index_url),
            extra_indexes: indexes("extra-index-url", false).chain(indexes("find-links", true)).collect(),
            no_index: words("no-index").any(is_yes),
            insecure_hosts: words("trusted-host").map(str::to_owned).collect(),
        }
    }

    /// Whether only what is cached may be used.
    pub fn is_offline(&self) -> bool {
        self.uv.get("UV_OFFLINE").is_some_and(|value| is_yes(value))
    }

    /// The index of last resort for a matrix, unless it or the host allows none.
    pub fn default_index(&self, install: &Install) -> Option<String> {
        let of_host = (!self.no_index).then(|| self.index.as_deref().unwrap_or(PYPI).to_owned());
        install.index.clone().or(of_host).filter(|_| !install.no_index)
    }

    /// The indexes that are searched beside the default one.
    pub fn extra_indexes(&self, install: &Install) -> Vec<Index> {
        let of_matrix = install.extra_indexes.iter().filter(|index| index.flat || !install.no_index);
        let of_host =
            self.extra_indexes.iter().filter(|index| index.flat || !(install.no_index || self.no_index));
        of_matrix.chain(of_host).cloned().collect()
    }

    pub fn all_indexes(&self, install: &Install) -> Vec<Index> {
        let default = self.default_index(install).map(|url| Index { url, flat: false });
        self.extra_indexes(install).into_iter().chain(default).collect()
    }

    /// The login that `.netrc` holds for a host.
    pub fn login(&self, host: &str) -> Option<(String, String)> {
        let entry = self.parsed_netrc()?.hosts.remove(host)?;
        Some((entry.login, entry.password))
            .filter(|(login, password)| !login.is_empty() && !password.is_empty())
    }

    pub fn netrc(&self) -> Option<String> {
        self.netrc.as_deref().map(super::netrc_file::parsable)
    }

    /// uv downloads with the same parser, so the two agree on each login.
    fn parsed_netrc(&self) -> Option<netrc::Netrc> {
        self.netrc()?.parse().ok()
    }

    pub fn add_secrets(&self, secrets: &mut Secrets) {
        let urls = self.extra_indexes.iter().map(|index| &index.url).chain(&self.index);
        urls.chain(self.proxies.values()).chain(self.uv.values()).for_each(|url| secrets.add_from_urls(url));
        self.parsed_netrc()
            .iter()
            .flat_map(|netrc| netrc.hosts.values())
            .for_each(|entry| secrets.add(&entry.password));
        // Also those that give no login, such as one in a comment.
        let words: Vec<&str> = self.netrc.iter().flat_map(|netrc| netrc.split_whitespace()).collect();
        words.windows(2).filter(|pair| pair[0] == "password").for_each(|pair| secrets.add(pair[1]));
    }
}

fn is_yes(word: &str) -> bool {
    ["1", "true", "t", "yes", "y", "on"].contains(&&*word.to_ascii_lowercase())
}

/// A URL, perhaps as uv's `name=URL`, or a path. Like pip, this passes over a missing folder.
fn index_url(word: &str) -> Option<String> {
    let word =
        word.split_once('=').filter(|(name, _)| !name.contains([':', '/'])).map_or(word, |(_, url)| url);
    if word.contains("://") {
        return Some(word.to_owned());
    }
    url::Url::from_file_path(Path::new(word).canonicalize().ok()?).ok().map(String::from)
}

/// A bundle may also hold a private key, which must stay on the host.
fn certificates_in(bundle: &str) -> impl Iterator<Item = String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    bundle.split(BEGIN).skip(1).filter_map(|rest| Some(format!("{BEGIN}{}{END}\n", rest.split_once(END)?.0)))
}

fn pip_options(text: &str) -> BTreeMap<String, String> {
    let mut sections: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    let (mut section, mut key) = (String::new(), String::new());
    for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
        let continues = line.starts_with([' ', '\t']) && !key.is_empty() && !line.contains(" = ");
        if let Some(name) = line.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            (section, key) = (name.to_ascii_lowercase(), String::new());
        } else if continues {
            *sections.entry(section.clone()).or_default().entry(key.clone()).or_default() += line;
        } else if let Some((name, value)) = line.split_once(['=', ':']) {
            key = name.trim().to_ascii_lowercase().replace('_', "-");
            sections.entry(section.clone()).or_default().insert(key.clone(), value.trim().to_owned());
        }
    }
    ["global", "install"].iter().filter_map(|name| sections.remove(*name)).flatten().collect()
}

fn uv_options(text: &str) -> BTreeMap<String, String> {
    let mut options: BTreeMap<String, String> = BTreeMap::new();
    let Ok(top) = text.parse::<toml::Table>() else { return options };
    for table in [Some(&top), top.get("pip").and_then(toml::Value::as_table)].into_iter().flatten() {
        for key in ["index-url", "extra-index-url", "find-links", "no-index"] {
            let words = match table.get(key) {
                Some(toml::Value::Array(items)) => {
                    items.iter().filter_map(toml::Value::as_str).collect::<Vec<_>>().join(" ")
                }
                Some(toml::Value::String(word)) => word.clone(),
                Some(toml::Value::Boolean(flag)) => flag.to_string(),
                _ => continue,
            };
            options.insert(key.to_owned(), words);
        }
    }
    for index in top.get("index").and_then(toml::Value::as_array).into_iter().flatten() {
        let is = |key| index.get(key).and_then(toml::Value::as_bool) == Some(true);
        let Some(url) = index.get("url").and_then(toml::Value::as_str).filter(|_| !is("explicit")) else {
            continue;
        };
        if is("default") {
            options.insert("index-url".to_owned(), url.to_owned());
        } else {
            let flat = index.get("format").and_then(toml::Value::as_str) == Some("flat");
            *options.entry(if flat { "find-links" } else { "extra-index-url" }.to_owned()).or_default() +=
                &format!(" {url}");
        }
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(variables: &[(&str, &str)], files: &[(&str, &str)]) -> HostSettings {
        let variables =
            variables.iter().chain(&[("HOME", "/h")]).map(|(k, v)| (k.to_string(), v.to_string()));
        let read = |path: &Path| {
            files.iter().find(|(name, _)| Path::new(name) == path).map(|(_, text)| text.to_string())
        };
        HostSettings::from(&variables.collect(), &read)
    }

    fn urls(settings: &HostSettings, install: &Install) -> Vec<String> {
        settings.all_indexes(install).into_iter().map(|index| index.url).collect()
    }

    #[test]
    fn variables_win_over_files_and_the_matrix_over_both() {
        let pip = "[global]\nindex-url = https://file/\nextra_index_url =\n  https://a/\n  https://b/\n[list]\nindex-url=https://no/";
        let files = [("/h/.config/pip/pip.conf", pip)];
        let none = Install::default();
        assert_eq!(urls(&settings(&[], &[]), &none), [PYPI]);
        assert_eq!(urls(&settings(&[], &files), &none), ["https://a/", "https://b/", "https://file/"]);
        let host = settings(&[("PIP_INDEX_URL", "https://variable/")], &files);
        assert_eq!(host.default_index(&none).unwrap(), "https://variable/");
        let own = Install { index: Some("https://matrix/".into()), ..Default::default() };
        assert_eq!(host.default_index(&own).unwrap(), "https://matrix/");
        assert!(urls(&host, &Install { no_index: true, ..own }).is_empty());
    }

    #[test]
    fn uvs_own_file_is_followed() {
        let uv = "[[index]]\nurl = 'https://mirror/'\ndefault = true\n[[index]]\nurl = 'https://x/'\nexplicit = true";
        assert_eq!(
            urls(&settings(&[], &[("/h/.config/uv/uv.toml", uv)]), &Install::default()),
            ["https://mirror/"]
        );
    }

    #[test]
    fn a_bundle_gives_up_its_certificates_and_not_its_key() {
        let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        let bundle = format!("-----BEGIN PRIVATE KEY-----\nBBBB\n-----END PRIVATE KEY-----\n{certificate}");
        assert_eq!(settings(&[("PIP_CERT", "/c.pem")], &[("/c.pem", &bundle)]).certificates, certificate);
    }

    #[test]
    fn proxies_and_logins_are_found_and_known_as_secrets() {
        let netrc = "machine a login x password first-one\nmachine b\n login y\n password second-one";
        let host = settings(&[("HTTPS_PROXY", "http://me:third-one@proxy:3128")], &[("/h/.netrc", netrc)]);
        assert_eq!(host.proxies["https_proxy"], "http://me:third-one@proxy:3128");
        assert_eq!(host.login("b").unwrap(), ("y".to_owned(), "second-one".to_owned()));
        let mut secrets = Secrets::default();
        host.add_secrets(&mut secrets);
        assert_eq!(secrets.redact("first-one second-one third-one"), "*** *** ***");
    }

    #[test]
    fn a_netrc_password_may_be_quoted_or_stand_beside_an_unknown_word() {
        for (netrc, password) in [
            ("# machine a login old password gone\nmachine a login x password \"two words\"", "two words"),
            ("machine a login x password first-one port 993", "first-one"),
        ] {
            let (host, mut secrets) = (settings(&[], &[("/h/.netrc", netrc)]), Secrets::default());
            assert_eq!(host.login("a"), Some(("x".to_owned(), password.to_owned())));
            host.add_secrets(&mut secrets);
            assert_eq!(secrets.redact(password), "***");
        }
    }
}

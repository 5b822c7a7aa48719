//! Files whose index gives no hash: each is downloaded once, by uv, and the install finds it unpacked.

use std::io::{Cursor, Write};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use url::Url;

use super::builder::{Builder, QUICK};
use super::resolve::granted;
use super::uv_project::Sources;
use super::{Attempt, EnvironmentJob, Provisioner, uv};
use crate::domain::model::{Origin, Package};
use crate::domain::requirement::requirement_name;
use crate::execution::index::{Download, RemoteFile, with_login_of};
use crate::execution::protocol::builder::{DownloadFile, Downloaded};
use crate::util::digest::digest;
use crate::util::secrets::without_login;

/// The part of an `EnvironmentJob` that downloading needs, which threads can share.
pub struct Downloader<'a> {
    pub provisioner: &'a Provisioner,
    builder: &'a Builder,
    python: &'a str,
    /// For what building from source needs.
    pub sources: &'a Sources,
    seconds: f64,
}

impl Downloader<'_> {
    pub fn download(&self, name: &str, file: &RemoteFile) -> Attempt<Download> {
        self.provisioner.index.downloaded(file, || {
            let (uv, files) = (uv::path(self.provisioner, self.builder)?, self.sources.settings_file());
            let request = DownloadFile {
                uv: &uv,
                python: self.python,
                name,
                url: file.url.as_str(),
                files: &files,
                seconds: self.seconds,
            };
            let patience = Duration::from_secs_f64(self.seconds) * 2 + QUICK;
            let Downloaded { ended, download } = self.builder.call(&request, patience)?;
            granted!(ended.judged("resolve"));
            let download = download.with_context(|| format!("uv gave no hash for {}", file.listed.name))?;
            ensure!(
                file.listed.sha256.as_ref().is_none_or(|listed| *listed == download.sha256),
                "the download of {} does not have the SHA-256 that its link gives",
                without_login(file.url.as_str())
            );
            Ok(Ok(download))
        })
    }

    pub fn metadata(&self, file: &RemoteFile) -> Result<String> {
        let name =
            crate::domain::spec::normalise_package(file.listed.name.split('-').next().unwrap_or_default());
        let of_whole = || Ok(self.download(&name, file)?.ok().and_then(|download| download.metadata));
        self.provisioner.index.metadata(file, of_whole)
    }
}

/// A wheel of nothing but metadata, which stands for one at a URL while uv resolves. Given the URL,
/// uv would download the wheel in each resolve, unless its server sends the right headers.
pub struct Stub {
    name: String,
    real: RemoteFile,
}

impl Stub {
    pub fn restore(&self, packages: &mut [Package]) {
        for package in packages.iter_mut().filter(|package| package.name == self.name) {
            (package.origin, package.url) = (Origin::Url, Some(self.real.plain_url()));
            package.sha256.clone_from(&self.real.listed.sha256);
        }
    }
}

static STUB_FOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[^ \n`(]*/uploads/[0-9a-f]{32}\.stub/").expect("a fixed pattern is valid"));

pub fn is_stub(url: &str) -> bool {
    url.starts_with("file:") && STUB_FOLDER.is_match(url)
}

/// For messages, which must not differ with the place of the cache.
pub fn without_stub_folders(text: &str) -> String {
    STUB_FOLDER.replace_all(text, "").into_owned()
}

/// uv keeps what it downloaded by URL apart from what came from an index.
pub fn origin_in_cache(package: &Package) -> Origin {
    let file = package.url.as_deref().and_then(|url| Url::parse(url).ok()).map(RemoteFile::at);
    match (package.origin, file, &package.sha256) {
        (Origin::Index, Some(file), Some(sha256)) if file.was_downloaded(sha256) => Origin::Url,
        (origin, ..) => origin,
    }
}

impl EnvironmentJob<'_> {
    pub(super) fn downloader<'a>(&'a self, sources: &'a Sources) -> Downloader<'a> {
        let (python, seconds) = (&self.python.executable, self.spec.install.timeout_seconds);
        Downloader { provisioner: self.provisioner, builder: self.builder, python, sources, seconds }
    }

    /// Where a requirement is `name @ URL` of a wheel on a server, points it at a stub.
    pub(super) fn stub_remote_wheel(&self, requirement: &mut String) -> Result<Option<Stub>> {
        let Some((wanted, url)) = requirement.split_once('@') else { return Ok(None) };
        // One with a marker may not apply at all.
        let url = Url::parse(url.trim()).ok().filter(|_| !url.contains(';'));
        let Some(real) = url.filter(|url| url.scheme().starts_with("http")).map(RemoteFile::at) else {
            return Ok(None);
        };
        let file_name = &real.listed.name;
        let parts: Vec<&str> = file_name.split('-').collect();
        let ([package, version, _, ..], true) =
            (&parts[..], file_name.ends_with(".whl") && !file_name.contains('/'))
        else {
            return Ok(None);
        };
        let metadata = self.downloader(&Sources::default()).metadata(&real)?;
        let cache = &self.provisioner.runtime.system().cache;
        let path = format!("{cache}/uploads/{}.stub/{file_name}", digest(&metadata, 32));
        if self.builder.lacks(&path)? {
            let mut wheel = zip::ZipWriter::new(Cursor::new(Vec::new()));
            for (name, text) in [("METADATA", &*metadata), ("WHEEL", "Wheel-Version: 1.0\n"), ("RECORD", "")]
            {
                let options = zip::write::SimpleFileOptions::default();
                wheel.start_file(format!("{package}-{version}.dist-info/{name}"), options)?;
                wheel.write_all(text.as_bytes())?;
            }
            let wheel = wheel.finish()?.into_inner();
            self.builder.put(&path, wheel.len() as u64, &mut &wheel[..])?;
        }
        let Ok(url) = Url::from_file_path(&path) else { bail!("the cache {cache} is not an absolute path") };
        let stub = Stub { name: requirement_name(wanted), real };
        *requirement = format!("{} @ {url}", wanted.trim());
        Ok(Some(stub))
    }

    /// Gives each file on a server its SHA-256, downloading side by side those that are not known.
    pub(super) fn add_hashes(
        &self,
        packages: &mut [Package],
        sources: &Sources,
        stubs: &[Stub],
    ) -> Attempt<()> {
        let downloader = self.downloader(sources);
        let add_hash = |package: &mut Package| -> Attempt<()> {
            let file = match stubs.iter().find(|stub| stub.name == package.name) {
                Some(stub) => stub.real.clone(),
                None => {
                    let url = Url::parse(package.url.as_deref().unwrap_or_default())?;
                    RemoteFile::at(sources.all().fold(url, |url, index| with_login_of(&index.url, url)))
                }
            };
            package.sha256 = Some(granted!(downloader.download(&package.name, &file)).sha256);
            Ok(Ok(()))
        };
        let lacks_hash = |package: &&mut Package| {
            package.sha256.is_none() && matches!(package.origin, Origin::Index | Origin::Url)
        };
        let mut unhashed: Vec<&mut Package> = packages.iter_mut().filter(lacks_hash).collect();
        let added = super::compile::side_by_side(&mut unhashed, |package| add_hash(package));
        added.into_iter().collect::<Result<Vec<_>>>().map(|added| added.into_iter().collect())
    }
}

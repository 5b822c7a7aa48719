//! An index's page for a package: asked for once in a run, and downloaded only if it has changed.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail};
use pep440_rs::Version;
use serde::{Deserialize, Serialize};
use url::Url;

use super::listing::{self, ListedFile};
use super::{Client, Note, RemoteFile, with_login_of};
use crate::domain::spec::Index;
use crate::domain::wheel::file_version;
use crate::util::digest::{digest, sha256_hex};
use crate::util::error::Hinted;
use crate::util::secrets::without_login;

const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.5, */*;q=0.1";
/// These indexes are buckets, which answer 403 for a package that they lack.
pub const BUCKETS: [&str; 2] = ["download.pytorch.org/", ".amd.com/"];

#[derive(Clone)]
pub enum Listing {
    Page(Arc<Page>),
    Absent,
    /// A 401 or 403, as its message. Many servers say that of a package which they lack. So it is an
    /// error only where no other index has what is wanted.
    Denied(Hinted),
}

impl Listing {
    /// Changes whenever the listing does.
    pub fn state(&self) -> &str {
        match self {
            Listing::Page(page) => &page.digest,
            Listing::Absent => "absent",
            Listing::Denied(_) => "denied",
        }
    }
}

pub struct Page {
    digest: String,
    index: String,
    address: Url,
    body: Vec<u8>,
    /// A run that resolves nothing never parses a page.
    parsed: OnceLock<(Vec<ListedFile>, Url)>,
}

impl Page {
    fn parsed(&self) -> &(Vec<ListedFile>, Url) {
        self.parsed.get_or_init(|| listing::files(&self.body, &self.address))
    }

    pub fn files(&self) -> &[ListedFile] {
        &self.parsed().0
    }

    pub fn locate(&self, file: &ListedFile) -> Result<RemoteFile> {
        let url = self.parsed().1.join(&file.link);
        let url = url.with_context(|| format!("the link to {} is not a URL", file.name))?;
        Ok(RemoteFile { url: with_login_of(&self.index, url), listed: file.clone() })
    }
}

/// A server's last answer for a page. The body follows it in the note.
#[derive(Deserialize, Serialize)]
struct Seen {
    status: u16,
    address: String,
    digest: String,
    etag: Option<String>,
    modified: Option<String>,
}

impl Client {
    /// The releases of a package on these indexes, less the yanked ones and those that suit none of
    /// `pythons`, if any is given.
    pub fn releases(&self, package: &str, indexes: &[Index], pythons: &[String]) -> Result<Vec<Version>> {
        let (mut files, mut denial) = (Vec::new(), None);
        for index in indexes {
            match self.listing(package, index)? {
                Listing::Page(page) => files.extend_from_slice(page.files()),
                Listing::Absent => {}
                Listing::Denied(message) => denial = denial.or(Some(message)),
            }
        }
        let version = |file: &ListedFile| file_version(package, &file.name);
        if let Some(message) = denial.filter(|_| !files.iter().any(|file| version(file).is_some())) {
            bail!(message);
        }
        let suits = |file: &ListedFile| pythons.is_empty() || pythons.iter().any(|one| file.may_suit(one));
        Ok(files.iter().filter(|file| !file.yanked && suits(file)).filter_map(version).collect())
    }

    /// One file of a package by name, if the index has it.
    pub fn download(&self, package: &str, file_name: &str, index: &Index) -> Result<Option<Vec<u8>>> {
        let page = match self.listing(package, index)? {
            Listing::Page(page) => page,
            Listing::Absent => return Ok(None),
            Listing::Denied(message) => bail!(message),
        };
        let Some(file) = page.files().iter().find(|file| file.name == file_name) else { return Ok(None) };
        let url = page.locate(file)?.url;
        match url.to_file_path() {
            Ok(path) if url.scheme() == "file" => Ok(Some(std::fs::read(path)?)),
            _ => self.get_whole(&url).map(Some),
        }
    }

    pub fn listing(&self, package: &str, index: &Index) -> Result<Listing> {
        let shown = || without_login(&index.url);
        let mut url = Url::parse(&index.url).with_context(|| format!("{} is not a URL", shown()))?;
        if !index.flat {
            let mut path = url.path_segments_mut().map_err(|()| anyhow!("{} has no path", shown()))?;
            path.pop_if_empty().extend([package, ""]);
        }
        self.listings.get(&(url.as_str(), index.flat), || match url.scheme() {
            "file" => local_listing(&url).with_context(|| format!("cannot read {url}")),
            _ => self.remote_listing(&url, index),
        })
    }

    fn remote_listing(&self, url: &Url, index: &Index) -> Result<Listing> {
        let note = Note::on("page", &url.as_str());
        let (seen, body) = match note.read_with_body() {
            Some(known) if self.settings.is_offline() => known,
            known => self.revalidate(url, &note, known)?,
        };
        let status = reqwest::StatusCode::from_u16(seen.status)?;
        let answered = format!("the index {} answered {status}", without_login(url.as_str()));
        let denied = Hinted::new(&answered).hint("give it a login, in its URL or in ~/.netrc");
        Ok(match seen.status {
            200 => Listing::Page(Arc::new(Page {
                address: Url::parse(&seen.address)?,
                digest: seen.digest,
                index: index.url.clone(),
                body,
                parsed: OnceLock::new(),
            })),
            401 | 403 if index.flat => bail!(denied),
            404 if !index.flat => Listing::Absent,
            403 if BUCKETS.iter().any(|bucket| url.as_str().contains(bucket)) => Listing::Absent,
            401 | 403 => Listing::Denied(denied),
            _ => bail!(answered),
        })
    }

    /// Asks whatever `max-age` the server gave, which is hours on some mirrors.
    fn revalidate(&self, url: &Url, note: &Note, known: Option<(Seen, Vec<u8>)>) -> Result<(Seen, Vec<u8>)> {
        let mut headers = vec![("Accept", ACCEPT), ("Cache-Control", "max-age=0")];
        match known.as_ref().map(|(seen, _)| seen) {
            Some(Seen { status: 200, etag: Some(etag), .. }) => headers.push(("If-None-Match", etag)),
            Some(Seen { status: 200, modified: Some(date), .. }) => headers.push(("If-Modified-Since", date)),
            _ => {}
        }
        let answer = self.get(url, &headers)?;
        if let Some(known) = known.filter(|_| answer.status == 304) {
            return Ok(known);
        }
        let seen = Seen {
            status: answer.status,
            address: answer.url.to_string(),
            digest: digest(&(sha256_hex(&answer.body), answer.url.as_str()), 32),
            etag: answer.header("etag"),
            // A page that changed in this very second can change again under the same date.
            modified: answer
                .header("last-modified")
                .filter(|date| answer.header("date").as_ref() != Some(date)),
        };
        if [200, 401, 403, 404].contains(&seen.status) {
            note.write_with_body(&seen, &answer.body);
        }
        Ok((seen, answer.body))
    }
}

fn local_listing(url: &Url) -> Result<Listing> {
    let path = url.to_file_path().map_err(|()| anyhow!("it is not a path on this machine"))?;
    let parsed = match [path.clone(), path.join("index.html")].into_iter().find(|file| file.is_file()) {
        Some(file) => {
            listing::files(&std::fs::read(&file)?, &Url::from_file_path(&file).unwrap_or(url.clone()))
        }
        None if path.exists() => {
            let urls =
                std::fs::read_dir(path)?.filter_map(|entry| Url::from_file_path(entry.ok()?.path()).ok());
            (urls.map(|file| ListedFile::at(file.as_str())).collect(), url.clone())
        }
        None => return Ok(Listing::Absent),
    };
    let (digest, index, body) = Default::default();
    Ok(Listing::Page(Arc::new(Page { digest, index, body, address: url.clone(), parsed: parsed.into() })))
}

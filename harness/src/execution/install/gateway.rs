//! What uv sees of the remote indexes while it resolves: the pages that the host has fetched.
//!
//! So a resolve downloads no wheel for want of a hash, and what it depended on is known exactly.
//! A path is `/INDEX/PACKAGE/` for a page, then `NUMBER/NAME` for a file of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Mutex;

use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::downloads::Downloader;
use super::uv_project::Sources;
use crate::domain::model::Package;
use crate::domain::spec::{Index, normalise_package};
use crate::execution::index::{ListedFile, Listing, RemoteFile};
use crate::execution::protocol::gateway::{Question, Reply};
use crate::util::digest::digest;
use crate::util::error::{Hinted, catch_panic};
use crate::util::memo::locked;
use crate::util::secrets::without_login;

/// The builder puts its own address in place of this one.
const ALIAS: &str = "http://gateway.invalid";
/// Stands for the package in the path of a flat page.
const ANY_PACKAGE: &str = "all";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// Something that uv read: a page, or with a number the metadata of that file on it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    index: String,
    package: String,
    pub file: Option<usize>,
}

/// What happened in one run of uv.
#[derive(Default)]
pub struct Trace {
    /// Each with its state. A file with a hash is covered by its page.
    pub read: BTreeMap<Source, String>,
    /// By package, why an index would not say whether it has it.
    pub denials: BTreeMap<String, Hinted>,
    pub error: Option<anyhow::Error>,
    /// Files that uv needs whole, to build a package, and would refuse under a false hash.
    pub to_hash: BTreeSet<Source>,
}

pub struct Gateway<'a> {
    downloader: Downloader<'a>,
    /// By the name in a path.
    indexes: BTreeMap<String, Index>,
    hashed: BTreeMap<Source, String>,
    trace: Mutex<Trace>,
}

fn name_of(index: &Index) -> String {
    digest(index, 16)
}

pub fn is_remote(index: &Index) -> bool {
    index.url.to_ascii_lowercase().starts_with("http")
}

impl<'a> Gateway<'a> {
    pub fn new(downloader: Downloader<'a>) -> Gateway<'a> {
        let indexes =
            downloader.sources.all().filter(is_remote).map(|index| (name_of(&index), index)).collect();
        Gateway { downloader, indexes, hashed: BTreeMap::new(), trace: Mutex::default() }
    }

    /// The sources to give uv.
    pub fn sources(&self) -> Sources {
        let through = |index: Index| match (is_remote(&index), index.flat) {
            (false, _) => index,
            (true, false) => Index { url: format!("{ALIAS}/{}/", name_of(&index)), flat: false },
            (true, true) => Index { url: format!("{ALIAS}/{}/{ANY_PACKAGE}/", name_of(&index)), flat: true },
        };
        let Sources { indexes, default, insecure_hosts } = self.downloader.sources.clone();
        let default = default.map(|url| through(Index { url, flat: false }).url);
        Sources { indexes: indexes.into_iter().map(through).collect(), default, insecure_hosts }
    }

    pub fn reply(&self, question: Question) -> Reply {
        catch_panic(|| self.try_reply(&question)).flatten().unwrap_or_else(|error| {
            locked(&self.trace).error.get_or_insert(error);
            Reply { status: 400, ..Default::default() }
        })
    }

    pub fn take_trace(&mut self) -> Trace {
        std::mem::take(&mut *locked(&self.trace))
    }

    /// Makes the file's page show its real hash.
    pub fn hash(&mut self, source: Source) -> super::Attempt<()> {
        let file = self.file(&source)?;
        let stem =
            file.listed.name.split('-').take_while(|part| !part.starts_with(|c: char| c.is_ascii_digit()));
        let name = match &*source.package {
            ANY_PACKAGE => normalise_package(&stem.collect::<Vec<_>>().join("-")),
            named => named.to_owned(),
        };
        Ok(self
            .downloader
            .download(&name, &file)?
            .map(|download| _ = self.hashed.insert(source, download.sha256)))
    }

    /// Whether uv was given a file that has no hash on its page, and so can change unseen.
    pub fn has_hashed(&self) -> bool {
        !self.hashed.is_empty()
    }

    /// What a source is now, to compare with a trace.
    pub fn state(&self, source: &Source) -> Result<String> {
        match source.file {
            Some(_) => Ok(digest(&self.downloader.metadata(&self.file(source)?)?, 32)),
            None => Ok(self.listing(source)?.state().to_owned()),
        }
    }

    /// Gives a package of uv's answer its real file, and the hash that its page has, if any.
    pub fn restore(&self, package: &mut Package) -> Result<()> {
        if let Some(path) = package.url.as_deref().and_then(|url| url.strip_prefix(ALIAS)) {
            let file = self.file(&parse(path).context("uv chose an unknown file")?)?;
            (package.url, package.sha256) = (Some(file.plain_url()), file.listed.sha256);
        }
        Ok(())
    }

    /// For messages, which must name the real indexes.
    pub fn in_text(&self, text: &str) -> String {
        self.indexes.iter().fold(text.to_owned(), |text, (name, index)| {
            text.replace(&format!("{ALIAS}/{name}"), without_login(&index.url).trim_end_matches('/'))
        })
    }

    fn try_reply(&self, Question { path, tag }: &Question) -> Result<Reply> {
        let status = |status| Reply { status, ..Default::default() };
        let Some(source) = parse(path) else { return Ok(status(404)) };
        if source.file.is_some() {
            return self.reply_for_file(source, path.ends_with(".metadata"));
        }
        let listing = self.listing(&source)?;
        locked(&self.trace).read.insert(source.clone(), listing.state().to_owned());
        let current = digest(&(listing.state(), Vec::from_iter(&self.hashed)), 32);
        Ok(match listing {
            Listing::Page(_) if *tag == current => status(304),
            Listing::Page(page) => {
                Reply { body: self.html(source, page.files()), tag: current, ..status(200) }
            }
            Listing::Absent => status(404),
            Listing::Denied(message) => {
                locked(&self.trace).denials.insert(source.package, message);
                status(404)
            }
        })
    }

    fn reply_for_file(&self, source: Source, wants_metadata: bool) -> Result<Reply> {
        let file = self.file(&source)?;
        if wants_metadata {
            let body = self.downloader.metadata(&file)?;
            if file.listed.sha256.is_none() {
                locked(&self.trace).read.insert(source, digest(&body, 32));
            }
            return Ok(Reply { status: 200, body, ..Default::default() });
        }
        anyhow::ensure!(
            !self.downloader.provisioner.index.settings.is_offline(),
            Hinted::new(format!("resolving needs {}, and UV_OFFLINE is set", file.listed.name))
                .hint("run the matrix once with a network")
        );
        if file.listed.sha256.is_none() && !self.hashed.contains_key(&source) {
            locked(&self.trace).to_hash.insert(source);
            return Ok(Reply { status: 400, ..Default::default() });
        }
        Ok(Reply { status: 302, location: file.url.into(), ..Default::default() })
    }

    fn html(&self, mut source: Source, files: &[ListedFile]) -> String {
        let (mut html, page) = (String::new(), digest(&source, 32));
        for (number, file) in files.iter().enumerate() {
            source.file = Some(number);
            // uv downloads each file that has no hash, in every resolve, and takes two with one hash for one.
            let made_up = || format!("{page}{number:032x}");
            let sha256 = file.sha256.as_ref().or(self.hashed.get(&source)).cloned().unwrap_or_else(made_up);
            let name = utf8_percent_encode(&file.name, ESCAPED);
            let _ = write!(html, "<a href='{number}/{name}#sha256={sha256}'");
            if let Some(bounds) = file.requires_python.as_ref().filter(|bounds| !bounds.is_empty()) {
                let bounds = bounds.replace('&', "&amp;").replace('\'', "&#39;");
                let _ = write!(
                    html,
                    " data-requires-python='{}'",
                    bounds.replace('<', "&lt;").replace('>', "&gt;")
                );
            }
            html += if file.yanked { " data-yanked=''" } else { "" };
            html += if file.name.ends_with(".whl") { " data-core-metadata='true'></a>" } else { "></a>" };
        }
        html
    }

    fn listing(&self, source: &Source) -> Result<Listing> {
        let index = self.indexes.get(&source.index).context("uv asked for an unknown index")?;
        self.downloader.provisioner.index.listing(&source.package, index)
    }

    fn file(&self, source: &Source) -> Result<RemoteFile> {
        let unknown = "uv asked for an unknown file";
        let Listing::Page(page) = self.listing(source)? else { anyhow::bail!(unknown) };
        page.locate(source.file.and_then(|number| page.files().get(number)).context(unknown)?)
    }
}

fn parse(path: &str) -> Option<Source> {
    let mut parts = path.split('/').skip(1);
    let (index, package) = (parts.next()?.to_owned(), parts.next()?.to_owned());
    let file = parts.next().filter(|number| !number.is_empty()).map(str::parse).transpose().ok()?;
    Some(Source { index, package, file })
}

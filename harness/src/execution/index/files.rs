//! What can be learnt of a file on a server without downloading it, and what is remembered once it was.

use std::io::{Cursor, Read, Seek, SeekFrom};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail, ensure};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Client, ListedFile, Note};
use crate::util::digest::{digest, sha256_hex};
use crate::util::secrets::without_login;
use crate::util::unique::unique_id;

/// A zip's end lists its files with their checksums.
const TAIL_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 256 << 10;
const MAX_METADATA_BYTES: u64 = 16 << 20;
const AS_IT_IS: (&str, &str) = ("Accept-Encoding", "identity");

/// The stamp of a file whose server gives no way to tell that it has changed.
static THIS_RUN: LazyLock<String> = LazyLock::new(unique_id);

#[derive(Clone, Debug)]
pub struct RemoteFile {
    /// With its login.
    pub url: Url,
    pub listed: ListedFile,
}

impl RemoteFile {
    pub fn at(mut url: Url) -> RemoteFile {
        let listed = ListedFile::at(url.as_str());
        url.set_fragment(None);
        RemoteFile { url, listed }
    }

    /// As uv and a lock name it.
    pub fn plain_url(&self) -> String {
        let mut url = self.url.clone();
        let _ = (url.set_password(None), url.set_username(""));
        url.into()
    }

    fn note(&self, kind: &str) -> Note {
        Note::on(kind, &self.plain_url())
    }

    /// Whether it was last downloaded by its URL alone, and then had this hash.
    pub fn was_downloaded(&self, sha256: &str) -> bool {
        let known = self.note("download").read::<Stamped<Download>>();
        known.is_some_and(|known| known.value.sha256 == sha256)
    }
}

pub(super) struct State {
    /// Differs once the file is replaced.
    stamp: String,
    /// Its size, if the server sends parts of it.
    ranged_size: Option<u64>,
}

#[derive(Deserialize, Serialize)]
struct Stamped<T> {
    stamp: String,
    value: T,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Download {
    pub sha256: String,
    /// A wheel's `METADATA`.
    pub metadata: Option<String>,
}

impl Client {
    /// What `download` gave when the file was as it is now. Only one thread or run calls it at a time.
    pub fn downloaded<E>(
        &self,
        file: &RemoteFile,
        download: impl FnOnce() -> Result<Result<Download, E>>,
    ) -> Result<Result<Download, E>> {
        self.remembered("download", file, download)
    }

    /// A wheel's `METADATA`, or nothing if it has none. `of_whole` is for a server that sends no less
    /// than the whole wheel.
    pub fn metadata(
        &self,
        file: &RemoteFile,
        of_whole: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<String> {
        let read = || {
            if let Some(metadata) = self.metadata_beside(file)? {
                return Ok(metadata);
            }
            if let Some(size) = self.state(file)?.ranged_size {
                let parts = Parts { client: self, url: &file.url, size, at: 0, start: 0, block: Vec::new() };
                if let Some(metadata) = metadata_in(parts, &file.listed.name) {
                    return Ok(metadata);
                }
            }
            match of_whole()? {
                Some(metadata) => Ok(metadata),
                None => {
                    let wheel = Cursor::new(self.get_whole(&file.url)?);
                    anyhow::Ok(metadata_in(wheel, &file.listed.name).unwrap_or_default())
                }
            }
        };
        let Ok(metadata) =
            self.remembered("metadata", file, || read().map(Ok::<_, std::convert::Infallible>))?;
        Ok(metadata)
    }

    fn metadata_beside(&self, file: &RemoteFile) -> Result<Option<String>> {
        if !file.listed.has_metadata {
            return Ok(None);
        }
        let mut url = file.url.clone();
        url.set_path(&format!("{}.metadata", file.url.path()));
        let answer = self.get(&url, &[])?;
        let text = String::from_utf8_lossy(&answer.body);
        // Some mirrors copy the promise and not the file.
        Ok((answer.status == 200 && text.contains("Metadata-Version")).then(|| text.into_owned()))
    }

    fn remembered<T: Serialize + serde::de::DeserializeOwned, E>(
        &self,
        kind: &str,
        file: &RemoteFile,
        find_out: impl FnOnce() -> Result<Result<T, E>>,
    ) -> Result<Result<T, E>> {
        let note = file.note(kind);
        let stamp = match &file.listed.sha256 {
            Some(sha256) => Some(sha256.clone()),
            None if self.settings.is_offline() => None,
            None => Some(self.state(file)?.stamp.clone()),
        };
        let known = || {
            let known = note.read::<Stamped<T>>()?;
            stamp.as_ref().is_none_or(|stamp| *stamp == known.stamp).then_some(known.value)
        };
        if let Some(value) = known() {
            return Ok(Ok(value));
        }
        let _turn = note.lock();
        if let Some(value) = known() {
            return Ok(Ok(value));
        }
        Ok(find_out()?.inspect(|value| note.write(&Stamped { stamp: stamp.unwrap_or_default(), value })))
    }

    fn state(&self, file: &RemoteFile) -> Result<Arc<State>> {
        self.file_states.get(&file.url.as_str(), || {
            let mut answer = self.request(Method::HEAD, &file.url, &[AS_IT_IS])?;
            // A signed link is good for GET alone.
            if [400, 403, 404, 405, 501].contains(&answer.status) {
                answer = self.get(&file.url, &[AS_IT_IS, ("Range", "bytes=0-0")])?;
            }
            let size = match answer.status {
                200 => answer.header("content-length"),
                206 => answer
                    .header("content-range")
                    .and_then(|range| Some(range.rsplit_once('/')?.1.to_owned())),
                status => bail!("{} answered {status}", without_login(file.url.as_str())),
            };
            let size = size.and_then(|size| size.parse::<u64>().ok()).filter(|size| *size > 0);
            let has_ranges =
                answer.status == 206 || answer.header("accept-ranges").is_some_and(|unit| unit == "bytes");
            let ranged_size = size.filter(|_| has_ranges);
            let validators = (answer.header("etag"), answer.header("last-modified"));
            let stamp = match (&validators, ranged_size) {
                ((None, None), Some(size)) if file.listed.name.ends_with(".whl") => self
                    .part(&file.url, size.saturating_sub(TAIL_BYTES), size)
                    .map_or_else(|_| THIS_RUN.clone(), |tail| digest(&(size, sha256_hex(&tail)), 32)),
                ((None, None), _) => THIS_RUN.clone(),
                _ => digest(&(validators, size), 32),
            };
            Ok(Arc::new(State { stamp, ranged_size }))
        })
    }

    fn part(&self, url: &Url, start: u64, end: u64) -> Result<Vec<u8>> {
        let answer = self.get(url, &[AS_IT_IS, ("Range", &format!("bytes={start}-{}", end - 1))])?;
        ensure!(answer.body.len() as u64 == end - start, "the server sent another part");
        Ok(answer.body)
    }
}

/// A file that is read by range requests.
struct Parts<'a> {
    client: &'a Client,
    url: &'a Url,
    size: u64,
    at: u64,
    start: u64,
    block: Vec<u8>,
}

impl Read for Parts<'_> {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        if self.at >= self.size {
            return Ok(0);
        }
        if !(self.start..self.start + self.block.len() as u64).contains(&self.at) {
            // Near the end, one request brings both the list of files and, as a rule, the metadata.
            let start = self.at.min(self.size.saturating_sub(BLOCK_BYTES));
            let block = self.client.part(self.url, start, self.size.min(start + BLOCK_BYTES));
            (self.block, self.start) = (block.map_err(std::io::Error::other)?, start);
        }
        let count = (&self.block[(self.at - self.start) as usize..]).read(into)?;
        self.at += count as u64;
        Ok(count)
    }
}

impl Seek for Parts<'_> {
    fn seek(&mut self, to: SeekFrom) -> std::io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.at.checked_add_signed(offset),
        };
        self.at = at.ok_or(std::io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}

fn metadata_in(wheel: impl Read + Seek, file_name: &str) -> Option<String> {
    let package =
        |name: &str| crate::domain::spec::normalise_package(name.split('-').next().unwrap_or_default());
    let mut archive = zip::ZipArchive::new(wheel).ok()?;
    let is_metadata = |name: &String| {
        let folder = name.strip_suffix(".dist-info/METADATA");
        folder.is_some_and(|folder| !folder.contains('/') && package(folder).starts_with(&package(file_name)))
    };
    let name = archive.file_names().flatten().map(String::from).find(is_metadata)?;
    let mut text = Vec::new();
    archive.by_name(&name).ok()?.take(MAX_METADATA_BYTES).read_to_end(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

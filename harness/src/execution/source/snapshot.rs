//! Packs files into an archive that is named by its content, so that edits during a run reach no cell.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use super::cache_in_use;
use super::listing::{self, MAX_FILES, unreadable};
use crate::domain::workspace::{Part, Snapshot};
use crate::util::digest::digest;
use crate::util::error::{BadInput, Hinted};

const MAX_BYTES: u64 = 2 << 30;
/// How many links to other folders may lead on from one another.
const MAX_LINKED_FOLDERS: usize = 8;
/// Any time after 1980, before which a wheel can hold no file.
const FIXED_TIME: u64 = 1_600_000_000;

/// By its name in the archive.
type Members = BTreeMap<PathBuf, Member>;

#[derive(PartialEq)]
enum Member {
    File(PathBuf),
    /// With its target.
    Link(PathBuf),
}

/// An archive's place under a cache's folder.
pub fn place_in(cache: &str, digest: &str) -> String {
    format!("{cache}/uploads/{digest}.tar")
}

fn place(digest: &str) -> Result<PathBuf> {
    // A lock or a merged result can hold any text.
    anyhow::ensure!(digest.bytes().all(|byte| byte.is_ascii_hexdigit()), "{digest:?} is not a digest");
    Ok(place_in(&cache_in_use()?.to_string_lossy(), digest).into())
}

/// Leaves out the names in `taken`, at which a probe gets the same file or folder in another way.
pub fn take(parts: Vec<Part>, taken: &BTreeMap<String, PathBuf>) -> Result<Snapshot, BadInput> {
    let mut members = members(&parts)?;
    let mut snapshot = Snapshot { parts, ..Default::default() };
    for (name, from) in taken {
        let inside: Vec<PathBuf> =
            members.keys().filter(|member| member.starts_with(name)).cloned().collect();
        let is_same = |member: &PathBuf| match &members[member] {
            Member::File(path) => is_same_file(path, &from.join(member.strip_prefix(name).unwrap_or(member))),
            Member::Link(_) => true,
        };
        let is_under_a_file = Path::new(name).ancestors().skip(1).any(|above| members.contains_key(above));
        if is_under_a_file || !inside.iter().all(is_same) {
            return Err(clash(Path::new(name)));
        }
        snapshot.without.extend((!inside.is_empty()).then(|| name.clone()));
        inside.iter().for_each(|member| _ = members.remove(member));
    }
    snapshot.digest = pack(&members, io::sink())?;
    if place(&snapshot.digest).is_ok_and(|path| !path.exists()) {
        // A cache that cannot be written costs nothing until a cell needs the files.
        snapshot.digest = keep(&members).unwrap_or(snapshot.digest);
    }
    Ok(snapshot)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity =
        |path: &Path| path.components().as_path().metadata().ok().map(|about| (about.dev(), about.ino()));
    identity(one) == identity(other)
}

/// The archive in this machine's cache, made again if the files are still the same.
pub fn archive(snapshot: &Snapshot) -> Result<PathBuf> {
    let path = place(&snapshot.digest)?;
    if !path.exists() {
        // This is no mistake in the command's input, so it must not keep that type.
        let mut members = members(&snapshot.parts).map_err(|error| anyhow::anyhow!("{error}"))?;
        members.retain(|member, _| !snapshot.without.iter().any(|name| member.starts_with(name)));
        if keep(&members)? != snapshot.digest {
            let folders = snapshot.parts.iter().map(|part| part.from.display().to_string());
            let folders = folders.collect::<Vec<_>>().join(", ");
            bail!(
                Hinted::new(format!(
                    "{folders} has changed, and this machine's cache has no copy of what it held"
                ))
                .hint("run the matrix again")
            );
        }
    }
    Ok(path)
}

/// A folder for files on their way into an archive. The system's own may be too small for a checkout.
pub fn scratch_folder() -> Result<tempfile::TempDir> {
    let folder = place("")?.with_file_name("");
    let made = std::fs::create_dir_all(&folder)
        .and_then(|()| tempfile::Builder::new().prefix("scratch-").tempdir_in(&folder));
    made.with_context(|| format!("cannot write in {}", folder.display()))
}

/// Of a folder that the harness filled itself. Nothing is left out, and no link is followed.
pub fn of_everything_in(folder: &Path) -> Result<Snapshot> {
    let mut members = Members::new();
    for entry in walkdir::WalkDir::new(folder) {
        let path = entry?.into_path();
        let name = path.strip_prefix(folder)?.to_owned();
        match path.read_link() {
            Ok(target) => _ = members.insert(name, Member::Link(target)),
            Err(_) if path.is_file() => _ = members.insert(name, Member::File(path)),
            Err(_) => {}
        }
    }
    Ok(Snapshot { digest: keep(&members)?, ..Default::default() })
}

/// Writes the archive into the cache, and returns its digest.
fn keep(members: &Members) -> Result<String> {
    let folder = place("")?.with_file_name("");
    let write = || {
        std::fs::create_dir_all(&folder)?;
        let readable = PermissionsExt::from_mode(0o644);
        let draft = tempfile::Builder::new().permissions(readable).tempfile_in(&folder)?;
        let digest =
            pack(members, BufWriter::new(draft.as_file())).map_err(|error| anyhow::anyhow!("{error}"))?;
        draft.persist(place(&digest)?)?;
        anyhow::Ok(digest)
    };
    write().with_context(|| format!("cannot keep a copy of the files in {}", folder.display()))
}

fn clash(name: &Path) -> BadInput {
    BadInput::new(format!("two different files would land at `{}`", name.display()))
        .hint("give one its own place with { from = \"…\", to = \"…\" }")
}

fn members(parts: &[Part]) -> Result<Members, BadInput> {
    let mut members = Members::new();
    for Part { from, glob, to } in parts {
        match glob {
            Some(glob) => {
                let mut last_folder: Option<PathBuf> = None;
                for name in listing::matches(from, glob)? {
                    if last_folder.as_ref().is_some_and(|folder| name.starts_with(folder)) {
                        continue;
                    }
                    add(&mut members, &from.join(&name), Path::new(to).join(&name), 0)?;
                    last_folder = from.join(&name).is_dir().then_some(name);
                }
            }
            None if add(&mut members, from, to.into(), 0)? == 0 => {
                return Err(BadInput::new(format!("{} holds no file", from.display()))
                    .hint("files that git ignores are left out; a glob takes them too"));
            }
            None => {}
        }
    }
    let is_under_a_file = |name: &&PathBuf| name.ancestors().skip(1).any(|above| members.contains_key(above));
    match members.keys().find(is_under_a_file) {
        Some(name) => Err(clash(name.parent().unwrap_or(name))),
        None => Ok(members),
    }
}

/// Adds a file, or a folder's files, and counts them. A link that leaves the folder is followed.
fn add(members: &mut Members, path: &Path, name: PathBuf, links_followed: usize) -> Result<usize, BadInput> {
    if !path.is_dir() {
        return if path.is_file() { insert(members, name, Member::File(path.to_owned())) } else { Ok(0) };
    }
    if links_followed > MAX_LINKED_FOLDERS {
        return Err(BadInput::new(format!("the links under {} lead round in a circle", path.display()))
            .hint("have git ignore the link, or remove it"));
    }
    let mut count = 0;
    for inner in listing::files_in(path)? {
        let (file, name) = (path.join(&inner), name.join(&inner));
        count += match file.read_link() {
            Ok(target) if leads_inside(&inner, &target) || !file.exists() => {
                insert(members, name, Member::Link(target))?
            }
            _ => add(members, &file, name, links_followed + 1)?,
        };
    }
    Ok(count)
}

fn leads_inside(link: &Path, target: &Path) -> bool {
    let step = |depth: usize, part| match part {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        _ => None,
    };
    target.components().try_fold(link.components().count() - 1, step).is_some()
}

fn insert(members: &mut Members, name: PathBuf, member: Member) -> Result<usize, BadInput> {
    let differs = match (members.get(&name), &member) {
        (Some(Member::File(known)), Member::File(new)) => !is_same_file(known, new),
        (Some(Member::Link(known)), Member::Link(new)) => known != new,
        _ => false,
    };
    if differs {
        return Err(clash(&name));
    }
    if members.len() >= MAX_FILES {
        return Err(listing::too_many(Path::new("the list")));
    }
    members.entry(name).or_insert(member);
    Ok(1)
}

fn pack(members: &Members, into: impl Write) -> Result<String, BadInput> {
    check_size(members)?;
    let mut tar = tar::Builder::new(Hashing(Sha256::new(), into));
    for (name, member) in members {
        let mut header = tar::Header::new_gnu();
        header.set_mtime(FIXED_TIME);
        header.set_mode(0o755);
        header.set_size(0);
        match member {
            Member::Link(target) => {
                header.set_entry_type(tar::EntryType::Symlink);
                tar.append_link(&mut header, name, target).map_err(|error| unreadable(name, error))?;
            }
            Member::File(path) => {
                let mut append = || {
                    let file = File::open(path)?;
                    let about = file.metadata()?;
                    header.set_size(about.len());
                    header.set_mode(if about.mode() & 0o100 == 0 { 0o644 } else { 0o755 });
                    // A file that shrinks meanwhile must still fill its place.
                    tar.append_data(&mut header, name, file.chain(io::repeat(0)).take(about.len()))
                };
                append().map_err(|error| unreadable(path, error))?;
            }
        }
    }
    let ended = tar.into_inner().and_then(|mut hashing| hashing.flush().map(|()| hashing.0.finalize()));
    Ok(digest(&ended.map_err(|error| BadInput::new(error.to_string()))?.as_slice(), 32))
}

fn check_size(members: &Members) -> Result<(), BadInput> {
    let sizes: Vec<(u64, &PathBuf)> = members
        .values()
        .filter_map(|member| match member {
            Member::File(path) => Some((path.metadata().ok()?.len(), path)),
            Member::Link(_) => None,
        })
        .collect();
    match sizes.iter().max().filter(|_| sizes.iter().map(|(size, _)| size).sum::<u64>() > MAX_BYTES) {
        Some((size, largest)) => Err(BadInput::new(format!(
            "these files hold more than 2 GiB; the largest is {}, with {}",
            largest.display(),
            indicatif::BinaryBytes(*size)
        ))
        .hint("have git ignore what is not needed, and list large data under `mounts`")),
        None => Ok(()),
    }
}

struct Hashing<W>(Sha256, W);

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.1.write(bytes)?;
        self.0.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

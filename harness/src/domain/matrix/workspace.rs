//! A probe's `files`, `mounts` and `artifacts`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::node::{Node, Parsed, Table};
use crate::domain::spec::Probe;
use crate::domain::workspace::{
    Artifacts, DEFAULT_ARTIFACT_BYTES, MAX_ARTIFACT_BYTES, Mount, Part, is_glob, landing_place, split_glob,
    stays_inside,
};

pub const KEYS: [&str; 3] = ["mounts", "artifacts", "artifact-limit"];
const PLACE_KEYS: [&str; 2] = ["from", "to"];

/// The files that land flat: each one's name there, with its path and its content in base64.
#[derive(Default)]
pub struct FlatFiles(BTreeMap<String, (PathBuf, String)>);

impl FlatFiles {
    /// Returns the file's name in the working folder.
    pub fn add(&mut self, node: Node, what: &str) -> Parsed<String> {
        let path = node.existing_path(what)?;
        let hint = "name one file; list large data under `mounts`";
        let content = node.file.files.probe_file(&path).map_err(|error| node.locate(error).hint(hint))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match self.0.insert(name.clone(), (path, BASE64_STANDARD.encode(content))) {
            Some(_) => Err(node
                .error(&format!("the probe has two files named `{name}`"))
                .hint("they share one folder; give one its own place with { from = \"…\", to = \"…\" }")),
            None => Ok(name),
        }
    }
}

/// Fills in the probe's files and artifacts, and returns its mounts.
pub fn read(table: &Table, mut flat: FlatFiles, probe: &mut Probe) -> Parsed<Vec<Mount>> {
    let parts = table.each("files", |node| {
        let part = part(node, "the file")?;
        let lands_flat = !node.is_table() && part.glob.is_none() && !node.file.files.is_folder(&part.from);
        if lands_flat { flat.add(node, "the file").map(|_| None) } else { Ok(Some(part)) }
    })?;
    let parts: Vec<Part> = parts.into_iter().flatten().collect();
    let mut taken: BTreeMap<String, PathBuf> =
        flat.0.iter().map(|(name, (path, _))| (name.clone(), path.clone())).collect();
    let mounts = table.each("mounts", |node| {
        let mount = mount(node)?;
        let under = |inner: &str, outer: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
        if taken.keys().any(|name| under(name, &mount.to) || under(&mount.to, name)) {
            let message = format!("the probe has something else at `{}`", mount.to);
            return Err(node
                .error(&message)
                .hint("give this its own place with { from = \"…\", to = \"…\" }"));
        }
        taken.insert(mount.to.clone(), mount.from.clone());
        Ok(mount)
    })?;
    if let Some(node) = table.get("files").filter(|_| !parts.is_empty()) {
        probe.tree = Some(node.file.files.snapshot(parts, &taken).map_err(|error| node.locate(error))?);
    }
    probe.files = flat.0.into_iter().map(|(name, (_, content))| (name, content)).collect();
    probe.artifacts = artifacts(table)?;
    Ok(mounts)
}

/// A path, a glob, or either with a place of its own.
fn part(node: Node, what: &str) -> Parsed<Part> {
    if !node.is_table() {
        let (from, glob) = path_or_glob(node, what)?;
        let written = node.text(what)?;
        let folder = if glob.is_some() { split_glob(&written).0 } else { &written };
        return Ok(Part { from, glob, to: landing_place(folder) });
    }
    let table = node.table("a file with a place", &[&PLACE_KEYS])?;
    let (Some(from), Some(to)) = (table.get("from"), table.get("to")) else {
        return Err(node
            .error("this needs `from` and `to`")
            .hint("write { from = \"a/b.py\", to = \"b.py\" }"));
    };
    let written = to.text("`to`")?;
    if written.starts_with('/') || written.split('/').any(|name| name == "..") {
        return Err(to
            .error("this is outside the probe's working folder")
            .hint("write a relative path with no .."));
    }
    let (from, glob) = path_or_glob(from, what)?;
    let mut to = landing_place(&written);
    if glob.is_none() && !node.file.files.is_folder(&from) && (to.is_empty() || written.ends_with('/')) {
        to = PathBuf::from(to).join(from.file_name().unwrap_or_default()).to_string_lossy().into_owned();
    }
    Ok(Part { from, glob, to })
}

/// A path that exists, whatever its characters; else a folder that does, with the glob to apply in it.
pub fn path_or_glob(node: Node, what: &str) -> Parsed<(PathBuf, Option<String>)> {
    let written = node.text(what)?;
    if written.trim().is_empty() {
        return Err(node.error("a path cannot be empty").hint("write \".\" for the matrix's own folder"));
    }
    match node.existing_path(what) {
        Err(_) if is_glob(&written) => {
            let (folder, glob) = split_glob(&written);
            let folder = node.path_of(if folder.is_empty() { "." } else { folder }, "the folder")?;
            Ok((folder, Some(glob.trim_end_matches('/').to_owned())))
        }
        path => Ok((path?, None)),
    }
}

fn mount(node: Node) -> Parsed<Mount> {
    let Part { from, glob, to } = part(node, "the data")?;
    if glob.is_some() {
        return Err(node.error("a mount cannot be a glob").hint("name the folder that holds these files"));
    }
    if to.is_empty() {
        let hint = "give it a name there, as in { from = \".\", to = \"data\" }";
        return Err(node.error("a mount cannot be the working folder itself").hint(hint));
    }
    Ok(Mount { stamp: node.file.files.stamp(&from), from, to })
}

fn artifacts(table: &Table) -> Parsed<Option<Artifacts>> {
    let patterns = table.each("artifacts", |node| {
        let written = node.text("an artifact")?;
        let pattern = written.trim_start_matches("./").trim_end_matches('/');
        if !stays_inside(pattern) {
            let hint = "write a name or a glob such as \"out/*.png\", with no .. and no / at its start";
            return Err(node.error("this names nothing inside the probe's working folder").hint(hint));
        }
        Ok(pattern.to_owned())
    })?;
    let limit = table.read("artifact-limit", |node| {
        let bytes = crate::util::units::bytes(&node.text_or_integer("a size")?)
            .map_err(|error| node.locate(error))?;
        match bytes {
            _ if patterns.is_empty() => {
                Err(node.error("this probe has no `artifacts`").hint("add them, or remove this"))
            }
            1..=MAX_ARTIFACT_BYTES => Ok(bytes),
            _ => Err(node.error("this is not a size of up to 4 GiB").hint("write one such as \"1G\"")),
        }
    })?;
    Ok((!patterns.is_empty())
        .then(|| Artifacts { patterns, max_bytes: limit.unwrap_or(DEFAULT_ARTIFACT_BYTES) }))
}

//! The values of a package that are somebody's own code: folders, globs of wheels, and commits.

use std::path::Path;

use super::node::{Node, Parsed, Table};
use super::parse::Context;
use super::{Axis, Value, sections, settings, workspace};
use crate::domain::build::{Build, CiWheels, Folder, is_commit_id};
use crate::domain::spec::Source;
use crate::domain::template::{self, OF_CELL};
use crate::domain::wheel::{file_version, newness};
use crate::domain::workspace::stays_inside;
use crate::util::secrets::without_login;

pub const BUILD_KEYS: [&str; 3] = ["build-env", "build-apt", "wheels"];
const GITHUB_KEYS: [&str; 2] = ["github", "artifact"];
const PROJECT_FILES: [&str; 2] = ["pyproject.toml", "setup.py"];
/// Two commits have nothing between them, so their order is not worth a fetch.
const FEWEST_TO_ORDER: usize = 3;

/// Null where the table says nothing of a build.
pub fn build(table: &Table) -> Parsed<Option<Build>> {
    let mut build = Build {
        apt: table.each("build-apt", sections::apt_package)?,
        wheels: table.read("wheels", ci_wheels)?,
        ..Default::default()
    };
    build.apt.sort();
    for entry in table.read("build-env", |node| node.entries("`build-env`"))?.unwrap_or_default() {
        let value = entry.node.template("a variable's value", &[&OF_CELL, &["inherited"]])?;
        build.env.insert(settings::variable_name(&entry)?, value);
    }
    Ok(BUILD_KEYS.iter().any(|key| table.get(key).is_some()).then_some(build))
}

pub fn ci_wheels(node: Node) -> Parsed<CiWheels> {
    let filled = |node: Node, what: &str| {
        let text = node.text(what)?;
        match template::names(&text).into_iter().find(|name| !CiWheels::PLACEHOLDERS.contains(name)) {
            Some(name) => Err(node
                .error(&format!("`{{{{ {name} }}}}` cannot be filled in here"))
                .hint(format!("the names here are {}", CiWheels::PLACEHOLDERS.join(", ")))),
            None => Ok(text),
        }
    };
    if !node.is_table() {
        let url = super::packages::checked_url(node, &filled(node, "`wheels`")?, &["https", "http"])?;
        if !template::names(&url).iter().any(|name| name.ends_with("commit")) {
            return Err(node
                .error("this gives every commit the same wheel")
                .hint("put {{ commit }} in the URL"));
        }
        return Ok(CiWheels::Url(url));
    }
    let table = node.table("`wheels`", &[&GITHUB_KEYS])?;
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let repository = table.text("github")?.filter(|name| name.split('/').count() == 2 && stays_inside(name));
    match (
        repository.filter(|name| is_name(name)),
        table.read("artifact", |node| filled(node, "`artifact`"))?,
    ) {
        (Some(repository), Some(artifact)) => Ok(CiWheels::Github { repository, artifact }),
        _ => Err(node
            .error("this needs a repository and the name of an artifact")
            .hint("write { github = \"OWNER/NAME\", artifact = \"wheel_{{ python_tag }}_*\" }")),
    }
}

/// A `path` that is a folder or a glob. Null for one file.
pub fn path(package: &str, node: Node, table: &Table) -> Parsed<Option<Source>> {
    let (files, (path, glob)) = (node.file.files, workspace::path_or_glob(node, "the path")?);
    if let Some(glob) = glob {
        return wheels(package, node, &path, &glob).map(Some);
    }
    if !files.is_folder(&path) {
        return Ok(None);
    }
    let subdirectory = table.read("subdirectory", subdirectory)?;
    let project = path.join(subdirectory.as_deref().unwrap_or_default());
    if PROJECT_FILES.iter().all(|name| files.check_exists(&project.join(name)).is_err()) {
        let hint =
            "name a Python project's folder; for a folder of wheels, write a glob such as \"dist/*.whl\"";
        return Err(node
            .error(&format!("{} has no pyproject.toml and no setup.py", project.display()))
            .hint(hint));
    }
    let state = files.folder_state(&path, &project).map_err(|error| node.locate(error))?;
    Ok(Some(Source::Folder(Folder { path, state, subdirectory })))
}

fn subdirectory(node: Node) -> Parsed<String> {
    let written = node.text("`subdirectory`")?;
    let folder = written.trim_start_matches("./").trim_end_matches('/');
    match stays_inside(folder) {
        true => Ok(folder.to_owned()),
        false => {
            Err(node.error("this is not a folder inside the project").hint("write one such as \"python\""))
        }
    }
}

/// Only the newest version's, so that no Python is quietly left with an older build.
fn wheels(package: &str, node: Node, folder: &Path, glob: &str) -> Parsed<Source> {
    let found = node.file.files.matches(folder, glob).map_err(|error| node.locate(error))?;
    let versioned = |name: &std::path::PathBuf| {
        Some((newness(&file_version(package, name.file_name()?.to_str()?)?), folder.join(name)))
    };
    let mut wheels: Vec<_> = found.iter().filter_map(versioned).collect();
    let Some(newest) = wheels.iter().map(|(version, _)| version).max().cloned() else {
        let hint = format!("a wheel's name must be like {}-1.0-py3-none-any.whl", package.replace('-', "_"));
        return Err(node.error(&format!("nothing that this matches is a wheel of {package}")).hint(hint));
    };
    let count = wheels.len();
    wheels.retain(|(version, _)| *version == newest);
    if wheels.len() < count {
        let written = node.text("the path")?;
        node.file
            .warn(format!("`{written}` matches several versions of {package}; only the newest is tested"));
    }
    Ok(Source::Wheels(wheels.into_iter().map(|(_, path)| path).collect()))
}

/// Warns where a git value stands for a checkout's HEAD, and so leaves out the edits that are on disk.
pub fn warn_if_dirty(package: &str, node: Node, url: &str, rev: Option<&str>) {
    let Some(folder) = url::Url::parse(url).ok().filter(|url| url.scheme() == "file") else { return };
    let edited = folder.to_file_path().map_or(Vec::new(), |folder| node.file.files.uncommitted(&folder, rev));
    if !edited.is_empty() {
        let (written, files) = (node.text("git").unwrap_or_default(), edited.iter().take(3).cloned());
        let more = if edited.len() > 3 { ", ..." } else { "" };
        node.file.warn(format!(
            "{package} is tested as it was committed, without the uncommitted changes in `{written}` ({}{more}); \
             to test them, write `path` in the place of `git`",
            files.collect::<Vec<_>>().join(", ")
        ));
    }
}

/// Both ends of `old..new` and each first-parent commit between them, oldest first.
pub fn range(
    node: Node,
    url: &str,
    context: &Context,
    value: impl Fn(String) -> Value,
) -> anyhow::Result<Vec<Value>> {
    let written = node.text("a range")?;
    let is_rev =
        |rev: &str| !rev.is_empty() && !rev.starts_with(['-', '.']) && !rev.contains(char::is_whitespace);
    let ends =
        written.trim().split_once("..").map(|(old, new)| (old, if new.is_empty() { "HEAD" } else { new }));
    let Some((old, new)) = ends.filter(|(old, new)| is_rev(old) && is_rev(new) && !new.contains("..")) else {
        let hint = "write two tags, branches or commits with two dots between them, as in \"v1.0..v1.1\"";
        return Err(node.error(&format!("`{written}` is not a range of commits")).hint(hint).into());
    };
    let commits = context.lookup.commits(url, old, new).map_err(|error| match error.downcast() {
        Ok(mistake) => node.locate(mistake).into(),
        Err(fault) => fault,
    })?;
    let mut values: Vec<Value> = commits.into_iter().map(value).collect();
    if let [first, .., last] = &mut values[..] {
        first.also_named.push(old.to_owned());
        last.also_named.push(new.to_owned());
    }
    Ok(values)
}

/// The repository and the commit, for a value that names a commit by its id.
pub fn commit_of(value: &Value) -> Option<(&str, &str)> {
    match &value.settings.packages.values().next()?.source {
        Source::Git { url, rev: Some(rev), .. } if is_commit_id(rev) => Some((url, rev)),
        _ => None,
    }
}

/// Whether a text names the commit of this value, by a tag, a branch or some of its digits.
pub fn names_commit(text: &str, value: &Value) -> bool {
    let is_its_start = |(_, id): (_, &str)| is_commit_id(text) && id.starts_with(&text.to_ascii_lowercase());
    value.also_named.iter().any(|name| name == text) || commit_of(value).is_some_and(is_its_start)
}

/// Makes an ordered axis of commits that lie on one line of one repository's history.
pub fn put_commits_in_order(axis: &mut Axis, node: Node, context: &Context) {
    let commits: Vec<(&str, &str)> = axis.values.iter().filter_map(commit_of).collect();
    let has_releases = axis.values.iter().any(|value| value.version.is_some());
    let is_one_range = matches!(&node.items()[..], [only] if only.value.get_ref().get("range").is_some());
    if is_one_range && !commits.is_empty() {
        axis.ordered = commits.len();
        return;
    }
    if commits.len() < FEWEST_TO_ORDER || has_releases || commits.iter().any(|(url, _)| *url != commits[0].0)
    {
        return;
    }
    let (url, revs): (_, Vec<String>) =
        (commits[0].0, commits.iter().map(|(_, rev)| rev.to_string()).collect());
    let reason = match context.lookup.lineage(url, &revs) {
        Ok(Some(oldest_first)) => {
            let places: std::collections::HashMap<&str, usize> =
                oldest_first.iter().map(String::as_str).zip(0..).collect();
            let place = |value: &Value| commit_of(value).and_then(|(_, rev)| places.get(rev).copied());
            axis.values.sort_by_cached_key(|value| place(value).unwrap_or(usize::MAX));
            axis.ordered = axis.values.iter().filter_map(place).count();
            return;
        }
        Ok(None) => "they do not lie on one line of its history".to_owned(),
        Err(error) => without_login(&crate::util::error::Hinted::of(&error).message),
    };
    node.file.warn(format!(
        "the commits of {} have no order, so `bisect` does not search between them: {reason}",
        axis.name
    ));
}

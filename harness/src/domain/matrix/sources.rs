//! `[sources]`, which lets a search go on from a package's releases to its commits.

use std::collections::BTreeMap;
use std::path::Path;

use toml::de::DeValue;

use super::node::{File, Node, Parsed};
use super::{own_code, packages};
use crate::domain::commits::Repository;
use crate::domain::spec::normalise_package;
use crate::domain::template;
use crate::domain::workspace::stays_inside;
use crate::util::snippet::SourceFile;

pub const KEYS: [&str; 5] = ["git", "tag", "subdirectory", "overlay", "build"];

/// By normalised name. A matrix's entry changes the keys that it has of a built-in one.
pub fn all(written: Option<Node>, file: &File) -> Parsed<BTreeMap<String, Repository>> {
    let source =
        SourceFile { path: Path::new("sources.toml"), text: include_str!("../../../data/sources.toml") };
    let document = source.toml_table()?;
    let document = toml::Spanned::new(document.span(), DeValue::Table(document.into_inner()));
    let mut sources = BTreeMap::new();
    add(Node { file: &File { source, ..*file }, value: &document }, &mut sources)?;
    written.map(|node| add(node, &mut sources)).transpose()?;
    Ok(sources)
}

fn add(node: Node, sources: &mut BTreeMap<String, Repository>) -> Parsed<()> {
    for entry in node.entries("[sources]")? {
        let table =
            entry.node.table(&format!("the source of `{}`", entry.key), &[&KEYS, &own_code::BUILD_KEYS])?;
        let source = sources.entry(normalise_package(entry.key)).or_default();
        if let Some(url) = table.read("git", packages::repository)? {
            // A fork has other commits, and so other wheels.
            source.build.wheels.take_if(|_| source.url != url);
            source.url = url;
        }
        if source.url.is_empty() {
            return Err(entry.error("this source has no repository").hint("add `git = \"URL\"`"));
        }
        source.tag = table.read("tag", tag)?.or(source.tag.take());
        source.subdirectory = table.read("subdirectory", folder)?.or(source.subdirectory.take());
        source.may_build = table.get("build").map(|_| table.flag("build")).transpose()?;
        if let Some(overlay) = table.read("overlay", overlay)? {
            source.overlay = overlay;
        }
        let own = own_code::build(&table)?.unwrap_or_default();
        source.build.env.extend(own.env);
        source.build.apt.extend(own.apt);
        source.build.wheels = own.wheels.or(source.build.wheels.take());
    }
    Ok(())
}

fn tag(node: Node) -> Parsed<String> {
    let tag = node.text("`tag`")?;
    let plain = template::fill(&tag, |_| Some("1".to_owned()));
    if template::names(&tag) != ["version"] || plain.starts_with('-') || plain.contains(char::is_whitespace) {
        return Err(node
            .error("this is not the pattern of a tag")
            .hint("write one such as \"v{{ version }}\""));
    }
    Ok(tag)
}

fn tidied(written: &str) -> Option<String> {
    let folder = written.trim_start_matches("./").trim_end_matches('/');
    (!folder.is_empty() && stays_inside(folder)).then(|| folder.to_owned())
}

fn folder(node: Node) -> Parsed<String> {
    let wrong = || node.error("this is not a folder inside the project").hint("write one such as \"mylib\"");
    tidied(&node.text("a folder")?).ok_or_else(wrong)
}

fn overlay(node: Node) -> Parsed<BTreeMap<String, String>> {
    let hint = "write { \"FOLDER IN THE REPOSITORY\" = \"FOLDER IN THE WHEEL\" }, or {} for none";
    let mut folders = BTreeMap::new();
    for entry in node.entries("`overlay`").map_err(|error| error.hint(hint))? {
        let from = tidied(entry.key)
            .ok_or_else(|| entry.error("this is not a folder inside the repository").hint(hint))?;
        folders.insert(from, folder(entry.node)?);
    }
    Ok(folders)
}

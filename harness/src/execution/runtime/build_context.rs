//! Packs a Dockerfile and its folder for the engine.

use std::path::Path;

use anyhow::{Context, Result, bail};
use globset::{GlobBuilder, GlobMatcher};

use crate::domain::spec::ImageBuild;
use crate::util::error::Hinted;

/// The Dockerfile's name in the archive, since it may lie outside the context.
pub const DOCKERFILE: &str = ".gfxmatrix.Dockerfile";
/// The host's certificate authorities, for a Dockerfile that asks for them with `COPY`.
pub const CERTIFICATES: &str = "host-ca-certificates.crt";
const MAX_BYTES: u64 = 1 << 30;

pub fn dockerfile(build: &ImageBuild) -> Result<String> {
    crate::util::input::read_text(&build.dockerfile, 4 << 20).map_err(|error| anyhow::anyhow!("{error}"))
}

pub fn archive(build: &ImageBuild, certificates: &str) -> Result<Vec<u8>> {
    let dockerfile = dockerfile(build)?;
    let mut tar = tar::Builder::new(Vec::new());
    tar.follow_symlinks(false);
    tar.mode(tar::HeaderMode::Deterministic);
    if reads_its_context(&dockerfile) {
        add_folder(&mut tar, &build.context)
            .with_context(|| format!("cannot pack {}", build.context.display()))?;
    }
    let wanted = dockerfile.contains(CERTIFICATES).then_some((CERTIFICATES, certificates));
    for (name, text) in [(DOCKERFILE, dockerfile.as_str())].into_iter().chain(wanted) {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, name, text.as_bytes())?;
    }
    Ok(tar.into_inner()?)
}

fn reads_its_context(dockerfile: &str) -> bool {
    let copies = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        matches!(words[..], [first, ..] if ["COPY", "ADD"].contains(&&*first.to_ascii_uppercase()))
            && !matches!(words[..], [_, CERTIFICATES, _])
    };
    // A mount is of the context unless it says otherwise.
    let mounts = |word: &str| {
        word.starts_with("--mount=")
            && !word.contains("from=")
            && (word.contains("type=bind") || !word.contains("type="))
    };
    dockerfile.lines().any(copies) || dockerfile.split_whitespace().any(mounts)
}

fn add_folder(tar: &mut tar::Builder<Vec<u8>>, context: &Path) -> Result<()> {
    let ignore = Ignore::parse(
        &crate::util::input::read_text(&context.join(".dockerignore"), 1 << 20).unwrap_or_default(),
    )?;
    let relative =
        |entry: &walkdir::DirEntry| entry.path().strip_prefix(context).unwrap_or(entry.path()).to_owned();
    let walk = walkdir::WalkDir::new(context).min_depth(1).sort_by_file_name().into_iter();
    // A store changes with every run, and would make `COPY .` a new image each time.
    let worth_entering = |entry: &walkdir::DirEntry| {
        entry.file_name() != ".gfxmatrix" && (ignore.has_exceptions() || !ignore.drops(&relative(entry)))
    };
    for entry in walk.filter_entry(worth_entering) {
        let entry = entry?;
        let kind = entry.file_type();
        if ignore.drops(&relative(&entry)) || !(kind.is_file() || kind.is_dir() || kind.is_symlink()) {
            continue;
        }
        if tar.get_ref().len() as u64 + entry.metadata()?.len() > MAX_BYTES {
            bail!(
                Hinted::new("it holds more than 1 GiB")
                    .hint("name a smaller `context`, or add a .dockerignore")
            );
        }
        tar.append_path_with_name(entry.path(), relative(&entry))?;
    }
    Ok(())
}

/// The patterns of a `.dockerignore`, each with whether it drops or keeps. The last match wins.
struct Ignore(Vec<(GlobMatcher, bool)>);

impl Ignore {
    fn parse(text: &str) -> Result<Ignore> {
        let rule = |line: &str| {
            let pattern = line.trim_start_matches('!').trim().trim_start_matches("./").trim_matches('/');
            let glob =
                GlobBuilder::new(pattern).literal_separator(true).build().context("in .dockerignore")?;
            Ok((glob.compile_matcher(), !line.starts_with('!')))
        };
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.map(rule).collect::<Result<_>>().map(Ignore)
    }

    fn has_exceptions(&self) -> bool {
        self.0.iter().any(|(_, drops)| !drops)
    }

    fn drops(&self, path: &Path) -> bool {
        let parts = || path.ancestors().filter(|part| !part.as_os_str().is_empty());
        self.0
            .iter()
            .rfind(|(glob, _)| parts().any(|part| glob.is_match(part)))
            .is_some_and(|(_, drops)| *drops)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bind_mount_reads_the_context_and_a_cache_does_not() {
        assert!(
            reads_its_context("RUN --mount=type=bind,target=/a true")
                && reads_its_context("RUN --mount=target=/a true")
        );
        assert!(!reads_its_context("RUN --mount=type=cache,target=/a --mount=from=b,target=/b true"));
    }

    #[test]
    fn the_last_matching_pattern_decides() {
        let ignore = Ignore::parse("# note\n/secrets\n*.md\n!README.md\n**/*.pyc\n").unwrap();
        let dropped = |path: &str| ignore.drops(Path::new(path));
        assert!(["secrets/key", "notes.md", "a/b/c.pyc"].into_iter().all(dropped));
        assert!(!["README.md", "docs/notes.md", "a/secrets"].into_iter().any(dropped));
    }
}

//! A lock names local files by their place beside the matrix, so that it works in any checkout.

use std::path::{Path, PathBuf};

use url::Url;

use crate::domain::build::CiWheels;
use crate::domain::model::Environment;
use crate::domain::spec::{EnvironmentSpec, ImageSpec, Source};
use crate::util::digest::digest;
use crate::util::secrets::{is_secret_variable, without_login};

/// Folders, innermost first, each with the name that a lock has for it.
pub struct Places(Vec<(&'static str, PathBuf)>);

impl Places {
    pub fn of_matrix(matrix: &Path) -> Places {
        // Through a URL, which drops `..` and follows no link, as uv does.
        let url = std::path::absolute(matrix).ok().and_then(|path| Url::from_file_path(path).ok());
        let folder = url.and_then(|url| Url::parse(url.as_str()).ok()?.join(".").ok()?.to_file_path().ok());
        let above = folder.as_deref().and_then(Path::parent).map(Path::to_owned);
        Places::new([
            ("{{ matrix }}/", folder),
            ("{{ matrix }}/../", above),
            ("{{ home }}/", std::env::home_dir()),
        ])
    }

    fn new(folders: [(&'static str, Option<PathBuf>); 3]) -> Places {
        let below_root = |(name, folder): (_, Option<PathBuf>)| {
            Some((name, folder.filter(|folder| folder.parent().is_some())?))
        };
        Places(folders.into_iter().filter_map(below_root).collect())
    }

    fn urls(&self) -> impl DoubleEndedIterator<Item = (&str, String)> {
        self.0
            .iter()
            .filter_map(|(name, folder)| Some((*name, Url::from_directory_path(folder).ok()?.into())))
    }

    /// With no login, and with a name in place of a known folder.
    pub fn url(&self, url: &str) -> String {
        let file = Url::parse(url).ok().filter(|url| url.scheme() == "file");
        let url = file.as_ref().map_or(url, Url::as_str);
        let named = |(name, folder): (&str, String)| {
            let rest = url.strip_prefix(&folder).or((url == folder.trim_end_matches('/')).then_some(""))?;
            Some(format!("{name}{rest}"))
        };
        self.urls().find_map(named).unwrap_or_else(|| without_login(url))
    }

    fn path(&self, path: &mut PathBuf) {
        if let Ok(url) = Url::from_file_path(&*path) {
            *path = self.url(url.as_str()).into();
        }
    }

    /// Equal in two checkouts of one matrix, whatever their logins.
    pub fn digest(&self, spec: &EnvironmentSpec) -> String {
        let mut spec = spec.clone();
        let mut urls: Vec<&mut String> = spec.install.index.iter_mut().collect();
        urls.extend(spec.install.extra_indexes.iter_mut().map(|index| &mut index.url));
        for package in spec.packages.values_mut() {
            urls.extend(package.index.as_mut().map(|index| &mut index.url));
            if let Some(build) = &mut package.build {
                build.env.retain(|name, value| !is_secret_variable(name, value));
                build.env.values_mut().for_each(|value| *value = without_login(value));
                if let Some(CiWheels::Url(url)) = &mut build.wheels {
                    *url = without_login(url);
                }
            }
            match &mut package.source {
                Source::Url(url) | Source::Git { url, .. } => urls.push(url),
                Source::Path(path) => self.path(path),
                Source::Wheels(paths) => paths.iter_mut().for_each(|path| self.path(path)),
                Source::Folder(folder) => self.path(&mut folder.path),
                _ => {}
            }
        }
        urls.into_iter().for_each(|url| *url = self.url(url));
        spec.install
            .requirements
            .iter_mut()
            .chain(&mut spec.setup)
            .for_each(|line| *line = without_login(line));
        if let ImageSpec::Build(build) = &mut spec.image {
            self.path(&mut build.dockerfile);
            self.path(&mut build.context);
        }
        // More patience installs the same files.
        spec.install.timeout_seconds = 0.0;
        // These follow the harness's release, not the matrix.
        spec.probe_libraries.clear();
        digest(&spec, 16)
    }

    pub fn portable(&self, environment: &Environment) -> Environment {
        with_urls(environment, |url| self.url(url))
    }

    /// The reverse of `portable`, for this checkout.
    pub fn local(&self, environment: &Environment) -> Environment {
        with_urls(environment, |url| {
            // Outermost first, since its name begins with the inner one's.
            let here = self.urls().rev().find_map(|(name, folder)| Some(folder + url.strip_prefix(name)?));
            here.unwrap_or_else(|| url.to_owned())
        })
    }
}

fn with_urls(environment: &Environment, change: impl Fn(&str) -> String) -> Environment {
    let mut environment = environment.clone();
    let urls =
        environment.packages.iter_mut().flat_map(|package| package.url.iter_mut().chain(&mut package.index));
    urls.for_each(|url| *url = change(url));
    environment
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::model::Package;

    fn checkout(root: &str) -> Places {
        let (folder, above) = (format!("{root}/matrices").into(), root.into());
        Places::new([
            ("{{ matrix }}/", Some(folder)),
            ("{{ matrix }}/../", Some(above)),
            ("{{ home }}/", Some("/".into())),
        ])
    }

    #[test]
    fn files_move_with_the_checkout_and_others_stay() {
        for (there, here) in [
            ("file:///my%20work/matrices/w/a.whl", "file:///ci/matrices/w/a.whl"),
            ("file:///my%20work/dist/a.whl", "file:///ci/dist/a.whl"),
            ("file:///my%20work2/a.whl", "file:///my%20work2/a.whl"),
            ("https://me:secret@example.org/a.whl", "https://example.org/a.whl"),
        ] {
            let packages = vec![Package { url: Some(there.to_owned()), ..Default::default() }];
            let locked = checkout("/my work").portable(&Environment { packages, ..Default::default() });
            assert_eq!(checkout("/ci").local(&locked).packages[0].url.as_deref(), Some(here));
        }
    }
}

//! Whether an image on the engine came from a registry. Only such an image may be refreshed, or locked by digest.
//!
//! Docker's classic store gives a digest only to what was pulled or pushed. Its containerd store and Podman give
//! one to every tag, so there a digest proves nothing by itself.

use std::path::PathBuf;

use bollard::models::ImageInspect;

use super::{CALL_PATIENCE, Docker, config};
use crate::util::digest::digest;

impl Docker {
    /// The image's digest in the repository of `name`, if that is known to be pullable with no question asked.
    pub(super) fn known_digest(&self, name: &str, image: &ImageInspect) -> Option<String> {
        let mut pulls = image.identity.iter().flat_map(|identity| identity.pull.iter().flatten());
        let engine_pulled_it = pulls
            .any(|pull| pull.repository.as_deref().is_some_and(|from| repository(from) == repository(name)));
        let is_sure = !self.setup.digests_every_tag || engine_pulled_it || name.contains('@');
        digests(name, image)
            .find(|digest| is_sure || record_of(digest).is_some_and(|file| file.exists()))
            .cloned()
    }

    /// Asks the registry whether it holds the image.
    pub(super) fn digest_in_registry(&self, name: &str, image: &ImageInspect) -> Option<String> {
        let is_held = |digest: &&String| match self.is_podman {
            // Podman cannot merely ask. Pulling by digest moves no tag, and fetches no layer that is there.
            true => self.pull(digest).is_ok(),
            false => {
                let login = config::read().login(config::registry_of(name));
                self.api.wait(CALL_PATIENCE, self.api.client.inspect_registry_image(digest, login)).is_ok()
            }
        };
        let held = digests(name, image).find(is_held)?;
        remember(held);
        Some(held.clone())
    }
}

/// The digests that the engine gives the image in the repository that `name` points at.
pub fn digests<'a>(name: &'a str, image: &'a ImageInspect) -> impl Iterator<Item = &'a String> {
    image.repo_digests.iter().flatten().filter(move |digest| repository(digest) == repository(name))
}

/// Notes that a registry holds this digest. A lost note costs a refresh, never an image.
pub fn remember(digest: &str) -> Option<()> {
    let file = record_of(digest)?;
    std::fs::create_dir_all(file.parent()?).ok()?;
    std::fs::write(file, "").ok()
}

fn record_of(reference: &str) -> Option<PathBuf> {
    let key = digest(&(repository(reference), reference.split_once('@')?.1), 32);
    Some(crate::execution::runtime::local::cache_dir().ok()?.join("pulled").join(key))
}

fn repository(reference: &str) -> &str {
    let tagged = reference.split('@').next().unwrap_or_default();
    let name = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(tagged, |(name, _)| name);
    name.trim_start_matches("index.docker.io/")
        .trim_start_matches("docker.io/")
        .trim_start_matches("library/")
}

/// Podman files its own builds under `localhost/`.
pub fn names_a_registry(name: &str) -> bool {
    name.split_once('/').is_some_and(|(first, _)| first.contains(['.', ':']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_repository_is_one() {
        for name in
            ["python", "python:3.12", "docker.io/library/python@sha256:ab", "library/python:3@sha256:ab"]
        {
            assert_eq!(repository(name), "python");
        }
        assert_eq!(repository("r.example:5000/team/image"), "r.example:5000/team/image");
    }

    #[test]
    fn only_a_host_names_a_registry() {
        assert!(["docker.io/rocm/pytorch", "localhost:5000/a:1"].into_iter().all(names_a_registry));
        assert!(
            !["mine:1.0", "team/mine:1.0", "localhost/mine", "sha256:ab"].into_iter().any(names_a_registry)
        );
    }
}

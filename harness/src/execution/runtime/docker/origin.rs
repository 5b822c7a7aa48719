//! Whether an image on the engine came from a registry. Only such an image may be refreshed, or locked by digest.
//!
//! Docker's classic store gives a digest only to what was pulled or pushed. Its containerd store and Podman give
//! one to every tag, so there a digest proves nothing by itself.

use std::path::PathBuf;

use bollard::models::ImageInspect;

use super::{CALL_PATIENCE, Docker, config};
use crate::domain::names::ImageRef;
use crate::util::digest::digest;

impl Docker {
    /// The image's digest in the repository of `name`, if that is known to be pullable with no question asked.
    pub(super) fn known_digest(&self, name: &str, image: &ImageInspect) -> Option<String> {
        let mut pulls = image.identity.iter().flat_map(|identity| identity.pull.iter().flatten());
        let engine_pulled_it =
            pulls.any(|pull| pull.repository.as_deref().is_some_and(|from| is_same_repository(from, name)));
        let is_sure =
            !self.setup.digests_every_tag || engine_pulled_it || ImageRef::from(name).digest().is_some();
        digests(name, image)
            .find(|digest| is_sure || record_of(digest).is_some_and(|file| file.exists()))
            .cloned()
    }

    /// Asks the registry whether it holds the image.
    pub(super) fn digest_in_registry(&self, name: &str, image: &ImageInspect) -> Option<String> {
        let is_held = |digest: &&String| match self.is_podman {
            // Podman cannot merely ask. Pulling by digest moves no tag, and fetches no layer that is there.
            true => self.pull(digest, &|_| {}).is_ok(),
            false => {
                let login = config::read().login(config::registry_of(&name.into()));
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
    image.repo_digests.iter().flatten().filter(move |digest| is_same_repository(digest, name))
}

/// Notes that a registry holds this digest. A lost note costs a refresh, never an image.
pub fn remember(digest: &str) -> Option<()> {
    let file = record_of(digest)?;
    std::fs::create_dir_all(file.parent()?).ok()?;
    std::fs::write(file, "").ok()
}

fn record_of(reference: &str) -> Option<PathBuf> {
    let reference = ImageRef::from(reference);
    let key = digest(&(reference.repository(), reference.digest()?), 32);
    Some(crate::execution::runtime::local::cache_dir().ok()?.join("pulled").join(key))
}

fn is_same_repository(one: &str, other: &str) -> bool {
    ImageRef::from(one).repository() == ImageRef::from(other).repository()
}

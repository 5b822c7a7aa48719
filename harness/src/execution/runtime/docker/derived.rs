//! The images that the harness made: measured and removed for `gc`. No other image is touched.

use anyhow::{Context, Result};
use bollard::query_parameters::RemoveImageOptions;

use super::{CALL_PATIENCE, Docker};

/// Podman puts a registry's name before these.
const REPOSITORIES: [&str; 2] = ["gfxmatrix-apt:", "gfxmatrix-build:"];

fn is_ours(tag: &str) -> bool {
    let name = tag.trim_start_matches("localhost/").trim_start_matches("docker.io/library/");
    REPOSITORIES.iter().any(|repository| name.starts_with(repository))
}

impl Docker {
    /// The names by which to remove the image. Null if it is gone, or if someone else has named it.
    fn our_names(&self, image: &str) -> Result<Option<Vec<String>>> {
        let Some(found) = self.inspect(image)? else { return Ok(None) };
        let tags = found.repo_tags.unwrap_or_default();
        if tags.is_empty() {
            // A later build has taken its tag.
            return Ok(found.repo_digests.unwrap_or_default().is_empty().then(|| vec![image.to_owned()]));
        }
        Ok(tags.iter().all(|tag| is_ours(tag)).then_some(tags))
    }

    /// The layers that it adds to the image under it.
    pub(super) fn own_bytes(&self, image: &str) -> Result<Option<u64>> {
        if self.our_names(image)?.is_none() {
            return Ok(None);
        }
        let layers = self.api.wait(CALL_PATIENCE, self.api.client.image_history(image))?;
        // Newest first. Of a pulled image, only the top layer has an id.
        let starts_the_base = |at: usize| {
            !layers[at].tags.is_empty() || layers.get(at + 1).is_some_and(|below| below.id == "<missing>")
        };
        let own = (1..layers.len()).find(|at| starts_the_base(*at)).unwrap_or(layers.len());
        Ok(Some(layers[..own].iter().map(|layer| layer.size.max(0) as u64).sum()))
    }

    /// Never forced, so the engine keeps an image that any container uses.
    pub(super) fn remove_ours(&self, image: &str) -> Result<()> {
        for name in self.our_names(image)?.unwrap_or_default() {
            let removal = self.api.client.remove_image(&name, None::<RemoveImageOptions>, None);
            self.api.wait(CALL_PATIENCE, removal).with_context(|| format!("the engine keeps {name}"))?;
        }
        Ok(())
    }
}

//! Lets the machines of one run agree on what they resolved, hours apart: the first to choose decides.

use std::io::Write;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::EnvironmentJob;
use crate::util::digest::digest;

impl EnvironmentJob<'_> {
    /// What the first machine with this image and Python answered to `question`, which may be `own`.
    pub(super) fn agreed<T: Serialize + DeserializeOwned>(
        &self,
        question: &impl Serialize,
        own: T,
    ) -> Result<T> {
        let Some(folder) = &self.provisioner.shared_choices else { return Ok(own) };
        // A wheel that suits one system need not suit another.
        let system = self.provisioner.runtime.system();
        let platform = (&system.arch, self.base.image.is_none().then_some(&system.os), &self.spec.image);
        let path = folder.join(digest(&(question, platform, &self.python.version), 32));
        let agree = || {
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            draft.write_all(&serde_json::to_vec(&own)?)?;
            draft.as_file().sync_all()?;
            // Even on NFS, only one link of a name is made. The read tells whose.
            let _ = std::fs::hard_link(draft.path(), &path);
            anyhow::Ok(serde_json::from_slice(&std::fs::read(&path)?)?)
        };
        agree().with_context(|| format!("cannot share what was resolved in {}", folder.display()))
    }
}

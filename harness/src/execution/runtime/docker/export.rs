//! An image's files as one tar stream. Nothing in the image runs, so it needs no Python.

use std::io::Read;

use anyhow::{Context, Result};
use bollard::query_parameters::CreateContainerOptions;
use futures_util::StreamExt;

use super::{CALL_PATIENCE, Docker, containers};
use crate::execution::runtime::{Chunk, Process};

impl Docker {
    pub(super) fn export<T>(&self, image: &str, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let name = format!("gfxmatrix-{}", crate::util::unique::unique_id());
        let named = CreateContainerOptions { name: Some(name.clone()), ..Default::default() };
        let body = self.plain_container(image, &["never-started".to_owned()]);
        let created = self.api.wait(CALL_PATIENCE, self.api.client.create_container(Some(named), body));
        let outcome = created.context("cannot create a container").and_then(|_| {
            let (sender, output) = Process::channel();
            let (api, name) = (std::sync::Arc::clone(&self.api), name.clone());
            std::thread::spawn(move || {
                let mut stream = std::pin::pin!(api.client.export_container(&name));
                while let Some(part) = api.executor.block_on(stream.next()) {
                    let chunk = match part {
                        Ok(bytes) => Chunk::Stdout(bytes.into()),
                        Err(error) => Chunk::Stderr(error.to_string().into()),
                    };
                    if sender.send(chunk).is_err() {
                        return;
                    }
                }
            });
            read(&mut output.stdout())
        });
        containers::remove(&self.api, &name);
        outcome
    }
}

//! Tells by pings when an engine drops out, freezes or comes back, so that no call waits out its limit.

use std::future::Future;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bollard::query_parameters::{EventsOptions, RemoveContainerOptions};
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::ssh::Tunnel;
use crate::execution::runtime::Health;
use crate::util::memo::locked;

const BEAT: Duration = Duration::from_secs(2);

pub struct Pulse {
    client: bollard::Docker,
    tunnel: Option<Arc<Tunnel>>,
    patience: Duration,
    health: watch::Sender<Health>,
    /// Containers that could not be removed when their time came.
    leftovers: Mutex<Vec<String>>,
}

impl Pulse {
    pub fn new(client: bollard::Docker, tunnel: Option<Arc<Tunnel>>, patience: Duration) -> Arc<Pulse> {
        let (health, leftovers) = (watch::Sender::new(Health::default()), Mutex::default());
        Arc::new(Pulse { client, tunnel, patience, health, leftovers })
    }

    pub fn health(&self) -> Health {
        *self.health.borrow()
    }

    /// Null if the engine is down, or goes down first.
    pub async fn while_up<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut health = self.health.subscribe();
        tokio::select! {
            biased;
            _ = health.wait_for(|health| health.down_since.is_some()) => None,
            done = work => Some(done),
        }
    }

    /// Pings an engine that is thought to be up, and marks it down if it is not.
    pub async fn check(&self) -> bool {
        // One refusal may be a busy engine's full backlog.
        let patiently = async {
            if !self.answers().await {
                sleep(Duration::from_millis(200)).await;
                return self.answers().await;
            }
            true
        };
        let is_up = matches!(self.while_up(timeout(self.patience, patiently)).await, Some(Ok(true)));
        if !is_up && self.health().down_since.is_none() {
            self.health.send_modify(|health| {
                *health = Health { outages: health.outages + 1, down_since: Some(Instant::now()) }
            });
        }
        is_up
    }

    async fn answers(&self) -> bool {
        self.client.ping().await.is_ok()
    }

    pub async fn beat(self: Arc<Pulse>) {
        loop {
            sleep(BEAT).await;
            if self.health().down_since.is_none() {
                if self.check().await {
                    self.while_up(self.remove_leftovers()).await;
                }
                continue;
            }
            if let Some(tunnel) = &self.tunnel {
                let _ = tunnel.connect().await;
            }
            if timeout(self.patience, self.answers()).await == Ok(true) {
                // First, since a probe from before may still be on its GPU.
                self.remove_leftovers().await;
                self.health.send_modify(|health| health.down_since = None);
            }
        }
    }

    /// Behind systemd's socket no ping fails during a restart, but a stream that was open ends.
    pub async fn count_restarts(self: Arc<Pulse>) {
        let filters = [("container".to_owned(), vec!["gfxmatrix-no-such-container".to_owned()])];
        let options = EventsOptions { filters: Some(filters.into()), ..Default::default() };
        loop {
            let (opened, outages) = (Instant::now(), self.health().outages);
            let mut events = std::pin::pin!(self.client.events(Some(options.clone())));
            let ended = self.while_up(async { while let Some(Ok(_)) = events.next().await {} }).await;
            // A proxy that forbids the stream ends it at once.
            if ended.is_some() && opened.elapsed() > BEAT / 2 {
                self.health.send_modify(|health| health.outages = health.outages.max(outages + 1));
            }
            sleep(BEAT / 2).await;
        }
    }

    /// A container that cannot be removed now is tried again, and at last swept up by the next start.
    pub async fn remove(&self, name: &str) {
        if self.while_up(self.try_remove(name)).await != Some(true) {
            locked(&self.leftovers).push(name.to_owned());
        }
    }

    pub async fn remove_leftovers(&self) {
        let names = locked(&self.leftovers).clone();
        let remove = async |name: &String| {
            if self.try_remove(name).await {
                locked(&self.leftovers).retain(|left| left != name);
            }
        };
        let removals: Vec<_> = names.iter().map(remove).collect();
        futures_util::future::join_all(removals).await;
    }

    async fn try_remove(&self, name: &str) -> bool {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let removed = timeout(super::CALL_PATIENCE / 4, self.client.remove_container(name, Some(options)));
        removed.await.is_ok_and(|removed| removed.map_or_else(|e| super::is_not_found(&e.into()), |()| true))
    }
}

//! The ways in which engines are set up differently, beyond being Docker or Podman.

use bollard::models::SystemInfo;

use super::Endpoint;

pub struct Setup {
    pub endpoint: Endpoint,
    /// Docker's containerd store, or Podman.
    pub digests_every_tag: bool,
    /// Docker's `userns-remap`.
    pub remaps_users: bool,
}

impl Setup {
    pub fn of(endpoint: &Endpoint, info: &SystemInfo, is_podman: bool) -> Setup {
        let mut about_the_store = info.driver_status.iter().flatten().flatten();
        Setup {
            endpoint: endpoint.clone(),
            digests_every_tag: is_podman
                || about_the_store.any(|word| word.starts_with("io.containerd.snapshotter")),
            remaps_users: info.security_options.iter().flatten().any(|option| option == "name=userns"),
        }
    }
}

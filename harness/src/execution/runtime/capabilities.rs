//! What a runtime can do. Code asks these, and never which runtime it has.

/// It has no default, so that a new runtime must answer each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// It can start a process in an image.
    pub runs_images: bool,
    /// It can start a process on its host's own system, for a cell whose image is `host`.
    pub runs_on_host_system: bool,
    /// It can add apt packages to what a cell runs in.
    pub adds_apt_packages: bool,
    /// Its processes see the harness's files at the same paths, so none need be uploaded.
    pub sees_harness_files: bool,
    /// Its cache is a volume of its own, apart from the harness's cache folder.
    pub has_own_cache: bool,
    /// A probe cannot write to the cache, whatever the files' modes.
    pub mounts_cache_read_only: bool,
    /// A process has only the device nodes that it is given, and numbers its GPUs among those.
    pub isolates_devices: bool,
    /// A cell that leaves its container as it found it can hand it on to the next.
    pub reuses_containers: bool,
    /// A process takes long enough to start that it pays to start it ahead of its turn.
    pub starts_slowly: bool,
    /// Its processes run under an engine, which can stop or freeze while the harness lives on.
    pub depends_on_engine: bool,
}

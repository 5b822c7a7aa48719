//! For tests: the local runtime with a cache of its own, and a panic planted in it.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::local::Local;
use super::{Base, Capabilities, Health, Launch, Process, Role, Runtime, System};
use crate::domain::spec::ImageSpec;
use crate::execution::index::HostSettings;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PanicIn {
    Preparing,
    Starting,
    Running,
    Dispatching,
}

pub struct Faulty {
    local: Local,
    system: System,
    place: Option<PanicIn>,
    has_fired: AtomicBool,
}

impl Faulty {
    /// It panics once, at `place`.
    pub fn new(cache: &Path, place: Option<PanicIn>) -> Faulty {
        let local = Local::new().unwrap();
        let system = System { cache: cache.display().to_string(), ..local.system().clone() };
        Faulty { local, system, place, has_fired: AtomicBool::new(false) }
    }

    fn fires(&self, place: PanicIn) -> bool {
        self.place == Some(place) && !self.has_fired.swap(true, Ordering::SeqCst)
    }
}

impl Runtime for Faulty {
    fn system(&self) -> &System {
        &self.system
    }

    fn capabilities(&self) -> Capabilities {
        self.local.capabilities()
    }

    fn image(
        &self,
        spec: &ImageSpec,
        apt: &[String],
        network: &HostSettings,
        say: &dyn Fn(&str),
    ) -> Result<Base> {
        assert!(!self.fires(PanicIn::Preparing), "planted");
        self.local.image(spec, apt, network, say)
    }

    fn spawn(&self, launch: &Launch) -> Result<Process> {
        let is_probe = matches!(launch.role, Role::Probe { .. });
        assert!(!(is_probe && self.fires(PanicIn::Starting)), "planted");
        let mut process = self.local.spawn(launch)?;
        if is_probe && self.fires(PanicIn::Running) {
            process.input = Box::new(PanickingInput);
        }
        Ok(process)
    }

    fn is_alive(&self) -> bool {
        true
    }

    fn health(&self) -> Health {
        assert!(!self.fires(PanicIn::Dispatching), "planted");
        Health::default()
    }
}

struct PanickingInput;

impl Write for PanickingInput {
    fn write(&mut self, _: &[u8]) -> std::io::Result<usize> {
        panic!("planted")
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

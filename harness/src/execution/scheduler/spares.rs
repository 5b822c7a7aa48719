//! Containers that are started while their GPU is still busy. A spare holds no lease and has no job: its
//! supervisor opens no device, and waits for a task from whichever cell is granted exactly those devices.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::probe::Shape;
use crate::domain::gpu::Gpu;
use crate::domain::names::Target;
use crate::execution::runtime::Process;
use crate::util::memo::locked;

/// By render node, each oldest first.
#[derive(Default)]
pub struct Spares(Mutex<HashMap<u32, Vec<Spare>>>);

struct Spare {
    shape: Shape,
    target: Target,
    /// Closed, if it could not be started.
    process: Receiver<Process>,
}

impl Spares {
    /// Promises a spare for the GPU. `next` is told how many of its target's cells have one already.
    pub fn promise(
        &self,
        gpu: &Gpu,
        next: impl FnOnce(usize) -> Option<Shape>,
    ) -> Option<(Shape, Sender<Process>)> {
        let mut spares = locked(&self.0);
        let shape = next(spares.values().flatten().filter(|spare| spare.target == gpu.target).count())?;
        let (deliver, process) = channel();
        let spare = Spare { shape: shape.clone(), target: gpu.target.clone(), process };
        spares.entry(gpu.render_minor).or_default().push(spare);
        Some((shape, deliver))
    }

    /// Takes one of the GPU's spares, and waits for it. One that does not fit or has ended is thrown away.
    pub fn take(&self, gpu: &Gpu, shape: &Shape) -> Option<Process> {
        let mut spares = locked(&self.0);
        let own = spares.get_mut(&gpu.render_minor).filter(|own| !own.is_empty())?;
        let spare = own.remove(own.iter().position(|spare| spare.shape == *shape).unwrap_or(0));
        drop(spares);
        (spare.shape == *shape)
            .then(|| spare.process.recv().ok())?
            .filter(|process| process.output.is_silent())
    }

    pub fn discard_all(&self) {
        let _discarded = std::mem::take(&mut *locked(&self.0));
    }
}

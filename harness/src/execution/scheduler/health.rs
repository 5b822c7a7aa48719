//! Which of a host's GPUs may take cells, after others have hung on them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::domain::gpu::Gpu;
use crate::domain::spec::CellSpec;
use crate::execution::install::Prepared;
use crate::util::memo::locked;

/// By render node.
#[derive(Default)]
pub struct Health(Mutex<HashMap<u32, Record>>);

#[derive(Default)]
struct Record {
    /// Cells that share a GPU may each be checking it.
    checks: u32,
    /// Why it was taken out.
    lost: Option<String>,
    witness: Option<Witness>,
}

/// The quickest cell that has passed on a GPU.
#[derive(Clone)]
pub struct Witness {
    pub cell: Arc<CellSpec>,
    pub prepared: Arc<Prepared>,
    pub seconds: f64,
}

impl Health {
    fn with<T>(&self, gpu: &Gpu, use_it: impl FnOnce(&mut Record) -> T) -> T {
        use_it(locked(&self.0).entry(gpu.render_minor).or_default())
    }

    /// While one GPU is being reset the driver refuses new processes on all, so any check holds up each.
    pub fn is_usable(&self, gpu: &Gpu) -> bool {
        self.why_lost(gpu).is_none() && locked(&self.0).values().all(|record| record.checks == 0)
    }

    pub fn why_lost(&self, gpu: &Gpu) -> Option<String> {
        self.with(gpu, |record| record.lost.clone())
    }

    pub fn passed(&self, gpu: &Gpu, witness: Witness) {
        self.with(gpu, |record| {
            record.witness.take_if(|known| known.seconds > witness.seconds);
            record.witness.get_or_insert(witness);
        })
    }

    pub fn witness(&self, gpu: &Gpu) -> Option<Witness> {
        self.with(gpu, |record| record.witness.clone())
    }

    pub fn begin_check(&self, gpu: &Gpu) {
        self.with(gpu, |record| record.checks += 1)
    }

    pub fn end_check(&self, gpu: &Gpu) {
        self.with(gpu, |record| record.checks -= 1)
    }

    pub fn take_out(&self, gpu: &Gpu, reason: String) {
        self.with(gpu, |record| _ = record.lost.get_or_insert(reason))
    }
}

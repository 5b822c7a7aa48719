//! Settles failures on virtual GPUs by comparison: with the run's other cells, or else with a control.

use std::sync::Arc;

use anyhow::Result;

use super::{Request, Runner, new_log};
use crate::domain::judgement::{control_target, in_doubt, settle_by};
use crate::domain::model::CellResult;
use crate::domain::outcome::Outcome;
use crate::domain::spec::CellSpec;
use crate::domain::verdict;
use crate::execution::config;
use crate::execution::scheduler::{self, Job};
use crate::store::Run;
use crate::util::interrupt;
use crate::workflow::events::Event;

/// A result that is not stored yet, with the position of its request.
pub type Held = (usize, CellResult, Option<Outcome>);

impl Runner<'_> {
    pub(super) fn settle(
        &self,
        run: &Run,
        requests: &[Request],
        mut held: Vec<Held>,
        results: &mut [Option<CellResult>],
    ) -> Result<()> {
        if held.is_empty() {
            return Ok(());
        }
        let mut others = self.store.load(run)?.cells;
        others.extend(held.iter().map(|(_, result, _)| result.clone()));
        let (table, mut controls) = (config::targets()?, Vec::new());
        for (at, result, _) in &mut held {
            settle_by(result, &others);
            let Some(gfx) = control_target(result, &others).filter(|_| in_doubt(result) && !result.reused)
            else {
                continue;
            };
            // One control serves the cell on every target of a family.
            others.push(CellResult { gfx: gfx.clone(), ..result.clone() });
            let request = &requests[*at];
            controls.push(Job {
                number: controls.len(),
                virtual_gpu: table.virtual_gpu(&gfx),
                cell: Arc::new(CellSpec { gfx, ..CellSpec::clone(&request.cell) }),
                locked: request.locked.clone(),
                log: self.store.dir().join(new_log(run, request)),
                rules: Arc::clone(self.rules),
                ..Default::default()
            });
        }
        let controls = self.run_controls(controls);
        for (at, mut result, outcome) in held {
            settle_by(&mut result, controls.as_deref().unwrap_or_default());
            result.inputs.take_if(|_| !result.verdict.is_conclusive());
            self.save(run, &requests[at], &mut result, outcome.as_ref(), true)?;
            self.listener.hear(Event::Finished(&result));
            results[at] = Some(result);
        }
        controls.map(drop)
    }

    /// A control is no cell of the matrix, so neither its result nor its log is kept.
    fn run_controls(&self, jobs: Vec<Job>) -> Result<Vec<CellResult>> {
        let mut results = Vec::new();
        if jobs.is_empty() || interrupt::requested() {
            return Ok(results);
        }
        let handle = self.scheduler.submit(jobs.clone())?;
        let watched = self.scheduler.watch(&handle, &mut |event| {
            match event {
                scheduler::Event::Working(step) => self.listener.hear(Event::Working(&step)),
                scheduler::Event::Started(job) => {
                    let cell = &jobs[job].cell;
                    let step = format!("running {} on a virtual {} too, to compare", cell.title(), cell.gfx);
                    self.listener.hear(Event::Working(&step));
                }
                scheduler::Event::Tested(..) => {}
                scheduler::Event::Finished(job, outcome) => {
                    let Job { cell, log, .. } = &jobs[job];
                    let read = || std::fs::read_to_string(log).unwrap_or_default();
                    results.push(verdict::judge(cell, &outcome, self.rules, read));
                    let _ = std::fs::remove_file(log);
                }
            }
            Ok(())
        });
        if watched.is_err() || interrupt::requested() {
            self.scheduler.cancel(&handle);
        }
        watched.map(|()| results)
    }
}

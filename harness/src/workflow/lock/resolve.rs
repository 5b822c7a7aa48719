//! Resolves every cell, installs nothing, and writes the lock.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;

use super::{Asking, Lock, Places};
use crate::domain::exit::Exit;
use crate::domain::model::{Environment, Unresolved};
use crate::domain::plan;
use crate::domain::spec::CellSpec;
use crate::execution::runtime::Unsuitable;
use crate::util::digest::digest;
use crate::util::error::BadInput;
use crate::util::interrupt;
use crate::workflow::cells::Selection;
use crate::workflow::engine_options::EngineOptions;
use crate::workflow::events::{Event, Listener};
use crate::workflow::matrix_source::MatrixSource;
use crate::workflow::world::World;

pub struct Options {
    pub matrix: MatrixSource,
    pub out: PathBuf,
    pub selection: Selection,
    pub engine: EngineOptions,
}

pub fn resolve(options: &Options, listener: &dyn Listener) -> Result<Exit> {
    if options.out.is_dir() {
        let message = format!("{} is a folder", options.out.display());
        return Err(BadInput::new(message).hint("name a file, such as --out lock.json").into());
    }
    let (world, places) = (World::new(&options.engine, listener), Places::of_matrix(options.matrix.path()));
    let asking = Asking::new(&world, None, &places);
    let matrix = options.matrix.load(&asking, listener)?;
    let mut lock = Lock::new(&matrix.name, asking.into_answers());
    let cells: Vec<CellSpec> =
        options.selection.points(&matrix)?.iter().map(|point| plan::spec(&matrix, point)).collect();
    let mut sharing: BTreeMap<String, Vec<&CellSpec>> = BTreeMap::new();
    for cell in &cells {
        sharing.entry(digest(&(&cell.environment, &cell.impossible), 24)).or_default().push(cell);
    }

    interrupt::listen()?;
    let secrets = world.secrets(matrix.secrets.clone());
    let machine = world.machine(&secrets)?;
    let resolve = |cell: &CellSpec| -> Result<Environment> {
        anyhow::ensure!(!interrupt::requested(), "interrupted");
        if let Some(reason) = &cell.impossible {
            return Err(Unsuitable(reason.clone()).into());
        }
        let say = |step: &str| listener.note(secrets.redact(step));
        Ok(machine.provisioner(cell).resolve(&cell.environment, &say)?.unwrap_or_else(|refusal| {
            let log = secrets.redact(&refusal.log);
            Unresolved::Refused { stage: refusal.stage, kind: refusal.kind, log }.into()
        }))
    };
    let resolved: Vec<_> = sharing.into_par_iter().map(|(_, cells)| (resolve(cells[0]), cells)).collect();
    if interrupt::requested() {
        return Ok(Exit::Interrupted);
    }

    let (mut locked, mut uninstallable, mut exit) = (0, 0, Exit::Success);
    for (environment, cells) in resolved {
        let environment = environment.unwrap_or_else(|error| {
            let reason = secrets.redact(&format!("{error:#}"));
            let is_skip = error.downcast_ref::<Unsuitable>().is_some();
            let problem = format!("{}: {reason}", cells[0].title());
            if is_skip {
                listener.note(format_args!("skipped: {problem}"));
            } else {
                exit = Exit::CouldNotRun;
                listener.hear(Event::Error(&problem));
            }
            Unresolved::Unknown(reason).into()
        });
        match environment.unresolved {
            Some(Unresolved::Unknown(_)) => {}
            Some(Unresolved::Refused { .. }) => {
                (locked, uninstallable) = (locked + cells.len(), uninstallable + cells.len())
            }
            None => locked += cells.len(),
        }
        lock.add(&cells, &environment, &places);
    }
    // Written even after an error: one index that is down need not cost the other cells their night.
    lock.write(&options.out)?;
    listener.note(format_args!(
        "locked {locked} of {} cells in {}; {uninstallable} of them uninstallable",
        cells.len(),
        options.out.display()
    ));
    Ok(if locked == 0 { Exit::CouldNotRun } else { exit })
}

//! Finds the gfx targets that a library, wheel, folder, image or cell carries.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::domain::knowledge::targets::{Targets, is_target_name};
use crate::domain::spec::ImageSpec;
use crate::execution::config;
use crate::intake::inspect;
use crate::intake::inspect::environment::{EnvironmentScanner, sought_target};
use crate::intake::inspect::{Scan, Support, TargetId};
use crate::util::error::BadInput;
use crate::util::secrets::Secrets;
use crate::workflow::engine_options::EngineOptions;
use crate::workflow::events::Listener;
use crate::workflow::stored_cell::StoredCell;
use crate::workflow::world::World;

pub enum Subject {
    /// A file or a folder. `-` is a tar stream on standard input.
    Path(PathBuf),
    Image(String),
    Cell {
        store: PathBuf,
        id: String,
    },
}

/// Also says which libraries support `target`, which for a cell defaults to its own.
pub fn scan(
    subject: Subject,
    target: Option<&str>,
    engine: EngineOptions,
    listener: &dyn Listener,
) -> Result<(Scan, Option<Support>)> {
    let table = config::targets()?;
    let mut target = target.map(|text| parse_target(text, &table)).transpose()?;
    let scan = match subject {
        Subject::Path(path) => inspect::scan_path(&path, &table)?,
        Subject::Image(image) => scan_image(&image, &World::new(&engine, listener), &table)?,
        Subject::Cell { store, id } => {
            let cell = StoredCell::find(&store, &id)?;
            target = target.or_else(|| cell.spec.gfx.gfx().is_some().then(|| sought_target(&cell.spec)));
            let machine = cell.machine(engine, listener)?;
            let runtime = &*machine.provisioner(&cell.spec).runtime;
            EnvironmentScanner::new(&table).scan(runtime, &cell.spec, &cell.prepare(&machine, listener)?)?
        }
    };
    let support = target.map(|target| scan.support(&target));
    Ok((scan, support))
}

fn scan_image(name: &str, world: &World, table: &Targets) -> Result<Scan> {
    crate::util::interrupt::listen()?;
    let machine = world.machine(&world.secrets(Secrets::default()))?;
    let (runtime, spec) = (&machine.main.runtime, ImageSpec::Named(name.into()));
    let base = runtime.image(&spec, &[], &world.index().settings, &|step| world.listener.note(step))?;
    let mut scan = None;
    let read = runtime.read_image(&base.runnable, &mut |tar| {
        scan = Some(inspect::scan_tar(tar, table)?);
        Ok(())
    });
    read.and_then(|()| scan.context("the engine sent nothing"))
        .with_context(|| format!("cannot read the image {name}"))
}

fn parse_target(text: &str, table: &Targets) -> Result<TargetId, BadInput> {
    let id = TargetId::parse(&text.trim().to_ascii_lowercase()).filter(|id| is_target_name(&id.name));
    match (id, &table.products_in(text)[..]) {
        (Some(id), _) => Ok(id),
        (None, [(target, _)]) => Ok(TargetId::plain(&target.name)),
        _ => Err(BadInput::new(format!("--target {text:?} is not a GPU's target"))
            .hint("write it like gfx1031, gfx90a:xnack- or \"RX 6700 XT\"")),
    }
}

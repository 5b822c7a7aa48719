//! `inspect`: the gfx targets that a library, wheel, folder, image or cell carries.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;

use super::options::StoreArgs;
use super::output;
use super::session::{EngineArgs, World};
use super::stored_cell::StoredCell;
use crate::domain::exit::Exit;
use crate::domain::knowledge::targets::{Targets, is_target_name};
use crate::domain::spec::ImageSpec;
use crate::intake::inspect::environment::{EnvironmentScanner, sought_target};
use crate::intake::inspect::{self, Library, Scan, Support, TargetId};
use crate::util::error::BadInput;
use crate::util::secrets::Secrets;
use crate::util::text::joined;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true)))]
pub struct Args {
    /// A library, code object, kpack archive, wheel, tar file or folder; `-` for a tar stream
    #[arg(group = "subject")]
    path: Option<PathBuf>,
    /// Read an image on the Docker engine instead; nothing in it runs
    #[arg(long, value_name = "NAME", group = "subject")]
    image: Option<String>,
    /// Read a cell's packages and its image's ROCm instead; --target defaults to the cell's
    #[arg(long, value_name = "ID", group = "subject")]
    cell: Option<String>,
    /// Say whether each library has code for this GPU: gfx1031, gfx90a:xnack- or "RX 6700 XT"
    #[arg(long, visible_alias = "gfx")]
    target: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(Serialize)]
struct Json<'a> {
    targets: BTreeSet<&'a TargetId>,
    libraries: &'a [Library],
    #[serde(skip_serializing_if = "Option::is_none")]
    support: Option<Support>,
}

pub fn execute(args: Args) -> anyhow::Result<Exit> {
    let table = Targets::load()?;
    let mut target = args.target.map(|text| parse_target(&text, &table)).transpose()?;
    let scan = match (args.image, args.cell) {
        (Some(image), _) => scan_image(&image, &args.engine, &table)?,
        (_, Some(cell)) => {
            let cell = StoredCell::find(&args.store.store, &cell)?;
            target = target.or_else(|| cell.spec.gfx.gfx().is_some().then(|| sought_target(&cell.spec)));
            let machine = cell.machine(args.engine)?;
            let runtime = &*machine.provisioner(&cell.spec).runtime;
            EnvironmentScanner::new(&table).scan(runtime, &cell.spec, &cell.prepare(&machine)?)?
        }
        _ => inspect::scan_path(&args.path.unwrap_or_default(), &table)?,
    };
    match target.map(|target| scan.support(&target)) {
        support if args.json => {
            output::json(&Json { targets: scan.targets(), libraries: &scan.libraries, support })?
        }
        Some(support) => output::data(describe_support(&support))?,
        None => output::data(describe_scan(&scan))?,
    }
    Ok(Exit::Success)
}

fn scan_image(name: &str, engine: &EngineArgs, table: &Targets) -> anyhow::Result<Scan> {
    crate::util::interrupt::listen()?;
    let world = World::new(engine);
    let machine = engine.machine(world.index(), &world.secrets(Secrets::default()))?;
    let (runtime, spec) = (&machine.main.runtime, ImageSpec::Named(name.into()));
    let base = runtime.image(&spec, &[], &world.index().settings, &|step| output::message(step))?;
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

fn describe_scan(scan: &Scan) -> String {
    let mut lines = Vec::new();
    for library in &scan.libraries {
        lines.push(escaped_name(&library.path));
        lines.push(match &library.unknown {
            Some(reason) => format!("  unknown: {reason}"),
            None => format!("  {}", joined(&library.targets, " ")),
        });
    }
    match scan.libraries.len() {
        0 => lines.push("no AMD GPU code found".to_owned()),
        1 => {}
        _ if scan.targets().is_empty() => {}
        count => lines.push(format!("\nin any of these {count} libraries: {}", joined(scan.targets(), " "))),
    }
    lines.join("\n")
}

fn describe_support(support: &Support) -> String {
    let mut lines = Vec::new();
    for library in &support.libraries {
        let cure = library.overrides.first().map(|value| format!("override {value} finds code"));
        let notes: Vec<String> = library.note.clone().into_iter().chain(cure).collect();
        let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join("; ")) };
        lines.push(format!("{:12}  {}{notes}", library.status, escaped_name(&library.path)));
    }
    lines.push(support.to_string());
    lines.join("\n")
}

/// A file's name must not pass for a line of the answer.
fn escaped_name(path: &str) -> String {
    path.replace('\n', "\\n")
}

//! `gfxmatrix doctor`: checks this host.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::options::StoreArgs;
use super::output;
use super::session::{EngineArgs, EngineKind, World};
use crate::domain::exit::Exit;
use crate::domain::matrix::Matrix;
use crate::domain::plan;
use crate::domain::spec::CellSpec;
use crate::execution::runtime::docker::Pull;
use crate::execution::runtime::local::cache_dir;
use crate::execution::scheduler::Gpus;
use crate::util::error::BadInput;
use crate::util::secrets::Secrets;
use crate::workflow::doctor::{self, Check, Status};

/// Past this many cells, a sample that holds every value stands for them.
const MAX_CELLS: f64 = 10_000.0;

#[derive(clap::Args)]
pub struct Args {
    /// Check this matrix's GPUs, images and indexes too
    matrix: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(mut args: Args) -> Result<Exit> {
    args.engine.pull = Pull::Never;
    crate::util::interrupt::listen()?;
    let world = World::new(&args.engine);
    let mut checks = Vec::new();
    let (cells, secrets) = match args.matrix.as_deref().map(|path| cells_of(path, &world)).transpose() {
        Ok(loaded) => loaded.unwrap_or_default(),
        Err(error) if error.is::<BadInput>() => return Err(error),
        Err(error) => {
            checks.push(Check::failed("matrix", &format!("{error:#}"), "mend what the other checks name"));
            Default::default()
        }
    };
    let is_unread = !checks.is_empty();
    let secrets = world.secrets(secrets);

    match world.pool(&secrets) {
        Ok(pool) => {
            let mend = "start that host's engine, and see that it has an image with Python";
            checks.extend(pool.unknown_hosts.iter().map(|problem| Check::failed("engine", problem, mend)));
            let machines = &pool.machines;
            checks.extend(machines.iter().flat_map(|machine| doctor::check_machine(machine, &cells)));
            checks.extend((!cells.is_empty()).then(|| doctor::check_matrix(machines, &cells)));
        }
        Err(error) if error.is::<BadInput>() => return Err(error),
        Err(error) => {
            checks.push(Check::failed("engine", &format!("{error:#}"), "start it, or use --engine local"));
            checks.extend(doctor::check_gpus_alone(&Gpus::of_this_machine(&args.engine.simulate, 1)));
        }
    }
    let is_local = args.engine.engine != EngineKind::Docker;
    checks.push(match cache_dir() {
        Ok(cache) => {
            doctor::check_folder("the cache", &cache, is_local, "set GFXMATRIX_CACHE to another folder")
        }
        Err(error) => Check::failed("disk", &format!("{error:#}"), "set GFXMATRIX_CACHE"),
    });
    checks.push(doctor::check_folder(
        "the store",
        &args.store.store,
        false,
        "name another folder with --store",
    ));
    // A matrix that could not be read may rule out the host's indexes.
    if !is_unread {
        checks.extend(doctor::check_indexes(world.index(), &cells));
    }
    anyhow::ensure!(!crate::util::interrupt::requested(), "interrupted");
    checks.iter_mut().for_each(|check| check.found = secrets.redact(&check.found));

    let ready = checks.iter().all(|check| check.status != Status::Failed);
    if args.json {
        output::json(&serde_json::json!({"ready": ready, "checks": checks}))?;
    } else {
        output::data(as_text(&checks))?;
    }
    Ok(if ready { Exit::Success } else { Exit::CouldNotRun })
}

fn cells_of(path: &Path, world: &World) -> Result<(Vec<CellSpec>, Secrets)> {
    let matrix = Matrix::load(path, world)?;
    let all = matrix.condition(&[])?;
    let points = match plan::product_size(&matrix) > MAX_CELLS {
        true => plan::sample(&matrix, &all, 1)?,
        false => plan::points(&matrix, &all)?,
    };
    Ok((points.iter().map(|point| plan::spec(&matrix, point)).collect(), matrix.secrets))
}

fn as_text(checks: &[Check]) -> String {
    let hosts: std::collections::BTreeSet<_> = checks.iter().flat_map(|check| &check.host).collect();
    let line = |check: &Check| {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        let host =
            check.host.as_ref().filter(|_| hosts.len() > 1).map_or(String::new(), |host| format!("{host}: "));
        let mend = check.mend.as_ref().map_or(String::new(), |mend| format!("\n{:22}hint: {mend}", ""));
        format!("{status:9}{:13}{host}{}{mend}", check.name, check.found)
    };
    checks.iter().map(line).collect::<Vec<_>>().join("\n")
}

//! `run --inspect`: reads the binaries of the cells that no host had a GPU for.

use anyhow::{Result, anyhow};

use crate::domain::model::{CellResult, Evidence, Verdict};
use crate::domain::names::Target;
use crate::execution::config;
use crate::intake::inspect::environment::{EnvironmentScanner, static_support};
use crate::store::Run;
use crate::util::interrupt;
use crate::workflow::runner::Request;
use crate::workflow::session::Session;
use crate::workflow::world::World;

/// Each such cell stays `skipped`, whatever is found and whatever goes wrong.
pub fn add(session: &Session, world: &World, run: &Run, requests: &[Request]) -> Result<()> {
    let hosts = session.scheduler.hosts();
    let lacks_gpu = |gfx: &Target| {
        gfx.gfx().is_some() && hosts.iter().flat_map(|host| &host.gpus).all(|gpu| gpu.target != *gfx)
    };
    let requests: std::collections::HashMap<&str, &Request> =
        requests.iter().map(|request| (request.cell.id.as_str(), request)).collect();
    let mut skipped: Vec<(CellResult, &Request)> = Vec::new();
    for result in session.store.load(run)?.cells {
        let request = requests.get(result.id.as_str()).filter(|request| request.cell.impossible.is_none());
        if let Some(request) =
            request.filter(|_| result.verdict == Verdict::Skipped && lacks_gpu(&result.gfx))
        {
            skipped.push((result, request));
        }
    }
    if skipped.is_empty() || interrupt::requested() {
        return Ok(());
    }
    let (table, machine) = (config::targets()?, world.machine(&session.secrets));
    let mut scanner = EnvironmentScanner::new(&table);
    let say = |step: &str| session.listener.note(session.secrets.redact(step));
    for (mut result, Request { cell, locked, .. }) in skipped {
        say(&format!("inspecting {}", cell.title()));
        let mut inspect = || {
            let provisioner = machine.as_ref().map_err(|error| anyhow!("{error:#}"))?.provisioner(cell);
            let prepared =
                provisioner.prepare(&cell.environment, locked.as_deref(), &say)?.map_err(|refusal| {
                    anyhow!(
                        session
                            .rules
                            .diagnose_failure(&refusal.log, "the packages cannot be installed")
                            .error
                    )
                })?;
            let scan = scanner.scan(&*provisioner.runtime, cell, &prepared)?;
            anyhow::Ok((static_support(&scan, cell), prepared.environment))
        };
        let environment = match inspect() {
            _ if interrupt::requested() => break,
            Ok((support, environment)) => {
                let direct = environment.packages.iter().filter(|package| package.direct);
                result.versions =
                    direct.map(|package| (package.name.clone(), package.version.clone())).collect();
                (result.evidence, result.static_support) = (Some(Evidence::Static), support);
                Some(environment)
            }
            Err(error) => {
                let problem = session.secrets.redact(&format!("could not be inspected: {error:#}"));
                session.listener.warn(format_args!("{} {problem}", cell.id));
                result.error = Some(format!("{}; {problem}", result.error.unwrap_or_default()));
                None
            }
        };
        session.store.replace_result(run, &mut result, environment.as_deref())?;
    }
    Ok(())
}

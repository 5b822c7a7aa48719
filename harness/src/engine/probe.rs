//! Runs one job's probe in a prepared environment.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::gpus::Grant;
use super::log::Log;
use super::{Job, Machine, Observation};
use crate::environment::{Prepared, tools};
use crate::model::{Host, digest};
use crate::runtime::{Launch, Process, Role};
use crate::spec::{CellSpec, Program};
use crate::supervise::{self, Task};
use crate::template;

/// Two attempts with equal inputs differ only by chance.
pub fn inputs(cell: &CellSpec, prepared: &Prepared, host: &Host) -> String {
    let matters =
        |(name, value): &(&String, &Option<String>)| value.is_some() || prepared.base.env.contains_key(*name);
    let env: BTreeMap<_, _> = cell.env.iter().filter(matters).collect();
    let environment = (&prepared.key, &prepared.base.env, &*tools::VERSION);
    digest(&(environment, &cell.gfx, env, &cell.probe, &cell.container, cell.timeout_seconds, host.id()), 24)
}

/// Starts the supervisor, which waits for its task. So a container can start ahead of its turn.
pub fn start(machine: &Machine, cell: &CellSpec, prepared: &Prepared, grant: &Grant) -> Result<Process> {
    let runtime = &machine.provisioner(cell).runtime;
    let argv = tools::supervisor(&prepared.base_python, &runtime.system().cache);
    let role = Role::Probe { container: &cell.container, devices: &machine.gpus.devices(grant) };
    runtime.spawn(&Launch { base: &prepared.base, argv, role })
}

pub fn run(
    machine: &Machine,
    job: &Job,
    prepared: &Prepared,
    grant: &Grant,
    process: Process,
) -> Result<Observation> {
    let task = task(machine, &job.cell, prepared, grant)?;
    let unwritable = || format!("cannot write {}", job.log.display());
    let mut log = Log::create(&job.log, &machine.secrets, job.cell.backend() != crate::model::CPU)
        .with_context(unwritable)?;
    let ending = supervise::run(process, &task, &mut |bytes| log.push(bytes).with_context(unwritable));
    let said = log.finish().with_context(unwritable);
    let steers =
        |name: &str| name.starts_with("HSA_OVERRIDE_GFX_VERSION") || name.ends_with("_VISIBLE_DEVICES");
    let mut image_env = prepared.base.env.clone();
    image_env.retain(|name, _| job.cell.wants_gpu() && steers(name) && !job.cell.env.contains_key(name));
    Ok(Observation { ending: ending?, said: said?, image_env })
}

fn with_paths(text: &str, prepared: &Prepared) -> String {
    template::fill(text, |name| match name {
        "venv" => Some(prepared.prefix.clone()),
        "site_packages" => Some(prepared.site_packages.clone()),
        // The supervisor knows the value, and looks for this spelling.
        "inherited" => Some("{{ inherited }}".to_owned()),
        _ => None,
    })
}

/// The probe's program and arguments.
pub fn command(machine: &Machine, cell: &CellSpec, prepared: &Prepared) -> Result<Vec<String>> {
    let system = machine.provisioner(cell).runtime.system();
    let fill = |text: &String| with_paths(text, prepared);
    // Unbuffered, since a native crash flushes nothing.
    let python = |script: String| vec![prepared.python.clone(), "-u".to_owned(), script];
    let mut argv = match &cell.probe.program {
        Program::Builtin(name) => {
            let (file, args) = tools::builtin_command(name, &cell.probe, cell.backend());
            [python(format!("{}/probes/{file}", tools::folder(&system.cache))), args].concat()
        }
        Program::Script(name) => python(format!("./{name}")),
        Program::Command(words) => words.iter().map(fill).collect(),
        Program::Missing => bail!("the cell has no probe"),
    };
    argv.extend(cell.probe.args.iter().map(fill));
    Ok(argv)
}

pub(super) fn task(machine: &Machine, cell: &CellSpec, prepared: &Prepared, grant: &Grant) -> Result<Task> {
    let system = machine.provisioner(cell).runtime.system();
    let fill = |text: &String| with_paths(text, prepared);
    let mut env = cell.env.iter().map(|(name, value)| (name.clone(), value.as_ref().map(fill))).collect();
    if !system.contained {
        machine.gpus.confine(cell, grant, &mut env);
    }
    let python_folder = prepared.python.rsplit_once('/').map(|(folder, _)| folder.to_owned());
    Ok(Task {
        argv: command(machine, cell, prepared)?,
        env,
        files: cell.probe.files.clone(),
        venv: prepared.venv.clone(),
        path: python_folder
            .filter(|_| prepared.python != prepared.base_python || !system.contained)
            .into_iter()
            .collect(),
        seconds: cell.timeout_seconds,
        gpu: cell.wants_gpu(),
        scratch: system.scratch.clone(),
    })
}

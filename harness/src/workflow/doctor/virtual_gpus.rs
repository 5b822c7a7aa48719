//! Whether an image's own HIP runtime starts on a virtual GPU, and which targets it knows.

use std::sync::Arc;

use anyhow::Result;

use super::{Check, Status};
use crate::domain::diagnosis::Rules;
use crate::domain::knowledge::targets::Targets;
use crate::domain::model::CellResult;
use crate::domain::outcome::{End, Outcome};
use crate::domain::spec::{CellSpec, EnvironmentSpec, ImageSpec, Probe, Program};
use crate::domain::verdict;
use crate::execution::scheduler::{Event, Job, Pool, Scheduler};

const NAME: &str = "virtual GPU";
/// Every runtime knows it.
const TRIED: &str = "gfx1030";
const SECONDS: f64 = 60.0;

/// One check for each image that needs no building. `cells` are those of the matrix, if there is one.
pub fn check(pool: &Pool, table: &Targets, cells: &[CellSpec]) -> Vec<Check> {
    let mut images: Vec<&ImageSpec> = Vec::new();
    for image in cells.iter().filter(|cell| cell.wants_gpu()).map(|cell| &cell.environment.image) {
        images.extend((!matches!(image, ImageSpec::Build(_)) && !images.contains(&image)).then_some(image));
    }
    images.extend(cells.is_empty().then_some(&ImageSpec::Default));
    let check_image = |image: &ImageSpec| {
        let users: Vec<_> =
            cells.iter().filter(|cell| cell.wants_gpu() && cell.environment.image == *image).collect();
        match launch(pool, table, image) {
            Ok((result, outcome)) => describe(&result, &outcome, table, &users),
            Err(error) => Check::of_error(NAME, &error, "fix the problems that the other checks found"),
        }
    };
    images.into_iter().map(check_image).collect()
}

fn launch(pool: &Pool, table: &Targets, image: &ImageSpec) -> Result<(CellResult, Outcome)> {
    let cell = Arc::new(CellSpec {
        gfx: TRIED.into(),
        environment: EnvironmentSpec { image: image.clone(), ..Default::default() },
        probe: Arc::new(Probe { program: Program::Builtin("hip".to_owned()), ..Default::default() }),
        timeout_seconds: SECONDS,
        ..Default::default()
    });
    let folder = tempfile::tempdir()?;
    let (log, virtual_gpu) = (folder.path().join("log"), table.virtual_gpu(&cell.gfx));
    let job = Job { cell: Arc::clone(&cell), log: log.clone(), virtual_gpu, ..Default::default() };
    let mut outcome = Outcome::bare(End::Error("interrupted".to_owned()), jiff::Timestamp::now());
    pool.watch(&pool.submit(vec![job])?, &mut |event| {
        if let Event::Finished(_, finished) = event {
            outcome = *finished;
        }
        Ok(())
    })?;
    let read = || std::fs::read_to_string(&log).unwrap_or_default();
    Ok((verdict::judge(&cell, &outcome, &Rules::builtin(), read), outcome))
}

fn describe(result: &CellResult, outcome: &Outcome, table: &Targets, users: &[&CellSpec]) -> Check {
    let error = result.error.as_deref().unwrap_or("it launched no kernel");
    let Some(environment) = &outcome.environment else {
        let mend = "see the `python` check; `run` pulls an image that the engine lacks";
        return Check::problem(Status::Warning, NAME, format!("not checked: {error}"), mend);
    };
    let place = environment.image.as_ref().map_or("this host", |image| &image.name);
    if !result.is_good() || !result.launched_kernels() {
        let installs = |cell: &&CellSpec| {
            let EnvironmentSpec { packages, install, .. } = &cell.environment;
            !(packages.is_empty() && install.requirements.is_empty() && install.apt.is_empty())
        };
        let may_come_later = result.runtime.libraries.is_empty() && users.iter().any(installs);
        let status = if may_come_later { Status::Warning } else { Status::Failed };
        let mend = "use an image that has ROCm, or have the matrix install wheels that bring it";
        return Check::problem(status, NAME, format!("HIP does not start in {place}: {error}"), mend);
    }
    let fact = |name| result.facts.get(name).map_or("", String::as_str);
    let known: Vec<&str> = fact("known_targets").split(',').collect();
    let is_wanted = |name: &&str| users.is_empty() || users.iter().any(|cell| cell.gfx.as_str() == *name);
    let wanted = table.all().iter().map(|target| &*target.name).filter(is_wanted);
    let lacking: Vec<&str> = wanted.filter(|name| !known.contains(name)).collect();
    let works = format!("HIP {} in {place} starts and launches kernels", fact("hip"));
    if lacking.is_empty() {
        return Check::ok(NAME, works);
    }
    let found = format!("{works}; it does not know {}", lacking.join(", "));
    match users {
        [] => Check::ok(NAME, found),
        _ => Check::problem(
            Status::Warning,
            NAME,
            found,
            "use a newer ROCm, or those cells will not be judged",
        ),
    }
}

//! Turns a pasted bug report into a matrix.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use pep440_rs::Version;

use crate::domain::knowledge::targets::Targets;
use crate::domain::matrix::{Axis, Lookup, Point};
use crate::domain::names::Target;
use crate::domain::plan;
use crate::domain::spec::{Index, Install};
use crate::execution::config;
use crate::intake::import::{Draft, Report};
use crate::store::{Entry, Purpose, Store};
use crate::util::error::BadInput;
use crate::util::input;
use crate::workflow::events::Listener;
use crate::workflow::session::new_run_info;

const MAX_REPORT_BYTES: u64 = 8 << 20;

pub struct Options {
    /// The report. `-` is standard input.
    pub file: PathBuf,
    /// A folder for the matrix and the report's scripts, or the matrix's own path.
    pub out: Option<PathBuf>,
    pub force: bool,
    /// Keeps the reporter's failure.
    pub store: Option<PathBuf>,
    pub rules: Vec<PathBuf>,
}

pub fn import(options: &Options, listener: &dyn Listener) -> anyhow::Result<(Report, Draft)> {
    let (targets, rules) = (config::targets()?, config::rules(&options.rules)?);
    let report = Report::read(&read_report(&options.file)?, &targets, &rules)?;
    if report.is_empty() {
        listener.warn("no GPU, version or failure was recognised in this report");
    }
    let draft = match &options.out {
        Some(out) => save(&report, &targets, out, options.force, listener)?,
        None => Draft::new(&report, &targets, &[]),
    };
    if let Some(store) = &options.store {
        keep_result(&report, &draft, store, listener)?;
    }
    Ok((report, draft))
}

/// The reporter's machine is not this one, so `gfx = "host"` stays as it is.
struct NoWorld;

impl Lookup for NoWorld {
    fn releases(
        &self,
        package: &str,
        _: Option<&Index>,
        _: &Install,
        _: &[String],
    ) -> anyhow::Result<Vec<Version>> {
        bail!("an imported matrix has no range, but {package} has one")
    }

    fn host_targets(&self) -> anyhow::Result<Vec<Target>> {
        Ok(Vec::new())
    }
}

fn keep_result(report: &Report, draft: &Draft, store: &Path, listener: &dyn Listener) -> anyhow::Result<()> {
    let matrix = config::matrix_from_text(Path::new("matrix.toml"), &draft.toml, &NoWorld)?;
    let reporters = |axis: &Axis| {
        let label = draft.reported_cell.get(axis.name.as_str());
        let found = axis.values.iter().position(|value| Some(&value.label) == label);
        found.with_context(|| format!("the matrix lacks the reporter's {}", axis.name))
    };
    let cell = plan::spec(&matrix, &matrix.axes.iter().map(reporters).collect::<anyhow::Result<Point>>()?);
    let Some(mut result) = report.result(&cell) else {
        listener.warn("the report shows no failure, so no result was stored");
        return Ok(());
    };
    let store = Store::open(store)?;
    let mut info = new_run_info(&matrix);
    info.finished = Some(info.started);
    let run = store.begin_run(info, Purpose::Report, "")?;
    let host = report.host();
    let entry = Entry {
        position: 0,
        is_final: true,
        host: Some(&host),
        environment: None,
        spec: Some(&cell),
        secrets: &matrix.secrets,
    };
    store.add_result(&run, &mut result, &entry)?;
    listener.note(format_args!("stored the reported result of {} as cell {}", matrix.name, cell.id));
    Ok(())
}

fn read_report(path: &Path) -> Result<String, BadInput> {
    let text = input::read_text(path, MAX_REPORT_BYTES)?;
    if text.trim().is_empty() {
        return Err(BadInput::new(format!("{} is empty", path.display())));
    }
    if text.matches(['\0', '\u{fffd}']).count() * 5 > text.chars().count() {
        return Err(
            BadInput::new(format!("{} is not text", path.display())).hint("save the report as UTF-8 text")
        );
    }
    Ok(text)
}

fn save(
    report: &Report,
    targets: &Targets,
    out: &Path,
    force: bool,
    listener: &dyn Listener,
) -> anyhow::Result<Draft> {
    let names_file = out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    let matrix = if names_file { out.to_owned() } else { out.join("matrix.toml") };
    let folder = matrix.parent().unwrap_or(Path::new(""));
    let stem =
        out.file_stem().filter(|_| names_file).map(|stem| format!("{}-", stem.display())).unwrap_or_default();
    let name = |(index, script): (usize, &crate::intake::import::Script)| match index {
        0 => format!("{stem}reported.{}", script.extension),
        _ => format!("{stem}reported-{}.{}", index + 1, script.extension),
    };
    let names: Vec<String> = report.scripts.iter().enumerate().map(name).collect();
    let draft = Draft::new(report, targets, &names);
    let scripts = names.iter().zip(&report.scripts).map(|(name, script)| (folder.join(name), &script.text));
    let files: Vec<_> = [(matrix.clone(), &draft.toml)].into_iter().chain(scripts).collect();
    if let Some((path, _)) = files.iter().find(|(path, _)| !force && path.symlink_metadata().is_ok()) {
        return Err(BadInput::new(format!("{} exists", path.display()))
            .hint("pass --force to replace it")
            .into());
    }
    fs::create_dir_all(folder)
        .map_err(|error| BadInput::new(format!("cannot make the folder {}: {error}", folder.display())))?;
    for (path, text) in &files {
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
        let warning =
            if *path == matrix { "" } else { " (a stranger's script: read it before you enable it)" };
        listener.note(format_args!("wrote {}{warning}", path.display()));
    }
    if !report.questions.is_empty() {
        listener.note(format_args!("Still to ask:\n  - {}", report.questions.join("\n  - ")));
    }
    Ok(draft)
}

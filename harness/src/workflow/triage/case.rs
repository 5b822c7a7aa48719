//! The folder of one triage: its matrix, which grows as the search learns more, and the runs of the reporter's cell.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Options;
use crate::domain::knowledge::targets::Targets;
use crate::domain::matrix::{Matrix, Point};
use crate::domain::model::CellResult;
use crate::domain::reproduction::{Likeness, likeness};
use crate::execution::config;
use crate::intake::import::{Choices, Draft, Report};
use crate::store::{Purpose, Run};
use crate::util::digest::digest;
use crate::util::error::BadInput;
use crate::workflow::import;
use crate::workflow::runner::Request;
use crate::workflow::session::{Session, new_run_info};
use crate::workflow::world::World;

const MATRIX: &str = "matrix.toml";
/// Holds a digest of each file as it was written, by which an edited one is told.
const WRITTEN: &str = ".written";

pub struct Case<'a> {
    options: &'a Options,
    report: &'a Report,
    targets: &'a Targets,
    world: &'a World<'a>,
    pub choices: Choices,
    pub draft: Draft,
}

/// One run of the reporter's cell.
pub struct Attempt<'a> {
    pub session: Session<'a>,
    pub run: Run,
    pub result: CellResult,
    pub shows_the_failure: bool,
}

impl<'a> Case<'a> {
    pub fn open(
        options: &'a Options,
        report: &'a Report,
        targets: &'a Targets,
        world: &'a World<'a>,
        choices: Choices,
    ) -> Result<Case<'a>> {
        let choices = Choices { script_files: import::script_names(report, ""), ..choices };
        let mut case = Case { options, report, targets, world, choices, draft: Draft::default() };
        let written = fs::read_to_string(options.out.join(WRITTEN)).unwrap_or_default();
        for (path, _) in case.files().iter().filter(|_| !options.force) {
            let is_ours = fs::read_to_string(path).is_ok_and(|text| written.contains(&digest(&text, 16)));
            if path.symlink_metadata().is_ok() && !is_ours {
                return Err(BadInput::new(format!(
                    "{} exists, and is not as triage left it",
                    path.display()
                ))
                .hint("pass --force to replace it, or run it with `gfxmatrix run`")
                .into());
            }
        }
        let out = &options.out;
        fs::create_dir_all(out)
            .map_err(|error| BadInput::new(format!("cannot make the folder {}: {error}", out.display())))?;
        case.change(|_| {})?;
        Ok(case)
    }

    pub fn matrix_path(&self) -> PathBuf {
        self.options.out.join(MATRIX)
    }

    fn files(&self) -> Vec<(PathBuf, &String)> {
        let scripts = self.choices.script_files.iter().zip(&self.report.scripts);
        let scripts = scripts.map(|(name, script)| (self.options.out.join(name), &script.text));
        [(self.matrix_path(), &self.draft.toml)].into_iter().chain(scripts).collect()
    }

    /// Writes the matrix again, with other choices.
    pub fn change(&mut self, change: impl FnOnce(&mut Choices)) -> Result<()> {
        change(&mut self.choices);
        self.draft = Draft::new(self.report, self.targets, &self.choices);
        let mut files = self.files();
        let digests = files.iter().map(|(_, text)| digest(text, 16) + "\n").collect();
        files.push((self.options.out.join(WRITTEN), &digests));
        for (path, text) in files {
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    pub fn has_probe(&self) -> bool {
        self.draft.reported_cell.contains_key("probe")
    }

    /// The matrix, and the reporter's cell in it.
    pub fn load(&self) -> Result<(Matrix, Point)> {
        let matrix = config::matrix(&self.matrix_path(), self.world)?;
        let point = import::reporters_point(&matrix, &self.draft)?;
        Ok((matrix, point))
    }

    pub fn attempt(&self) -> Result<Attempt<'a>> {
        let (matrix, point) = self.load()?;
        let session = Session::open(&self.matrix_path().into(), &matrix, self.world, &self.options.store)?;
        let reported = import::keep_result(self.report, (&matrix, &point), &session.store)?;
        let mut run = session.store.begin_run(new_run_info(&matrix), Purpose::Run, "triage")?;
        let _in_progress = session.store.hold(&run)?;
        let results = session.runner().run(&run, &[Request::new(&matrix, 0, &point)])?;
        let result = results.into_iter().flatten().next().context("the run was interrupted")?;
        run.info.finished = Some(jiff::Timestamp::now());
        session.store.update_run(&run)?;
        let shows_the_failure = match &reported {
            Some(reported) => likeness(reported, &result) != Likeness::Different,
            None => result.is_bad() && result.verdict.probe_ran(),
        };
        Ok(Attempt { session, run, result, shows_the_failure })
    }
}

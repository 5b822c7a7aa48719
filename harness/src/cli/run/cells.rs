//! Which cells a command takes: the selection, read through a lock, cut to a shard.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cli::options::Selection;
use crate::domain::matrix::{Lookup, Matrix, Point};
use crate::domain::model::Shard;
use crate::domain::plan::shard::Part;
use crate::workflow::lock::{Answers, Asking, Lock, Places};
use crate::workflow::runner::Request;

#[derive(clap::Args)]
pub struct CellArgs {
    #[command(flatten)]
    pub selection: Selection,
    /// Take only the Kth of N even parts of the cells
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Part>,
    /// Resolve nothing: take ranges, images and packages from this lock
    #[arg(long, value_name = "FILE")]
    pub lock: Option<PathBuf>,
}

pub struct Cells {
    pub matrix: Matrix,
    /// The whole plan, of which a shard has a part.
    pub plan: Vec<Point>,
    /// Where the cells to take are in the plan.
    pub positions: Vec<usize>,
    pub shard: Option<Shard>,
    /// The lock that is replayed.
    pub lock: Option<Lock>,
    pub answers: Answers,
    pub places: Places,
}

impl CellArgs {
    pub fn load(&self, path: &Path, world: &dyn Lookup) -> Result<Cells> {
        let (lock, places) = (self.lock.as_deref().map(Lock::read).transpose()?, Places::of_matrix(path));
        let asking = Asking::new(world, lock.as_ref(), &places);
        let matrix = Matrix::load(path, &asking)?;
        let answers = asking.into_answers();
        let plan = self.selection.points(&matrix)?;
        let positions =
            self.shard.map_or_else(|| (0..plan.len()).collect(), |part| part.positions(&matrix, &plan));
        let shard = self.shard.map(|part| part.describe(&matrix, &plan));
        let cells = Cells { matrix, plan, positions, shard, lock, answers, places };
        for warning in cells.matrix.override_warnings(&cells.points()) {
            crate::cli::output::message(format_args!("warning: {warning}"));
        }
        Ok(cells)
    }
}

impl Cells {
    pub fn points(&self) -> Vec<&Point> {
        self.positions.iter().map(|at| &self.plan[*at]).collect()
    }

    pub fn requests(&self, repeat: u32) -> Result<Vec<Request>> {
        let request = |at: &usize| Request { repeat, ..Request::new(&self.matrix, *at, &self.plan[*at]) };
        let mut requests: Vec<Request> = self.positions.iter().map(request).collect();
        if let Some(lock) = &self.lock {
            lock.apply(&mut requests, &self.places)?;
        }
        Ok(requests)
    }
}

//! Flags that several commands share.

use std::path::PathBuf;

use anyhow::Result;

use crate::domain::matrix::{Matrix, Point};
use crate::domain::plan;
use crate::store::{Purpose, Run, Store};
use crate::util::error::BadInput;

pub fn axis_and_value(text: &str) -> Result<(String, String), String> {
    let (axis, value) = text.split_once('=').ok_or("write it as AXIS=VALUE")?;
    Ok((axis.to_owned(), value.to_owned()))
}

#[derive(clap::Args)]
pub struct StoreArgs {
    /// The folder that keeps results and logs
    #[arg(long, value_name = "DIR", default_value = ".gfxmatrix")]
    pub store: PathBuf,
}

#[derive(clap::Args)]
pub struct StoredRunArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// The run's id, or a matrix's name for its last run [default: the last run]
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
}

impl StoredRunArgs {
    /// The newest such run, of the first of the `purposes` that has one.
    pub fn find(&self, purposes: &[Purpose]) -> Result<(Store, Run)> {
        let store = Store::open_existing(&self.store.store)?;
        let is_wanted =
            |run: &Run| self.run.as_ref().is_none_or(|name| run.info.id == *name || run.info.matrix == *name);
        for &purpose in purposes {
            if let Some(run) = store.runs(purpose, None)?.into_iter().find(is_wanted) {
                return Ok((store, run));
            }
        }
        let named = self.run.as_ref().map_or(String::new(), |name| format!(" `{name}`"));
        Err(BadInput::new(format!("the store has no run{named}"))
            .hint("a run's id is in its results.json")
            .into())
    }
}

#[derive(clap::Args)]
pub struct Selection {
    /// Keep only the cells with this value; several values of one axis match any of them
    #[arg(long, value_name = "AXIS=VALUE", value_parser = axis_and_value)]
    pub only: Vec<(String, String)>,
    /// Sample the matrix, so that every combination of T axes' values is in some cell
    #[arg(long, value_name = "T", value_parser = clap::value_parser!(u16).range(1..))]
    pub strength: Option<u16>,
}

impl Selection {
    pub fn points(&self, matrix: &Matrix) -> Result<Vec<Point>> {
        let only = matrix.condition(&self.only)?;
        let points = match self.strength {
            Some(strength) => plan::sample(matrix, &only, strength.into())?,
            None => plan::points(matrix, &only)?,
        };
        if points.is_empty() {
            let cause = if self.only.is_empty() {
                "the [[exclude]] rules drop every cell"
            } else {
                "no cell matches --only"
            };
            let hint = "each --only narrows the choice, and excluded cells are never chosen";
            return Err(BadInput {
                message: cause.to_owned(),
                hint: (!self.only.is_empty()).then(|| hint.to_owned()),
            }
            .into());
        }
        Ok(points)
    }
}

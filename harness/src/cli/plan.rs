//! `gfxmatrix plan`: lists the cells.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;

use super::output;
use super::run::cells::CellArgs;
use super::session::{EngineArgs, World};
use crate::domain::exit::Exit;
use crate::domain::matrix::{Matrix, Point};
use crate::domain::model::AxisKind;
use crate::domain::names::Target;
use crate::domain::plan;

/// Cells are formatted a block at a time, so that memory does not grow with the text.
const BLOCK: usize = 8192;

#[derive(clap::Args)]
pub struct Args {
    matrix: PathBuf,
    #[command(flatten)]
    cells: CellArgs,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print a GitHub Actions matrix with one job for each gfx value
    #[arg(long, conflicts_with = "json")]
    github: bool,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args) -> Result<Exit> {
    let cells = args.cells.load(&args.matrix, &World::new(&args.engine))?;
    let (matrix, points) = (&cells.matrix, cells.points());
    let write = match (args.json, args.github) {
        (true, _) => write_json,
        (_, true) => write_github,
        _ => write_text,
    };
    output::stream(|out| write(out, matrix, &points))?;
    let sampled = match (args.cells.shard, args.cells.selection.strength) {
        (Some(_), _) => format!(" of {}", cells.plan.len()),
        (_, Some(_)) => format!(" of {}", plan::product_size(matrix)),
        _ => String::new(),
    };
    output::message(format_args!(
        "{}{sampled} {}",
        points.len(),
        if points.len() == 1 && sampled.is_empty() { "cell" } else { "cells" }
    ));
    Ok(Exit::Success)
}

/// Writes each cell as `frame(id, pairs)`, where `pair` has formatted each value once.
fn write_cells(
    out: &mut dyn Write,
    (matrix, points): (&Matrix, &[&Point]),
    pair: impl Fn(&str, &str) -> String,
    frame: impl Fn(&str, Vec<&str>) -> String + Sync,
    separator: &str,
) -> std::io::Result<()> {
    let pairs: Vec<Vec<String>> = matrix
        .axes
        .iter()
        .map(|axis| axis.values.iter().map(|value| pair(&axis.name, &value.label)).collect())
        .collect();
    let cell = |point: &&Point| {
        frame(&plan::id(matrix, point), point.iter().zip(&pairs).map(|(at, pairs)| &*pairs[*at]).collect())
    };
    for (number, block) in points.chunks(BLOCK).enumerate() {
        let text = block.par_iter().map(cell).collect::<Vec<_>>().join(separator);
        write!(out, "{}{text}", if number > 0 { separator } else { "" })?;
    }
    writeln!(out)
}

fn write_text(out: &mut dyn Write, matrix: &Matrix, points: &[&Point]) -> std::io::Result<()> {
    let pair = |axis: &str, value: &str| {
        crate::util::text::printable(&crate::util::shell_words::quote(&format!("{axis}={value}")))
    };
    write_cells(out, (matrix, points), pair, |id, pairs| format!("{id}  {}", pairs.join("  ")), "\n")
}

fn write_json(out: &mut dyn Write, matrix: &Matrix, points: &[&Point]) -> std::io::Result<()> {
    let pair = |axis: &str, value: &str| {
        format!("{}: {}", serde_json::Value::from(axis), serde_json::Value::from(value))
    };
    let frame =
        |id: &str, pairs: Vec<&str>| format!(r#"  {{"id": "{id}", "axes": {{{}}}}}"#, pairs.join(", "));
    writeln!(out, r#"{{"name": {}, "cells": ["#, serde_json::Value::from(matrix.name.as_str()))?;
    write_cells(out, (matrix, points), pair, frame, ",\n")?;
    writeln!(out, "]}}")
}

/// One line, as `$GITHUB_OUTPUT` takes it. `only` is the flag's value that selects the job's cells;
/// it is empty where the matrix has no gfx axis, and so one job runs them all.
fn write_github(out: &mut dyn Write, matrix: &Matrix, points: &[&Point]) -> std::io::Result<()> {
    let axis = matrix.axes.iter().position(|axis| axis.kind == AxisKind::Gfx);
    let mut counts: BTreeMap<Option<&str>, usize> = BTreeMap::new();
    for point in points {
        *counts.entry(axis.map(|at| &*matrix.axes[at].values[point[at]].label)).or_default() += 1;
    }
    let job = |(gfx, cells): (Option<&str>, usize)| {
        let only = gfx.map_or(String::new(), |gfx| format!("gfx={gfx}"));
        serde_json::json!({"gfx": gfx.unwrap_or(Target::Cpu.as_str()), "only": only, "cells": cells})
    };
    writeln!(out, "{}", serde_json::json!({"include": counts.into_iter().map(job).collect::<Vec<_>>()}))
}

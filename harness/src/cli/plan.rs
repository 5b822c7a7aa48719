//! `gfxmatrix plan`: lists the cells.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use rayon::prelude::*;

use super::options::Selection;
use super::output;
use super::session::{self, EngineArgs, World};
use crate::exit::Exit;
use crate::matrix::{Matrix, Point};
use crate::plan;

/// Cells are formatted a block at a time, so that memory does not grow with the text.
const BLOCK: usize = 8192;

#[derive(clap::Args)]
pub struct Args {
    matrix: PathBuf,
    #[command(flatten)]
    selection: Selection,
    /// Let `gfx = "host"` stand for this GPU
    #[arg(long, value_name = "GFX", value_parser = session::target, value_delimiter = ',')]
    simulate: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<Exit> {
    let engine = EngineArgs { simulate: args.simulate, ..Default::default() };
    let matrix = Matrix::load(&args.matrix, &World::new(&engine))?;
    let points = args.selection.points(&matrix)?;
    output::stream(|out| {
        if args.json { write_json(out, &matrix, &points) } else { write_text(out, &matrix, &points) }
    })?;
    let sampled =
        args.selection.strength.map_or(String::new(), |_| format!(" of {}", plan::product_size(&matrix)));
    output::message(format_args!(
        "{}{sampled} {}",
        points.len(),
        if points.len() == 1 { "cell" } else { "cells" }
    ));
    Ok(Exit::Success)
}

/// Writes each cell as `frame(id, pairs)`, where `pair` has formatted each value once.
fn write_cells(
    out: &mut dyn Write,
    (matrix, points): (&Matrix, &[Point]),
    pair: impl Fn(&str, &str) -> String,
    frame: impl Fn(&str, Vec<&str>) -> String + Sync,
    separator: &str,
) -> std::io::Result<()> {
    let pairs: Vec<Vec<String>> = matrix
        .axes
        .iter()
        .map(|axis| axis.values.iter().map(|value| pair(&axis.name, &value.label)).collect())
        .collect();
    let cell = |point: &Point| {
        frame(&plan::id(matrix, point), point.iter().zip(&pairs).map(|(at, pairs)| &*pairs[*at]).collect())
    };
    for (number, block) in points.chunks(BLOCK).enumerate() {
        let text = block.par_iter().map(cell).collect::<Vec<_>>().join(separator);
        write!(out, "{}{text}", if number > 0 { separator } else { "" })?;
    }
    writeln!(out)
}

fn write_text(out: &mut dyn Write, matrix: &Matrix, points: &[Point]) -> std::io::Result<()> {
    let pair = |axis: &str, value: &str| output::printable(&crate::shell::quote(&format!("{axis}={value}")));
    write_cells(out, (matrix, points), pair, |id, pairs| format!("{id}  {}", pairs.join("  ")), "\n")
}

fn write_json(out: &mut dyn Write, matrix: &Matrix, points: &[Point]) -> std::io::Result<()> {
    let pair = |axis: &str, value: &str| {
        format!("{}: {}", serde_json::Value::from(axis), serde_json::Value::from(value))
    };
    let frame =
        |id: &str, pairs: Vec<&str>| format!(r#"  {{"id": "{id}", "axes": {{{}}}}}"#, pairs.join(", "));
    writeln!(out, r#"{{"name": {}, "cells": ["#, serde_json::Value::from(matrix.name.as_str()))?;
    write_cells(out, (matrix, points), pair, frame, ",\n")?;
    writeln!(out, "]}}")
}

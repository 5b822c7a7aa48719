//! `gfxmatrix init` and `gfxmatrix schema`: help with writing a matrix.

use std::path::PathBuf;

use anyhow::Result;

use super::output;
use crate::domain::exit::Exit;
use crate::workflow::init;

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or a folder for it; `-` prints it
    #[arg(default_value = "matrix.toml")]
    path: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

pub fn execute(args: Args) -> Result<Exit> {
    if args.path.as_os_str() == "-" {
        output::data(init::FIRST_MATRIX.trim_end())?;
        return Ok(Exit::Success);
    }
    let path = init::write_first_matrix(args.path, args.force)?;
    let path = path.to_string_lossy();
    output::message(format_args!(
        "wrote {path}\nnext: gfxmatrix run {} --out report",
        crate::util::shell_words::quote(&path)
    ));
    Ok(Exit::Success)
}

pub fn print_schema() -> Result<Exit> {
    output::data(init::SCHEMA.trim_end())?;
    Ok(Exit::Success)
}

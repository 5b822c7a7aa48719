//! `gfxmatrix init` and `gfxmatrix schema`: help with writing a matrix.

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::output;
use crate::domain::exit::Exit;
use crate::util::error::BadInput;

const FIRST_MATRIX: &str = include_str!("../../data/first-matrix.toml");
const SCHEMA: &str = include_str!("../../../matrices/matrix.schema.json");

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
        output::data(FIRST_MATRIX.trim_end())?;
        return Ok(Exit::Success);
    }
    let path = if args.path.is_dir() { args.path.join("matrix.toml") } else { args.path };
    let folder = path.parent().unwrap_or(&path);
    let file = std::fs::create_dir_all(folder).and_then(|()| {
        std::fs::File::options().write(true).truncate(true).create(true).create_new(!args.force).open(&path)
    });
    match file {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(BadInput::new(format!("{} exists", path.display()))
                .hint("name another file, or pass --force")
                .into())
        }
        file => {
            file.and_then(|mut file| file.write_all(FIRST_MATRIX.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
            let path = path.to_string_lossy();
            output::message(format_args!(
                "wrote {path}\nnext: gfxmatrix run {} --out report",
                crate::util::shell_words::quote(&path)
            ));
            Ok(Exit::Success)
        }
    }
}

pub fn print_schema() -> Result<Exit> {
    output::data(SCHEMA.trim_end())?;
    Ok(Exit::Success)
}

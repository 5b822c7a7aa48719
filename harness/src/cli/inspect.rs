//! `inspect`: the gfx targets that a library, wheel, folder, image or cell carries.

use std::path::PathBuf;

use anyhow::Result;

use super::engine::EngineArgs;
use super::options::StoreArgs;
use super::output;
use crate::domain::exit::Exit;
use crate::report::libraries;
use crate::workflow::events::Listener;
use crate::workflow::inspect;
use crate::workflow::inspect::Subject;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("subject").required(true)))]
pub struct Args {
    /// A library, code object, kpack archive, wheel, tar file or folder; `-` for a tar stream
    #[arg(group = "subject")]
    path: Option<PathBuf>,
    /// Read an image on the Docker engine instead; nothing in it runs
    #[arg(long, value_name = "NAME", group = "subject")]
    image: Option<String>,
    /// Read a cell's packages and its image's ROCm instead; --target defaults to the cell's
    #[arg(long, value_name = "ID", group = "subject")]
    cell: Option<String>,
    /// Say whether each library has code for this GPU: gfx1031, gfx90a:xnack- or "RX 6700 XT"
    #[arg(long, visible_alias = "gfx")]
    target: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn execute(args: Args, listener: &dyn Listener) -> Result<Exit> {
    let subject = match (args.image, args.cell) {
        (Some(image), _) => Subject::Image(image),
        (_, Some(id)) => Subject::Cell { store: args.store.store, id },
        _ => Subject::Path(args.path.unwrap_or_default()),
    };
    let (scan, support) = inspect::scan(subject, args.target.as_deref(), args.engine.into(), listener)?;
    match support {
        support if args.json => output::json(&libraries::json(&scan, support))?,
        Some(support) => output::data(libraries::support_table(&support))?,
        None => output::data(libraries::targets_table(&scan))?,
    }
    Ok(Exit::Success)
}

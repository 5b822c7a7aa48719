//! The indexes that the host or the matrix is set up to use, and no others.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{Check, Status};
use crate::domain::spec::{CellSpec, Index, Install};
use crate::execution::index::Client;
use crate::util::secrets::without_login;

/// What to ask an index that need hold no package in particular.
const ANY_PACKAGE: &str = "pip";

pub fn check(client: &Client, cells: &[CellSpec]) -> Vec<Check> {
    // With each, a package that it must hold.
    let mut used: BTreeMap<Index, Option<&str>> = BTreeMap::new();
    let of_host = Install::default();
    let mut installs: Vec<&Install> = cells.iter().map(|cell| &cell.environment.install).collect();
    installs.extend(cells.is_empty().then_some(&of_host));
    installs.dedup();
    used.extend(
        installs.iter().flat_map(|install| client.settings.all_indexes(install)).map(|index| (index, None)),
    );
    for (name, package) in cells.iter().flat_map(|cell| &cell.environment.packages) {
        used.extend(package.index.clone().map(|index| (index, Some(name.as_str()))));
    }
    // A target with no family leaves its index unnamed.
    used.retain(|index, _| !index.url.contains("{{"));
    if used.is_empty() {
        return vec![Check::ok("indexes", "none is used")];
    }
    used.par_iter().map(|(index, package)| ask(client, index, *package)).collect()
}

fn ask(client: &Client, index: &Index, needed: Option<&str>) -> Check {
    let url = without_login(&index.url);
    match (client.releases(needed.unwrap_or(ANY_PACKAGE), std::slice::from_ref(index), &[]), needed) {
        (Err(error), _) => Check::of_error("indexes", &error, "check its address, or try again later"),
        (Ok(releases), Some(package)) if releases.is_empty() => {
            let mend = "check the index's name, its ROCm version and the GPU's family";
            Check::problem(Status::Failed, "indexes", format!("{url} has no {package}"), mend)
        }
        (Ok(_), Some(package)) => Check::ok("indexes", format!("{url} has {package}")),
        (Ok(_), None) => Check::ok("indexes", format!("{url} answers")),
    }
}

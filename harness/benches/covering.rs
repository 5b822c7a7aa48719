//! Sizes and times of covering arrays: `cargo bench --features internals --bench covering`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Instant;

use gfxmatrix::internals::covering_array;

/// Each model is a list of (values, axes with that many).
type Model = &'static [(usize, usize)];

/// PICT's sizes are from pairwise.org.
const PAIRWISE: [(Model, usize); 6] = [
    (&[(3, 4)], 9),
    (&[(3, 13)], 18),
    (&[(4, 15), (3, 17), (2, 29)], 37),
    (&[(4, 1), (3, 39), (2, 35)], 27),
    (&[(2, 100)], 15),
    (&[(10, 20)], 210),
];
/// A model, a strength, and how many of the first axes are costly.
const OTHERS: [(Model, usize, usize); 6] = [
    (&[(3, 4), (6, 1), (5, 1)], 2, 4),
    (&[(17, 1), (4, 1), (3, 2), (8, 1), (2, 4)], 2, 4),
    (&[(2, 5), (4, 4)], 2, 5),
    (&[(3, 13)], 3, 0),
    (&[(2, 700)], 2, 0),
    (&[(500, 3)], 2, 0),
];

fn main() -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "| Model | Strength | Rows | PICT | Environments | Seconds |\n|---|---|---|---|---|---|")?;
    let pairwise = PAIRWISE.map(|(model, pict)| (model, 2, 0, pict.to_string()));
    let others = OTHERS.map(|(model, strength, costly)| (model, strength, costly, String::new()));
    for (model, strength, costly, pict) in pairwise.into_iter().chain(others) {
        let sizes: Vec<usize> = model.iter().flat_map(|(size, axes)| vec![*size; *axes]).collect();
        let start = Instant::now();
        let rows = covering_array(&sizes, strength, &[], &Vec::from_iter(0..costly))?;
        let seconds = start.elapsed().as_secs_f64();
        let count =
            |rows: &[Vec<usize>]| rows.iter().map(|row| &row[..costly]).collect::<BTreeSet<_>>().len();
        let environments = match costly {
            0 => String::new(),
            _ => {
                format!("{}, down from {}", count(&rows), count(&covering_array(&sizes, strength, &[], &[])?))
            }
        };
        let name: Vec<String> = model.iter().map(|(size, axes)| format!("{size}^{axes}")).collect();
        writeln!(
            out,
            "| {} | {strength} | {} | {pict} | {environments} | {seconds:.2} |",
            name.join(" "),
            rows.len()
        )?;
    }
    Ok(())
}

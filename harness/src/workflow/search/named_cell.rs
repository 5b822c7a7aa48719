//! Reads `--good` and `--bad`.

use anyhow::Result;

use crate::domain::matrix::{Matrix, Point};
use crate::util::error::BadInput;

/// The one cell that a flag's pairs name. An axis that they leave out has its value in `rest`.
pub fn named_cell(
    matrix: &Matrix,
    flag: &str,
    pairs: &[(String, String)],
    rest: Option<&Point>,
) -> Result<Point, BadInput> {
    let named = matrix.condition(pairs)?.0;
    let (mut point, mut missing) = (Vec::new(), Vec::new());
    for (at, axis) in matrix.axes.iter().enumerate() {
        match (named.get(&at).map(Vec::from_iter).as_deref(), rest) {
            (Some(&[&value]), _) => point.push(value),
            (Some(values), _) => {
                let message = format!("{flag} names {} values of the axis `{}`", values.len(), axis.name);
                return Err(BadInput::new(message).hint("a cell has one value on each axis"));
            }
            (None, Some(rest)) => point.push(rest[at]),
            (None, None) if axis.listed == 1 => point.push(0),
            (None, None) => missing.push(axis),
        }
    }
    if let [first, ..] = missing[..] {
        let names: Vec<String> = missing.iter().take(10).map(|axis| format!("`{}`", axis.name)).collect();
        let more = if missing.len() > names.len() { ", and more" } else { "" };
        let example = format!("{}={}", first.name, first.values[0].label);
        return Err(BadInput::new(format!("{flag} does not give the value of {}{more}", names.join(", ")))
            .hint(format!(
                "each axis with several values needs one, such as {flag} {}",
                crate::util::shell_words::quote(&example)
            )));
    }
    if matrix.is_excluded(&point) && !matrix.included.contains(&point) {
        return Err(BadInput::new(format!("an [[exclude]] rule drops the cell that {flag} names"))
            .hint("name another cell, or change the rule"));
    }
    Ok(point)
}

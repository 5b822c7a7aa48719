//! Finds the cells that make a GPU pose as one of another generation, which can hang it.

use std::collections::BTreeMap;

use super::{Matrix, Point};
use crate::domain::knowledge::targets::{OVERRIDE, crosses_generations};
use crate::domain::names::Target;
use crate::util::error::Hinted;
use crate::util::text::counted_as;

impl Matrix {
    /// One warning for each such pair of a target and an override among these cells.
    pub fn override_warnings(&self, points: &[&Point]) -> Vec<String> {
        let axes_that = |sets: fn(&super::Settings) -> bool| -> Vec<usize> {
            let does = |at: &usize| self.axes[*at].values.iter().any(|value| sets(&value.settings));
            (0..self.axes.len()).filter(does).collect()
        };
        let overriding = axes_that(|settings| settings.env.contains_key(OVERRIDE));
        let targeting = axes_that(|settings| settings.gfx.is_some());
        let mut counts: BTreeMap<(&Target, &str), usize> = BTreeMap::new();
        for point in points {
            let settings = |at: &usize| &self.axes[*at].values[point[*at]].settings;
            let value = overriding.iter().find_map(|at| settings(at).env.get(OVERRIDE)?.as_deref());
            if let Some(pair) = targeting.iter().find_map(|at| settings(at).gfx.as_ref()).zip(value) {
                *counts.entry(pair).or_default() += 1;
            }
        }
        counts.retain(|(target, value), _| crosses_generations(target, value));
        let warning = |((target, value), count): ((&Target, &str), usize)| {
            let cells = counted_as(count, "cell sets", "cells set");
            let message = format!(
                "{cells} {OVERRIDE}={value} on {target}, a GPU of another generation, which can hang it"
            );
            Hinted::new(message).hint("drop that pair with an [[exclude]] rule").to_string()
        };
        counts.into_iter().map(warning).collect()
    }
}

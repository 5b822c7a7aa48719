//! A run's `results.json`.

use serde_json::Value;

pub struct Results(pub Value);

impl Results {
    pub fn cells(&self) -> &[Value] {
        self.0["cells"].as_array().unwrap()
    }

    pub fn verdicts(&self) -> Vec<&str> {
        self.cells().iter().map(|cell| cell["verdict"].as_str().unwrap()).collect()
    }

    /// The one cell with these values, written as `a=1 b=2`.
    #[track_caller]
    pub fn cell(&self, values: &str) -> &Value {
        let has = |cell: &Value, pair: &str| {
            pair.split_once('=').is_some_and(|(axis, value)| cell["axes"][axis] == value)
        };
        let found: Vec<&Value> = self
            .cells()
            .iter()
            .filter(|cell| values.split_whitespace().all(|pair| has(cell, pair)))
            .collect();
        assert_eq!(found.len(), 1, "cells with {values} in {:#}", self.0["cells"]);
        found[0]
    }

    pub fn environment(&self, cell: &Value) -> &Value {
        &self.0["environments"][cell["environment"].as_str().unwrap()]
    }

    #[track_caller]
    pub fn package(&self, cell: &Value, name: &str) -> &Value {
        let packages = self.environment(cell)["packages"].as_array().unwrap();
        packages
            .iter()
            .find(|package| package["name"] == name)
            .unwrap_or_else(|| panic!("no {name} in {packages:#?}"))
    }
}

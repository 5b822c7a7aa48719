//! The reporter's failure as a result, to be shown beside measured ones.

use super::Report;
use crate::domain::gpu::Gpu;
use crate::domain::model::{CellResult, Evidence, Host};
use crate::domain::spec::CellSpec;

impl Report {
    /// Null for a report that shows no failure: silence is no pass.
    pub fn result(&self, cell: &CellSpec) -> Option<CellResult> {
        let kind = self.kind.as_deref()?;
        let verdict = self.verdict;
        let rocm = self.facts.rocm.iter().map(|rocm| ("rocm".to_owned(), rocm.clone()));
        Some(CellResult {
            id: cell.id.clone(),
            axes: cell.axes.clone(),
            gfx: cell.gfx.clone(),
            verdict,
            evidence: Some(Evidence::Reported),
            kind: self.kind.clone(),
            error: self.error.clone(),
            signature: Some(verdict.sign(self.signature.as_deref().unwrap_or(kind))),
            versions: self.facts.packages.clone(),
            env: self.facts.env.clone(),
            facts: rocm.chain(self.context.clone()).collect(),
            gpus: self.gpus().into_iter().filter(|gpu| gpu.target == cell.gfx).collect(),
            ..Default::default()
        })
    }

    pub fn host(&self) -> Host {
        let context = |name: &str| self.context.get(name).cloned().unwrap_or_default();
        Host {
            name: "the reporter's machine".to_owned(),
            os: context("os"),
            kernel: context("kernel"),
            driver: self.facts.driver.clone(),
            gpus: self.gpus(),
            ..Default::default()
        }
    }

    fn gpus(&self) -> Vec<Gpu> {
        self.facts
            .gfx
            .iter()
            .map(|target| Gpu { target: target.as_str().into(), ..Default::default() })
            .collect()
    }
}

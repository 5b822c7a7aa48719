//! Tells a search whether a cell is good or bad by one of its metrics.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::Result;

use super::turns::{Purpose, Turns};
use crate::domain::blame::Edge;
use crate::domain::metrics::{Comparison, Finding, Gap, Rule, Side, hardware};
use crate::domain::model::{CellResult, Search, StepOutcome, Suspect, Verdict};
use crate::domain::names::{AxisName, Signature};
use crate::report::metrics::words;
use crate::workflow::runner::Request;
use crate::workflow::search::Searcher;
use crate::workflow::search::trials::Trials;

/// Names a cell by what went into it, since a search reaches one cell under several names.
type Inputs = Option<String>;

pub struct Gauge {
    metric: String,
    rule: Rule,
    /// Null where the bad end's number is not finite.
    ends: Option<Comparison>,
    good: Request,
    hardware: String,
    sides: RefCell<HashMap<Inputs, Option<Side>>>,
    /// By a pass and a failure that differ on one axis.
    edges: RefCell<HashMap<[Inputs; 2], Option<Comparison>>>,
    /// The narrowest of those on each axis.
    steps: RefCell<HashMap<AxisName, Comparison>>,
}

impl Gauge {
    pub fn new(
        metric: &str,
        rule: Rule,
        ends: Option<Comparison>,
        [good, _]: &[Request; 2],
        results: [&CellResult; 2],
    ) -> Gauge {
        let inputs = results.map(|result| result.inputs.clone());
        Gauge {
            metric: metric.to_owned(),
            rule,
            ends,
            good: good.clone(),
            hardware: hardware(results[1]),
            sides: RefCell::new(
                inputs.clone().into_iter().zip([Some(Side::Good), Some(Side::Bad)]).collect(),
            ),
            edges: RefCell::new([(inputs, ends)].into()),
            steps: RefCell::default(),
        }
    }

    fn gap(&self) -> Option<Gap> {
        self.ends.map(|ends| Gap { rule: self.rule, good: ends.before, bad: ends.after })
    }

    fn signature(&self) -> Signature {
        format!("metric: {}", self.metric).into()
    }

    /// Only the search sees this. The store keeps the pass.
    pub fn as_failure(&self, pass: CellResult) -> CellResult {
        CellResult { verdict: Verdict::Fail, signature: Some(self.signature()), repeats: Vec::new(), ..pass }
    }

    /// The result of `request`, as the search should take it.
    pub fn judge(&self, searcher: &Searcher, request: &Request, result: CellResult) -> Result<CellResult> {
        if !result.has_sound_metrics() {
            return Ok(result);
        }
        let known = self.sides.borrow().get(&result.inputs).copied();
        let is_comparable = result.metrics.contains_key(&self.metric) && hardware(&result) == self.hardware;
        let side = match (known, self.gap()) {
            (Some(side), _) => side,
            (_, None) if result.is_not_finite(&self.metric) => Some(Side::Bad),
            _ if !is_comparable => None,
            (_, None) => Some(Side::Good),
            (_, Some(gap)) => {
                let mut turns =
                    Turns::new(searcher, [&self.good, request], Purpose::Narrowing, &self.hardware);
                gap.side(&mut Default::default(), &mut |runs| turns.more(&self.metric, runs))?
            }
        };
        self.sides.borrow_mut().insert(result.inputs.clone(), side);
        Ok(match side {
            Some(Side::Good) => CellResult { verdict: Verdict::Pass, ..result },
            Some(Side::Bad) => self.as_failure(result),
            None => {
                let error = Some(words::neither_side(&self.metric, is_comparable));
                CellResult { verdict: Verdict::Skipped, error, ..result }
            }
        })
    }

    /// Measures an answer's two cells against each other. Gives a suspect if they do not differ for sure.
    pub fn doubt(&self, searcher: &Searcher, trials: &Trials, edge: &Edge) -> Result<Option<Suspect>> {
        let Some(gap) = self.gap() else { return Ok(None) };
        let points = [&edge.passes, &edge.fails];
        let inputs = points.map(|point| trials.result(point).and_then(|result| result.inputs.clone()));
        let known = self.edges.borrow().get(&inputs).copied();
        let found = known.map_or_else(
            || {
                let requests = points.map(|point| trials.cells.request(point, 0));
                let mut turns =
                    Turns::new(searcher, requests.each_ref(), Purpose::Confirming, &self.hardware);
                gap.confirm(&mut |runs| turns.more(&self.metric, runs))
            },
            Ok,
        )?;
        self.edges.borrow_mut().insert(inputs, found);
        let is_sure = found.is_some_and(|found| found.finding == Finding::Changed);
        self.steps.borrow_mut().extend(
            found.filter(|_| is_sure).map(|found| (trials.cells.axes[edge.axis].name.clone(), found)),
        );
        Ok((!is_sure).then(|| Suspect { fact: self.signature().to_string(), ..Default::default() }))
    }

    /// Puts what a search for failures found into the metric's terms.
    pub fn conclude(&self, mut search: Search) -> Search {
        let signature = self.signature();
        let was_doubted = search.suspects.extract_if(.., |suspect| suspect.fact == *signature).count() > 0;
        for step in search.steps.iter_mut().filter(|step| step.outcome == StepOutcome::SameFailure) {
            step.verdict = Verdict::Pass;
        }
        let steps = self.steps.borrow();
        let measured = words::Measured { metric: &self.metric, rule: &self.rule, ends: self.ends };
        search.answer = measured.answer(&search, was_doubted, |axis| steps.get(axis).copied());
        // No count of cells says how many runs it would have taken to measure them all.
        Search { signature: None, error: None, candidates: 0.0, ..search }
    }
}

//! Records what a search found.

use super::cells::Cells;
use super::trials::Trials;
use crate::domain::blame::{Answer, BadEnd, Edge, Finding};
use crate::domain::model::{CellResult, Companion, Culprit, Search, Verdict};
use crate::report::search_answers;

pub fn culprit(cells: &Cells, edge: &Edge) -> Culprit {
    let axis = &cells.axes[edge.axis];
    Culprit {
        axis: axis.name.clone(),
        good: cells.label(edge.axis, edge.good),
        bad: cells.label(edge.axis, edge.bad),
        untested: edge.untested.iter().map(|&value| cells.label(edge.axis, value)).collect(),
        pulled_in_by: axis.pulled_in_by.clone(),
        together_with: edge.together_with.iter().map(|&other| cells.axes[other].name.clone()).collect(),
        alteration: axis.alteration,
        good_is_newer: (edge.good.max(edge.bad) < axis.ordered).then_some(edge.good > edge.bad),
        ..Default::default()
    }
}

/// Adds an answer to what `search` has found so far.
pub fn add_answer(search: &mut Search, cells: &Cells, answer: &Answer) {
    search.confirmed = answer.confirmed && (search.confirmed || search.good.is_none());
    search.good.get_or_insert_with(|| cells.labels(&answer.good));
    search.culprits.extend(answer.culprits.iter().map(|edge| culprit(cells, edge)));
    search.companions.extend(answer.companions.iter().map(|companion| Companion {
        axis: cells.axes[companion.axis].name.clone(),
        good: cells.label(companion.axis, companion.good),
        bad: cells.label(companion.axis, companion.bad),
        otherwise: companion.otherwise,
    }));
    search.confidence = [search.confidence, answer.confidence].into_iter().flatten().reduce(f64::min);
}

/// Puts what a `bisect` found into `search`: an answer, or why there is none.
pub fn add_finding(
    search: &mut Search,
    trials: &Trials,
    finding: &Finding,
    good: Option<&[usize]>,
    bad: &[usize],
) {
    let good = good.and_then(|good| trials.result(good));
    search.answer = match finding {
        Finding::Found(answer) => return add_answer(search, &trials.cells, answer),
        Finding::Bad(end) => return add_bad_end(search, end, trials.result(bad)),
        Finding::GoodFails(signature) => {
            search_answers::good_cell_fails(good, Some(signature) == search.signature.as_ref())
        }
        Finding::GoodUntestable => {
            search.blocked = good.is_some_and(|good| !good.says_something());
            search_answers::good_cell_untestable(good)
        }
        Finding::NoGood => search_answers::NO_PASS.to_owned(),
        Finding::Vanished(point) => search_answers::failure_vanished(&trials.cells.labels(point)),
        Finding::Undecided => search_answers::UNDECIDED.to_owned(),
    };
}

pub fn add_bad_end(search: &mut Search, end: &BadEnd, bad: Option<&CellResult>) {
    search.blocked = *end == BadEnd::Untestable;
    search.answer = search_answers::bad_cell(end, bad);
}

/// Words the culprits, and notes what limits the answer. Call it once, when all steps are in.
pub fn conclude(search: &mut Search) {
    if !search.culprits.is_empty() {
        search.answer = search_answers::blamed(&search.culprits);
    } else if search.answer.is_empty() && !search.suspects.is_empty() {
        search.answer = search_answers::suspected(&search.suspects);
    }
    search.companions.retain(|one| search.suspects.iter().all(|suspect| suspect.fact != one.axis.as_str()));
    search.confirmed &= search.culprits.iter().all(|culprit| culprit.together_with.is_empty());
    search.notes.extend(search_answers::limits(search));
    // A fault of the harness may be all that hid the answer.
    search.blocked |= !search.has_answer() && search.steps.iter().any(|step| step.verdict == Verdict::Error);
}

//! What virtual GPUs have shown, in words.

use super::hosts::{Facts, facts};
use crate::domain::judgement::Agreement;
use crate::domain::model::{CellResult, CodeObject};
use crate::util::text::counted_as;

/// What a reader must know about a run that has results from virtual GPUs.
pub fn note(cells: &[CellResult]) -> Option<String> {
    let count = cells.iter().filter(|cell| cell.is_virtual()).count();
    let origin = counted_as(count, "result is from a virtual GPU", "results are from virtual GPUs");
    let mut note = format!("{origin}, where code is compiled and launched but no kernel runs.");
    let Agreement { agreeing, missed, false_alarms } = Agreement::of(cells);
    let compared = agreeing + missed + false_alarms;
    if compared > 0 {
        note += &format!(
            " Where a real GPU ran the same cell, they agree in {agreeing} of {compared}: \
             {missed} failed only on the real GPU, and {false_alarms} only on the virtual one."
        );
    }
    (count > 0).then_some(note)
}

pub fn proven(cell: &CellResult) -> Facts {
    let Some(work) = &cell.runtime.virtual_work else { return Facts::new() };
    let launched = format!("{}, and {} of the runtime's own", work.kernels, work.runtime_kernels);
    let mut known = facts([
        ("settled because", cell.doubt.as_ref().and_then(|doubt| doubt.settled.clone())),
        ("kernels launched", Some(launched)),
        ("calls not served", Some(work.unserved.join(", "))),
        ("code objects loaded", Some(work.code_object_count.to_string())),
    ]);
    for CodeObject { target, version, bytes, symbol } in &work.code_objects {
        known.extend(facts([(
            "code object",
            Some(format!("{target}, version {version}, {bytes} bytes, with {symbol}")),
        )]));
    }
    known
}

//! A failure that a report only describes, because its log is missing or attached.

use super::paste::Paste;
use super::stance::clause;
use crate::domain::diagnosis::{Diagnosis, normalise, presentable};
use crate::domain::names::Kind;

/// Only words that leave no doubt. "It crashes" or "it hangs" could be anything.
pub fn failure(paste: &Paste) -> Option<Diagnosis> {
    let wordings = [
        ("gpu-memory-fault", regex!(r"(?i)\bmemory access fault|\bGPU page fault")),
        (
            "gpu-hang",
            regex!(r"(?i)\bGPU (?:hang|hung|reset|lock-?up|time-?out|freeze)|\b(?:hangs|resets) the GPU"),
        ),
        ("out-of-memory", regex!(r"(?i:\bout[ -]of[ -]memory\b)|\bOOM\b")),
        (
            "no-gpu",
            regex!(
                r"(?i)\b(?:GPU|card) (?:is |was )?not (?:detected|recogni[sz]ed|found)|cuda[. ](?:is_)?available\W*(?:returns |is |= ?)false"
            ),
        ),
        (
            "wrong-result",
            regex!(
                r"(?i)\b(?:wrong|incorrect|garbage|garbled|gibberish|corrupt(?:ed)?|NaN) (?:\w+ )?(?:results?|outputs?|values|numbers|loss|gradients?)\b",
                r"|\b(?:returns?|produces?|gives?|outputs?|is|are) (?:all |only )?(?:zero(?:e?s)\b|NaNs?\b|garbage|gibberish)|\b0% accuracy"
            ),
        ),
        ("unknown", regex!(r"(?i)\bsegfault|\bsegmentation fault|\bSIG(?:SEGV|ABRT)\b")),
    ];
    let is_denied = regex!(r"(?i)\b(?:no|not|never|without|used to|instead of)\b|n['’]t\b");
    let sentences = || paste.statements().filter(|line| line.fence.is_none() && !line.is_cure);
    // A crash that has a name says more than one that has none, so the order is that of the wordings.
    wordings.into_iter().find_map(|(kind, wording)| {
        let said = sentences().find_map(|line| {
            let at = wording.find(&line.text)?.start();
            let clause = clause(&line.text, at);
            (!is_denied.is_match(&line.text[clause.start..at])).then(|| &line.text[clause])
        })?;
        let said = said.trim_start_matches(['#', ' ']);
        Some(Diagnosis { kind: Kind::from(kind), error: presentable(said), signature: normalise(said) })
    })
}

//! What `explain` says of a log, and its list of the kinds of failure.

use serde::Serialize;

use crate::domain::diagnosis::{Diagnosis, KnownKind, Rules};

#[derive(Serialize)]
pub struct Explanation<'a> {
    kind: Option<&'a str>,
    error: Option<&'a str>,
    signature: Option<&'a str>,
    title: Option<&'a str>,
    causes: &'a [String],
    advice: Option<&'a str>,
    source: Option<&'a str>,
}

impl<'a> Explanation<'a> {
    pub fn of_log(diagnosis: Option<&'a Diagnosis>, rules: &'a Rules) -> Self {
        Explanation::new(diagnosis, diagnosis.and_then(|diagnosis| rules.kind(&diagnosis.kind)))
    }

    pub fn of_every_kind(rules: &'a Rules) -> Vec<Self> {
        let kinds = rules.kind_names().into_iter().filter_map(|name| rules.kind(name));
        kinds.map(|kind| Explanation::new(None, Some(kind))).collect()
    }

    fn new(diagnosis: Option<&'a Diagnosis>, kind: Option<&'a KnownKind>) -> Self {
        let text = |text: Option<&'a str>| text.filter(|text| !text.is_empty());
        let guidance = kind.map(|kind| kind.guidance(diagnosis.map_or("", |diagnosis| &diagnosis.error)));
        Explanation {
            kind: kind.map(|kind| kind.name.as_str()),
            error: diagnosis.map(|diagnosis| &*diagnosis.error),
            signature: diagnosis.map(|diagnosis| &*diagnosis.signature),
            title: text(kind.map(|kind| kind.title.as_str())),
            causes: guidance.as_ref().map_or(&[], |guidance| guidance.causes),
            advice: text(guidance.as_ref().map(|guidance| guidance.advice)),
            source: text(guidance.as_ref().map(|guidance| guidance.source)),
        }
    }

    pub fn in_words(&self) -> String {
        let (Some(kind), Some(error)) = (self.kind, self.error) else {
            return "No failure found in this log.".to_owned();
        };
        let mut parts = vec![format!("{kind}: {}", self.title.unwrap_or_default()), format!("    {error}")];
        if !self.causes.is_empty() {
            parts.push(format!("Likely causes:\n  - {}", self.causes.join("\n  - ")));
        }
        parts.extend(self.advice.map(|advice| format!("What to try: {advice}")));
        parts.extend(self.source.map(|source| format!("Source: {source}")));
        parts.join("\n\n")
    }
}

pub fn table(kinds: &[Explanation]) -> String {
    let row = |kind: &Explanation| {
        format!("{:24} {}", kind.kind.unwrap_or_default(), kind.title.unwrap_or_default())
    };
    kinds.iter().map(row).collect::<Vec<_>>().join("\n")
}

//! Reduces a log of any size to what a diagnosis needs, in bounded memory.

use std::collections::HashSet;

use super::Rules;

/// The log's last two parts, after the first line for each rule in the parts before them.
pub struct Excerpt<'a> {
    rules: &'a Rules,
    seen: HashSet<(usize, bool)>,
    notable: String,
    tail: [String; 2],
}

impl<'a> Excerpt<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        Excerpt { rules, seen: HashSet::new(), notable: String::new(), tail: Default::default() }
    }

    /// Adds the next part of the log, which should end where a line does.
    pub fn push(&mut self, part: String) {
        let oldest = std::mem::replace(&mut self.tail[0], part);
        self.tail.swap(0, 1);
        if !oldest.is_empty() {
            for line in self.rules.notable_lines(&oldest, &mut self.seen) {
                self.notable.extend([&*line, "\n"]);
            }
        }
    }

    pub fn into_text(self) -> String {
        self.notable + &self.tail[0] + &self.tail[1]
    }
}

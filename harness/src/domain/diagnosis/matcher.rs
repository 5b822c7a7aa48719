//! Matches a line against hundreds of patterns in one pass.
//!
//! Each pattern is reduced to literals that any match must contain. Only when one of them turns
//! up is the pattern compiled and tried, so a typical log compiles a handful.

use std::sync::OnceLock;

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};

pub struct Matcher {
    patterns: Vec<(String, OnceLock<Option<Regex>>)>,
    literals: AhoCorasick,
    pattern_of_literal: Vec<usize>,
    /// Patterns with no required literal.
    always: Vec<usize>,
}

/// Patterns ignore letter case. Their classes are ASCII unless they need more.
pub fn compile(source: &str) -> Result<Regex, regex::Error> {
    let build = |unicode| RegexBuilder::new(source).case_insensitive(true).unicode(unicode).build();
    if source.is_ascii() { build(false).or_else(|_| build(true)) } else { build(true) }
}

impl Matcher {
    pub fn new(sources: Vec<String>) -> Matcher {
        let (mut literals, mut pattern_of_literal, mut always) = (Vec::new(), Vec::new(), Vec::new());
        for (index, source) in sources.iter().enumerate() {
            let parsed = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(source);
            match parsed.ok().as_ref().and_then(required_literals) {
                Some(required) => {
                    pattern_of_literal.extend(required.iter().map(|_| index));
                    literals.extend(required);
                }
                None => always.push(index),
            }
        }
        let literals = AhoCorasick::builder().ascii_case_insensitive(true).build(literals);
        Matcher {
            patterns: sources.into_iter().map(|source| (source, OnceLock::new())).collect(),
            literals: literals.expect("the size limit on rules keeps the automaton small"),
            pattern_of_literal,
            always,
        }
    }

    /// The index of each pattern that matches, in order, with where its match starts.
    pub fn matches(&self, line: &str) -> Vec<(usize, usize)> {
        let mut candidates = self.always.clone();
        let found = self.literals.find_overlapping_iter(line);
        candidates.extend(found.map(|literal| self.pattern_of_literal[literal.pattern().as_usize()]));
        candidates.sort_unstable();
        candidates.dedup();
        let confirm = |index: usize| {
            let (source, regex) = &self.patterns[index];
            let found = regex.get_or_init(|| compile(source).ok()).as_ref()?.find(line.as_bytes())?;
            Some((index, found.start()))
        };
        candidates.into_iter().filter_map(confirm).collect()
    }
}

/// Literals of which every match contains at least one.
fn required_literals(pattern: &Hir) -> Option<Vec<Vec<u8>>> {
    match pattern.kind() {
        HirKind::Literal(literal) if literal.0.is_ascii() => Some(vec![literal.0.to_vec()]),
        HirKind::Capture(group) => required_literals(&group.sub),
        HirKind::Repetition(repeat) if repeat.min > 0 => required_literals(&repeat.sub),
        HirKind::Concat(parts) => {
            parts.iter().filter_map(required_literals).max_by_key(|set| set.iter().map(Vec::len).min())
        }
        HirKind::Alternation(branches) => {
            branches.iter().map(required_literals).collect::<Option<Vec<_>>>().map(|sets| sets.concat())
        }
        _ => None,
    }
}

//! Decides whether some allowed cell holds given values. Exclusions can forbid together what none forbids alone.

use std::cell::Cell;

use super::TooLarge;

/// Exclusions can state any SAT problem, so the search for allowed cells has a limit.
const MAX_BACKTRACKING_WORK: usize = 20_000_000;

struct Condition {
    axis: usize,
    /// For each value of the axis.
    matches: Vec<bool>,
}

pub struct Exclusions {
    rules: Vec<Vec<Condition>>,
    /// Each rule is filed under the values of its narrowest condition, so that a row meets few rules.
    rules_by_value: Vec<Vec<Vec<usize>>>,
    named_axes: Vec<usize>,
    excludes_all: bool,
    work: Cell<usize>,
}

/// A decision that an axis will, or will not, match a condition.
type Decision<'a> = (&'a Condition, bool);

impl Exclusions {
    pub fn new(sizes: &[usize], excluded: &[Vec<(usize, Vec<usize>)>]) -> Exclusions {
        let condition = |(axis, values): &(usize, Vec<usize>)| {
            let mut matches = vec![false; sizes[*axis]];
            values.iter().for_each(|value| matches[*value] = true);
            Condition { axis: *axis, matches }
        };
        let mut rules_by_value: Vec<_> = sizes.iter().map(|size| vec![Vec::new(); *size]).collect();
        for (rule, conditions) in excluded.iter().enumerate() {
            if let Some((axis, values)) =
                conditions.iter().min_by_key(|(axis, values)| values.len() * 1024 / sizes[*axis])
            {
                values.iter().for_each(|value| rules_by_value[*axis][*value].push(rule));
            }
        }
        let mut named_axes: Vec<usize> = excluded.iter().flatten().map(|(axis, _)| *axis).collect();
        named_axes.sort_unstable();
        named_axes.dedup();
        Exclusions {
            rules: excluded.iter().map(|conditions| conditions.iter().map(condition).collect()).collect(),
            rules_by_value,
            named_axes,
            excludes_all: excluded.iter().any(Vec::is_empty),
            work: Cell::new(0),
        }
    }

    /// Changes axes that are not `fixed` until the row is allowed. If none is, leaves it as it was and says so.
    pub fn repair(&self, row: &mut [usize], fixed: &[bool]) -> Result<bool, TooLarge> {
        Ok(!self.excludes_all && self.branch(row, fixed, &mut Vec::new())?)
    }

    fn branch<'a>(
        &'a self,
        row: &mut [usize],
        fixed: &[bool],
        decisions: &mut Vec<Decision<'a>>,
    ) -> Result<bool, TooLarge> {
        // The rule with the fewest ways out fails soonest.
        let ways_out = |rule: &&[Condition]| {
            let can_escape = |condition: &&Condition| {
                !fixed[condition.axis] && self.escape(condition, decisions).is_some()
            };
            rule.iter().filter(can_escape).count()
        };
        let Some(rule) = self.broken_by(row).min_by_key(ways_out) else { return Ok(true) };
        let depth = decisions.len();
        for condition in rule.iter().filter(|condition| !fixed[condition.axis]) {
            if self.work.get() > MAX_BACKTRACKING_WORK {
                return Err(TooLarge::Exclusions);
            }
            let Some(value) = self.escape(condition, decisions) else { continue };
            let before = std::mem::replace(&mut row[condition.axis], value);
            decisions.push((condition, false));
            if self.branch(row, fixed, decisions)? {
                return Ok(true);
            }
            row[condition.axis] = before;
            decisions.pop();
            decisions.push((condition, true));
        }
        decisions.truncate(depth);
        Ok(false)
    }

    /// A value that does not match the condition, and keeps to the decisions so far.
    fn escape(&self, condition: &Condition, decisions: &[Decision]) -> Option<usize> {
        // Only nested choices can multiply.
        if decisions.len() > 1 {
            self.work.set(self.work.get() + decisions.len());
        }
        let on_axis: Vec<_> = decisions.iter().filter(|(other, _)| other.axis == condition.axis).collect();
        (0..condition.matches.len()).find(|&value| {
            !condition.matches[value]
                && on_axis.iter().all(|(other, matches)| other.matches[value] == *matches)
        })
    }

    fn broken_by<'a>(&'a self, row: &[usize]) -> impl Iterator<Item = &'a [Condition]> {
        self.named_axes
            .iter()
            .flat_map(|axis| &self.rules_by_value[*axis][row[*axis]])
            .map(|rule| self.rules[*rule].as_slice())
            .filter(|rule| rule.iter().all(|condition| condition.matches[row[condition.axis]]))
    }
}

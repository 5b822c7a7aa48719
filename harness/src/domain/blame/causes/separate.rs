//! Finds the smallest condition that holds for some results and for none of some others.
//!
//! On each axis a condition allows the values seen failing, so only the axes are left to choose.
//! That is a set cover: each axis rules out some of the contrasting results.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::ABSENT;
use super::rows::Rows;
use super::table::Table;

/// More conditions than this explain nothing to a reader.
const MOST_CONDITIONS: usize = 12;
/// How many equally small conditions are compared.
const MOST_TIES: usize = 64;

/// "This axis has one of these values."
#[derive(Clone)]
pub struct Term<'t> {
    pub column: usize,
    pub values: BTreeSet<usize>,
    pub rows: Cow<'t, Rows>,
}

/// Terms that all hold, in the order of the axes.
pub type Condition<'t> = Vec<Term<'t>>;

pub struct Separation<'t> {
    /// Each failure meets at least one of these.
    pub conditions: Vec<Condition<'t>>,
    /// Other conditions, as small, that would do in place of the only one.
    pub ties: Vec<Condition<'t>>,
    /// False when the search was cut short, so that a smaller condition or more ties may exist.
    pub exhaustive: bool,
}

/// The rows of `among` that meet every term.
pub fn matching<'a, 't: 'a>(among: &Rows, terms: impl IntoIterator<Item = &'a Term<'t>>) -> Rows {
    terms.into_iter().fold(among.clone(), |rows, term| rows.and(&term.rows))
}

/// The rows of `among` that meet every term but one, whether or not they meet that one.
pub fn matching_but(among: &Rows, condition: &[Term], skipped: usize) -> Rows {
    matching(among, condition[..skipped].iter().chain(&condition[skipped + 1..]))
}

pub struct Separator<'t> {
    pub table: &'t Table<'t>,
    pub failures: &'t Rows,
    /// What the condition must rule out. None of it has the same values as a failure.
    pub contrast: &'t Rows,
    /// How many more set operations may go into finding the best condition, not just a sound one.
    pub effort: usize,
}

impl<'t> Separator<'t> {
    pub fn separate(mut self) -> Separation<'t> {
        let terms = self.terms(self.failures);
        let inseparable = matching(self.contrast, &terms);
        if !inseparable.is_empty() {
            let conditions = self.several_conditions().unwrap_or_else(|| {
                // Say at least where the failures are confined to.
                vec![self.greedy_cover(&terms, &self.contrast.without(&inseparable))]
            });
            return Separation { conditions, ties: Vec::new(), exhaustive: true };
        }
        let (mut ties, exhaustive) = self.smallest_covers(&terms);
        ties.sort_by_cached_key(|condition| self.awkwardness(condition));
        let best = ties.remove(0);
        // In a sparse sample, many axes together can fit by chance what two short conditions explain.
        if best.len() > 2
            && self.failures.count() > 1
            && let Some(conditions) = self.several_conditions()
            && conditions.iter().map(Vec::len).sum::<usize>() < best.len()
        {
            return Separation { conditions, ties: Vec::new(), exhaustive };
        }
        Separation { conditions: vec![best], ties, exhaustive }
    }

    /// Orders equally small conditions: the one that takes in the fewest other failures is first.
    fn awkwardness(&self, condition: &[Term]) -> (bool, usize, usize, Vec<usize>) {
        let names_absent = condition.iter().any(|term| {
            term.values.iter().any(|&value| self.table.columns[term.column].axis.values[value] == ABSENT)
        });
        (
            names_absent,
            matching(&self.table.failures, condition).count(),
            condition.iter().map(|term| term.values.len()).sum(),
            condition.iter().map(|term| term.column).collect(),
        )
    }

    /// The tightest term on each axis that holds for all of `rows`, where it rules something out.
    fn terms(&self, rows: &Rows) -> Vec<Term<'t>> {
        let rows: Vec<usize> = rows.iter().collect();
        let terms =
            self.table.columns.iter().enumerate().map(|(index, column)| {
                self.term(index, rows.iter().map(|&row| column.value_of[row]).collect())
            });
        terms.filter(|term| !self.contrast.is_within(&term.rows)).collect()
    }

    /// Where the failures lie on just these axes, whatever passes there too.
    pub fn confined_to(&self, columns: &BTreeSet<usize>) -> Separation<'t> {
        let values = |column: usize| {
            self.failures.iter().map(|row| self.table.columns[column].value_of[row]).collect()
        };
        let condition = columns.iter().map(|&column| self.term(column, values(column))).collect();
        Separation { conditions: vec![condition], ties: Vec::new(), exhaustive: true }
    }

    fn term(&self, column: usize, values: BTreeSet<usize>) -> Term<'t> {
        let mut sets = values.iter().map(|&value| &self.table.columns[column].rows_of[value]);
        let mut rows = Cow::Borrowed(sets.next().expect("a term comes from at least one result"));
        sets.for_each(|set| rows.to_mut().add(set));
        Term { column, values, rows }
    }

    fn spend(&mut self, operations: usize) -> bool {
        self.effort = self.effort.saturating_sub(operations);
        self.effort > 0
    }

    /// Terms that rule out all of `contrast`, with none to spare.
    fn greedy_cover(&mut self, terms: &[Term<'t>], contrast: &Rows) -> Condition<'t> {
        let mut chosen: Condition = Vec::new();
        let mut left = contrast.clone();
        while let Some(row) = left.first() {
            let term = if self.spend(terms.len()) {
                terms.iter().min_by_key(|term| left.shared(&term.rows))
            } else {
                terms.iter().find(|term| !term.rows.contains(row))
            };
            let term = term.expect("the terms together rule out every row");
            left = left.and(&term.rows);
            chosen.push(term.clone());
        }
        for index in (0..chosen.len()).rev() {
            if matching_but(contrast, &chosen, index).is_empty() {
                chosen.remove(index);
            }
        }
        chosen.sort_by_key(|term| term.column);
        chosen
    }

    /// The smallest sets of terms that rule out the contrast, and whether they are surely all.
    fn smallest_covers(&mut self, terms: &[Term<'t>]) -> (Vec<Condition<'t>>, bool) {
        let greedy = self.greedy_cover(terms, self.contrast);
        let usable: Vec<&Term> = terms.iter().collect();
        let mut found = Vec::new();
        for size in 0..=greedy.len() {
            self.covers(&usable, self.contrast, size, &mut Vec::new(), &mut found);
            if !found.is_empty() {
                let exhaustive = self.effort > 0 && found.len() < MOST_TIES;
                return (found, exhaustive);
            }
        }
        (vec![greedy], false)
    }

    fn covers<'a>(
        &mut self,
        usable: &[&'a Term<'t>],
        left: &Rows,
        room: usize,
        chosen: &mut Vec<&'a Term<'t>>,
        found: &mut Vec<Condition<'t>>,
    ) {
        let Some(row) = left.first() else {
            let mut condition: Condition = chosen.iter().map(|&term| term.clone()).collect();
            condition.sort_by_key(|term| term.column);
            return found.push(condition);
        };
        if room == 0 {
            return;
        }
        // Some term must rule out this row. Each branch drops the terms of those before it.
        let (mut branches, mut rest): (Vec<&Term>, Vec<&Term>) =
            usable.iter().partition(|term| !term.rows.contains(row));
        branches.reverse();
        rest.extend(&branches);
        for term in branches.into_iter().rev() {
            rest.pop();
            if found.len() >= MOST_TIES || !self.spend(1) {
                return;
            }
            if room > 1 || !left.meets(&term.rows) {
                chosen.push(term);
                self.covers(&rest, &left.and(&term.rows), room - 1, chosen, found);
                chosen.pop();
            }
        }
    }

    /// Explains one failure at a time, each by the condition that takes in most of the rest.
    fn several_conditions(&mut self) -> Option<Vec<Condition<'t>>> {
        let mut conditions: Vec<Condition> = Vec::new();
        let mut left = self.failures.clone();
        while let Some(row) = left.first() {
            if conditions.len() == MOST_CONDITIONS {
                return None;
            }
            let terms = self.terms(&self.table.rows([row]));
            let kept = self.effort - self.effort / 3;
            self.effort -= kept;
            let (covers, _) = self.smallest_covers(&terms);
            self.effort += kept;
            let mut widened = Vec::new();
            for cover in covers {
                if widened.is_empty() || self.spend(cover.len() * (cover.len() + 4)) {
                    widened.push(self.widen(cover));
                }
            }
            let best = widened.into_iter().min_by_key(|cover| Reverse(matching(&left, cover).count()))?;
            left = left.without(&matching(&left, &best));
            conditions.push(best);
        }
        for index in (0..conditions.len()).rev() {
            let own = matching(self.failures, &conditions[index]);
            let others = conditions[..index].iter().chain(&conditions[index + 1..]);
            if others.fold(own, |own, other| own.without(&matching(&own, other))).is_empty() {
                conditions.remove(index);
            }
        }
        conditions.sort_by_cached_key(|condition| Reverse(matching(self.failures, condition).count()));
        Some(conditions)
    }

    /// Lets each term take every further value that brings in failures and nothing of the contrast.
    fn widen(&self, mut condition: Condition<'t>) -> Condition<'t> {
        for index in 0..condition.len() {
            let column = &self.table.columns[condition[index].column];
            let near = matching_but(&self.table.all, &condition, index);
            let contrast = near.and(self.contrast);
            let mut values: BTreeSet<usize> =
                near.and(self.failures).iter().map(|row| column.value_of[row]).collect();
            values.retain(|&value| !contrast.meets(&column.rows_of[value]));
            condition[index] = self.term(condition[index].column, values);
        }
        condition
    }
}

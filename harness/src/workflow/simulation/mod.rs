//! Plays made-up histories of a nightly job through the real workflows, and checks every answer.
//!
//! Only the index and the host are stand-ins. The matrix, the store, verdicts, searches, `merge`,
//! `diff` and the gate are the product's own.

mod faults;
mod guilt;
mod history;
mod host;
mod index;
mod nightly;
mod oracle;
mod project;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Mutex;

use self::history::History;
use self::host::MadeUpHost;
use self::nightly::{Morning, Nightly};
use self::oracle::{Oracle, Violation};
use crate::domain::spec::title;
use crate::util::error::catch_panic;
use crate::util::memo::locked;

/// Of the steady faults, in percent, on their first night. A wheel whose old bytes are gone can only be
/// suspected, and a fault that another hides on its first night gets no answer then.
const LEAST_NAMED: usize = 70;
const LEAST_NAMED_OR_SUSPECTED: usize = 78;

#[derive(Default)]
struct Tally {
    nights: usize,
    lost_shards: usize,
    /// Cells that steadily went from good to bad.
    regressions: usize,
    /// Cells that were given a culprit.
    answers: usize,
    /// Steady faults that turned a good cell bad.
    faults: usize,
    named: usize,
    suspected: usize,
    /// Cells that failed with no steady fault.
    chance_failures: usize,
    chance_failures_misblamed: usize,
}

#[derive(Default)]
pub struct Findings {
    histories: usize,
    tally: Tally,
    /// For each kind of violation, the histories that have it: by seed, the story up to that night.
    failing: BTreeMap<Violation, BTreeMap<u64, String>>,
}

/// `GFXMATRIX_HISTORIES` overrides `count`, with another count or with seeds as in `17..18`.
pub fn play_histories(count: u64) -> Findings {
    play_seeds(std::env::var("GFXMATRIX_HISTORIES").map_or(0..count, |text| seeds(&text)))
}

fn play_seeds(seeds: impl Iterator<Item = u64> + Send) -> Findings {
    let seeds = Mutex::new(seeds);
    let findings = Mutex::new(Findings::default());
    let next_seed = || locked(&seeds).next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let (oracle, story) = play(seed);
                    locked(&findings).add(seed, oracle, &story);
                }
            });
        }
    });
    std::mem::take(&mut locked(&findings))
}

fn seeds(text: &str) -> Range<u64> {
    let number = |text: &str| text.parse().expect("GFXMATRIX_HISTORIES is a count, or seeds as in 17..18");
    text.split_once("..").map_or_else(|| 0..number(text), |(first, end)| number(first)..number(end))
}

/// It ends after the first night with a wrong answer.
fn play(seed: u64) -> (Oracle, String) {
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).expect("a scratch folder");
    let mut history = History::new(seed);
    let shards = if history.one_in(4) { 2 + history.below(2) } else { 1 };
    let (nights, reuses_results, keeps_cache) = (3 + history.below(3), history.one_in(4), history.one_in(2));
    history.tell(format!(
        "shards: {shards}, --changed: {reuses_results}, hosts keep their cache: {keeps_cache}"
    ));
    let history = Rc::new(RefCell::new(history));
    let host = |_| {
        let luck = history.borrow_mut().below(usize::MAX) as u64;
        MadeUpHost::new(&history, luck)
    };
    let nightly = Nightly { folder: folder.path(), hosts: (0..shards).map(host).collect(), reuses_results };
    let mut oracle = Oracle::default();
    for night in 1..=nights {
        let lost_shard = begin_night(&mut history.borrow_mut(), night, shards);
        nightly.hosts.iter().filter(|_| !keeps_cache).for_each(MadeUpHost::empty_its_cache);
        let played = catch_panic(|| nightly.play(&history.borrow().project, night, lost_shard)).flatten();
        match played {
            Ok(morning) => {
                oracle.check(&history.borrow(), &morning, lost_shard.is_some());
                tell_of(&morning, &mut history.borrow_mut());
            }
            Err(error) => oracle.violations.push((Violation::CommandFailed, format!("{error:#}"))),
        }
        if oracle.violations.iter().any(|(violation, _)| *violation != Violation::Unexplained) {
            break;
        }
    }
    let history = history.borrow();
    (oracle, format!("{}\nthe last matrix:\n{}", history.story.join("\n"), history.project.matrix_text()))
}

/// Returns the shard that will never report.
fn begin_night(history: &mut History, night: usize, shards: usize) -> Option<usize> {
    history.story.push(format!("night {night}"));
    if night == 1 {
        return None;
    }
    history.pass_a_day();
    let lost = (shards > 1 && history.one_in(3)).then(|| history.below(shards))?;
    history.tell(format!("shard {} is lost", lost + 1));
    Some(lost)
}

fn tell_of(morning: &Morning, history: &mut History) {
    history.tell(format!("=> the gate exits {}", morning.gate as u8));
    for cell in morning.record.cells.iter().filter(|cell| !cell.is_good()) {
        let error = cell.error.as_deref().unwrap_or_default();
        history.tell(format!("=> {}: {}, {error}", title(&cell.axes), cell.verdict.name()));
    }
    for search in &morning.record.searches {
        let (cell, alike, notes) = (title(&search.bad), search.alike.len(), search.notes.join(" "));
        history.tell(format!("=> search of {cell} and {alike} more: {} {notes}", search.answer));
    }
}

impl Findings {
    fn add(&mut self, seed: u64, Oracle { tally, violations, .. }: Oracle, story: &str) {
        self.histories += 1;
        let all = &mut self.tally;
        all.nights += tally.nights;
        all.lost_shards += tally.lost_shards;
        all.regressions += tally.regressions;
        all.answers += tally.answers;
        all.faults += tally.faults;
        all.named += tally.named;
        all.suspected += tally.suspected;
        all.chance_failures += tally.chance_failures;
        all.chance_failures_misblamed += tally.chance_failures_misblamed;
        for (violation, what) in violations {
            self.failing
                .entry(violation)
                .or_default()
                .entry(seed)
                .or_insert_with(|| format!("{what}\n{story}"));
        }
    }

    /// No violation, and enough right answers that this is not for want of any.
    pub fn are_sound(&self) -> bool {
        let Tally { faults, named, suspected, chance_failures, chance_failures_misblamed, .. } = self.tally;
        self.failing.keys().all(|violation| *violation == Violation::Unexplained)
            && faults > 0
            && named * 100 >= faults * LEAST_NAMED
            && (named + suspected) * 100 >= faults * LEAST_NAMED_OR_SUSPECTED
            && chance_failures_misblamed <= chance_failures.div_ceil(100)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (violation, histories) in &self.failing {
            let seeds: Vec<&u64> = histories.keys().take(30).collect();
            writeln!(out, "{violation:?} in {} histories, first with the seeds {seeds:?}", histories.len())?;
            if let Some((seed, story)) = histories.iter().min_by_key(|(_, story)| story.len()) {
                writeln!(out, "The shortest is GFXMATRIX_HISTORIES={seed}..{}: {story}", seed + 1)?;
            }
        }
        let Tally { nights, lost_shards, regressions, answers, faults, named, suspected, .. } = self.tally;
        let Tally { chance_failures, chance_failures_misblamed, .. } = self.tally;
        writeln!(
            out,
            "{} histories, {nights} nights, {lost_shards} lost shards, {regressions} regressions, {answers} answers\n\
             {faults} steady faults: {named} got their culprit, and {suspected} more were among the suspects\n\
             {chance_failures} failures by chance: {chance_failures_misblamed} got a wrong, confirmed culprit",
            self.histories
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_steady_fault_is_given_to_an_innocent_or_leaves_the_gate_green() {
        let findings = super::play_histories(60);
        assert!(findings.are_sound(), "{findings}");
    }

    #[test]
    fn faults_that_look_alike_or_follow_a_flaky_night_get_no_wrong_answer() {
        let seeds = [1050, 1305, 1567, 1694, 1706, 3342, 3557, 3649, 4348, 5260, 5569, 6649, 7198, 9772];
        let findings = super::play_seeds(seeds.into_iter());
        assert!(findings.failing.keys().all(|one| *one == super::Violation::Unexplained), "{findings}");
    }
}

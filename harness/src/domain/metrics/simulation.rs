//! Seeded trials of the statistics, on made-up timings.

use super::changes::Pairs;
use super::{Better, Finding, Gap, Rule, Rules, Series, Side, Tolerance, settle};
use crate::domain::blame::{self, Axis, Options, Oracle, Outcome, Request, Space, Trial};
use crate::domain::model::{CellResult, Evidence, RunInfo, RunRecord, Verdict};
use crate::util::random::Random;

const NOISE: f64 = 0.05;
const SLOWDOWN: f64 = 1.15;

/// Each process gives one sample, which is off by 5% in standard deviation.
pub struct Host {
    random: Random,
    /// By how much each run is slower than the one before it.
    drift: f64,
    pace: f64,
    pub runs: usize,
}

impl Host {
    pub fn new(seed: u64, drift: f64) -> Host {
        Host { random: Random(seed), drift, pace: 1.0, runs: 0 }
    }

    pub fn sample(&mut self, level: f64) -> f64 {
        let [a, b] = [(); 2].map(|()| (self.random.below(1 << 30) as f64 + 0.5) / f64::from(1 << 30));
        (self.runs, self.pace) = (self.runs + 1, self.pace * (1.0 + self.drift));
        self.pace * level * (1.0 + NOISE * (-2.0 * a.ln()).sqrt() * (std::f64::consts::TAU * b).cos())
    }

    pub fn in_turns(&mut self, levels: [f64; 2], runs: usize) -> anyhow::Result<Option<[Series; 2]>> {
        let mut sides: [Series; 2] = Default::default();
        for side in (0..runs).flat_map(|round| [round % 2, 1 - round % 2]) {
            sides[side].extend(Series::of_runs([vec![self.sample(levels[side])]]));
        }
        Ok(Some(sides))
    }
}

pub fn rule(tolerance: f64) -> Rule {
    Rule { better: Some(Better::Lower), tolerance: Tolerance::Relative(tolerance), ..Default::default() }
}

struct Releases {
    host: Host,
    gap: Gap,
    first_slow: usize,
    measured: Vec<[Series; 2]>,
}

impl Oracle for Releases {
    fn run(&mut self, batch: &[Request]) -> anyhow::Result<Vec<Trial>> {
        let trial = |request: &Request| {
            let (release, last) = (request.point[0], self.measured.len() - 1);
            let levels = [1.0, if release >= self.first_slow { SLOWDOWN } else { 1.0 }];
            let side = match release {
                0 => Some(Side::Good),
                _ if release == last => Some(Side::Bad),
                _ => self
                    .gap
                    .side(&mut self.measured[release], &mut |runs| self.host.in_turns(levels, runs))?,
            };
            let outcome = match side {
                Some(Side::Good) => Outcome::Pass,
                Some(Side::Bad) => Outcome::Fail("slow".into()),
                None => Outcome::Untestable,
            };
            Ok(Trial { outcome, reused: false })
        };
        batch.iter().map(trial).collect()
    }
}

#[derive(Debug, Default)]
pub struct Bisections {
    pub right: usize,
    /// A range that holds the release, a suspect, or no answer.
    pub unsure: usize,
    pub wrong: usize,
    pub runs: usize,
}

/// One of `releases` is 15% slower than those before it, and the tolerance is 10%.
pub fn bisect_slowdowns(trials: u64, releases: usize, drift: f64) -> anyhow::Result<Bisections> {
    let (rule, mut tally) = (rule(0.1), Bisections::default());
    let space = Space { axes: vec![Axis { values: releases, ordered: releases }], exclusions: Vec::new() };
    for seed in 0..trials {
        let mut host = Host::new(seed, drift);
        let first_slow = 1 + host.random.below(releases - 1);
        let ends = settle(&rule, 1, &mut |runs| host.in_turns([1.0, SLOWDOWN], runs))?;
        let Some(ends) = ends.filter(|ends| ends.is_worse(&rule)) else {
            (tally.unsure, tally.runs) = (tally.unsure + 1, tally.runs + host.runs);
            continue;
        };
        let gap = Gap { rule, good: ends.before, bad: ends.after };
        let mut oracle = Releases { host, gap, first_slow, measured: vec![Default::default(); releases] };
        let report = blame::bisect(&space, Some(&[0]), &[releases - 1], &Options::default(), &mut oracle)?;
        let mut count = &mut tally.unsure;
        if let blame::Finding::Found(answer) = report.finding {
            let (good, bad) = (answer.culprits[0].good, answer.culprits[0].bad);
            let levels = [good, bad].map(|release| if release >= first_slow { SLOWDOWN } else { 1.0 });
            let step = gap.confirm(&mut |runs| oracle.host.in_turns(levels, runs))?;
            match step.is_some_and(|step| step.finding == Finding::Changed) {
                true if (good + 1, bad) == (first_slow, first_slow) => count = &mut tally.right,
                true if !(good + 1..=bad).contains(&first_slow) => count = &mut tally.wrong,
                _ => {}
            }
        }
        *count += 1;
        tally.runs += oracle.host.runs;
    }
    Ok(tally)
}

/// The nights with any alarm, where an input moves each night and no metric does. As in `run`, each metric in
/// doubt is measured again in turns.
pub fn false_alarms(nights: u64, metrics: usize, tolerance: f64) -> anyhow::Result<usize> {
    let (rule, mut host) = (rule(tolerance), Host::new(nights, 0.0));
    let night = |host: &mut Host| {
        let cell = CellResult {
            verdict: Verdict::Pass,
            evidence: Some(Evidence::Measured),
            metrics: (0..metrics).map(|at| (format!("m{at}"), vec![host.sample(1.0)])).collect(),
            sampling: Some(Default::default()),
            ..Default::default()
        };
        let run = RunInfo { metrics: Rules([("*".to_owned(), rule)].into()), ..Default::default() };
        RunRecord { run, cells: vec![cell], ..Default::default() }
    };
    let (mut last, mut alarms) = (night(&mut host), 0);
    for _ in 0..nights {
        let tonight = night(&mut host);
        let pairs = Pairs::of([&last], &tonight);
        anyhow::ensure!(pairs.all.len() == metrics, "not every metric was compared");
        let mut any = !pairs.changes().0.is_empty();
        for _ in pairs.all.iter().filter(|pair| pairs.is_in_doubt(pair, true)) {
            let found = settle(&rule, metrics, &mut |runs| host.in_turns([1.0; 2], runs))?;
            any |= found.is_some_and(|found| found.finding == Finding::Changed);
        }
        alarms += usize::from(any);
        last = tonight;
    }
    Ok(alarms)
}

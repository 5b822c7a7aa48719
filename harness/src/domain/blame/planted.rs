//! Spaces with faults planted in them, for the tests and the benchmark.

use super::space::with;
use super::{
    Answer, Axis, Exclusion, Finding, Options, Oracle, Outcome, Point, Request, Space, Trial, bisect,
};
pub use crate::util::random::Random;

pub const SOUGHT: &str = "sought";

/// Holds where every listed axis has one of the listed values.
pub type Region = Exclusion;

pub fn contains(region: &Region, point: &[usize]) -> bool {
    region.iter().all(|(axis, values)| values.contains(&point[*axis]))
}

/// An oracle that answers by the first region that holds; a point in none passes.
pub struct World {
    pub space: Space,
    pub regions: Vec<(Region, Outcome)>,
    /// How often the sought failure shows where it is present.
    pub percent: usize,
    pub random: Random,
    pub width: usize,
    pub known: Vec<(Point, Outcome)>,
    pub cheap: Vec<Point>,
    /// The batch after this many is interrupted.
    pub patience: usize,
    pub batches: usize,
    pub history: Vec<(Point, Outcome)>,
}

impl World {
    pub fn new(axes: Vec<Axis>, regions: Vec<(Region, Outcome)>) -> World {
        World {
            space: Space { axes, exclusions: Vec::new() },
            regions,
            percent: 100,
            random: Random(0),
            width: 1,
            known: Vec::new(),
            cheap: Vec::new(),
            patience: usize::MAX,
            batches: 0,
            history: Vec::new(),
        }
    }

    pub fn truth(&self, point: &[usize]) -> Outcome {
        let found = self.regions.iter().find(|(region, _)| contains(region, point));
        found.map_or(Outcome::Pass, |(_, outcome)| outcome.clone())
    }
}

impl Oracle for World {
    fn run(&mut self, batch: &[Request]) -> anyhow::Result<Vec<Trial>> {
        anyhow::ensure!(self.batches < self.patience, "interrupted");
        assert!((1..=self.width).contains(&batch.len()));
        self.batches += 1;
        let run = |request: &Request| {
            assert!(self.space.allows(&request.point), "an excluded point was run");
            let has_result = self.known.iter().chain(&self.history).any(|(point, _)| *point == request.point);
            assert_eq!(request.fresh, has_result);
            let mut outcome = self.truth(&request.point);
            if outcome == fail(SOUGHT) && self.random.below(100) >= self.percent {
                outcome = Outcome::Pass;
            }
            self.history.push((request.point.clone(), outcome.clone()));
            Trial { outcome, reused: false }
        };
        Ok(batch.iter().map(run).collect())
    }

    fn width(&self) -> usize {
        self.width
    }

    fn known(&self) -> Vec<(Point, Outcome)> {
        self.known.clone()
    }

    fn is_cheap(&self, point: &[usize]) -> bool {
        self.cheap.iter().any(|cheap| cheap == point)
    }
}

pub fn fail(signature: &str) -> Outcome {
    Outcome::Fail(signature.into())
}

pub struct Case {
    pub world: World,
    pub good: Point,
    pub bad: Point,
    pub fault: Region,
}

/// What else lies between the ends of a case of variables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    None,
    /// One more variable breaks it another way, which shows wherever the sought failure is absent.
    Behind,
    /// One variable without another breaks it another way, which hides the sought failure.
    InFront,
    /// The same, where the first of those two variables is one of the culprits.
    Entangled,
}

impl Obstacle {
    pub const ALL: [Obstacle; 4] = [Obstacle::None, Obstacle::Behind, Obstacle::InFront, Obstacle::Entangled];
}

impl Axis {
    pub fn ordered(values: usize) -> Axis {
        Axis { values, ordered: values }
    }

    pub fn unordered(values: usize) -> Axis {
        Axis { values, ordered: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grade {
    /// Exactly the planted axes, each with its neighbouring values.
    Exact,
    /// True, but with a range, a group, or a planted axis that is only a companion.
    Hedged,
    Unanswered,
    Wrong,
}

fn pick(random: &mut Random, count: usize, among: usize) -> Vec<usize> {
    let mut left: Vec<usize> = (0..among).collect();
    (0..count).map(|_| left.swap_remove(random.below(left.len()))).collect()
}

impl Case {
    /// `culprits` of 32 variables must all be set for the failure to show.
    pub fn variables(seed: u64, culprits: usize, obstacle: Obstacle) -> Case {
        let mut random = Random(seed);
        let picked = pick(&mut random, culprits + 2, 32);
        let fault: Region = picked[2..].iter().map(|&axis| (axis, vec![1])).collect();
        let mut regions = vec![(fault.clone(), fail(SOUGHT))];
        match obstacle {
            Obstacle::None => {}
            Obstacle::Entangled => {
                regions.insert(0, (vec![(picked[2], vec![1]), (picked[1], vec![0])], fail("other")))
            }
            Obstacle::Behind => regions.push((vec![(picked[0], vec![1])], fail("other"))),
            Obstacle::InFront => {
                regions.insert(0, (vec![(picked[0], vec![1]), (picked[1], vec![0])], fail("other")))
            }
        }
        let world = World { random, ..World::new(vec![Axis::unordered(2); 32], regions) };
        Case { world, good: vec![0; 32], bad: vec![1; 32], fault }
    }

    /// A fault of one to three variables or version thresholds, among 3 to 12 axes. With
    /// `obstacles`, up to two each of other faults, untestable holes and exclusions lie about.
    pub fn mixed(seed: u64, obstacles: bool) -> Case {
        let mut random = Random(seed);
        let axis = |random: &mut Random| match random.below(2) {
            0 => Axis::ordered(3 + random.below(20)),
            _ => Axis::unordered(2 + random.below(3)),
        };
        let axes: Vec<Axis> = (0..3 + random.below(10)).map(|_| axis(&mut random)).collect();
        let (good, bad): (Point, Point) =
            axes.iter().map(|axis| pick(&mut random, 2, axis.values)).map(|ends| (ends[0], ends[1])).unzip();
        let culprits = 1 + random.below(3);
        let threshold = |axis: usize| {
            let path = axes[axis].path(bad[axis], good[axis]);
            let last = path[random.below(path.len() - 1)];
            let is_bad = |&value: &usize| {
                value == last || (axes[axis].ordered > 0 && (value < last) == (bad[axis] < good[axis]))
            };
            (axis, (0..axes[axis].values).filter(is_bad).collect())
        };
        let fault: Region =
            pick(&mut Random(!seed), culprits, axes.len()).into_iter().map(threshold).collect();

        let mut world = World::new(axes, vec![(fault.clone(), fail(SOUGHT))]);
        for kind in (0..6).filter(|_| obstacles) {
            let stretch = |axis: usize, random: &mut Random| {
                let path = world.space.axes[axis].path(bad[axis], good[axis]);
                let start = random.below(path.len());
                (axis, path[start..].iter().copied().take(1 + random.below(path.len().div_ceil(3))).collect())
            };
            let size = 1 + random.below(2);
            let axes = pick(&mut random, size, good.len());
            let region: Region = axes.into_iter().map(|axis| stretch(axis, &mut random)).collect();
            match kind {
                _ if contains(&region, &good) => {}
                0 => world.regions.push((region, fail("behind"))),
                _ if contains(&region, &bad) => {}
                1 => world.regions.insert(0, (region, fail("in front"))),
                2 | 3 => world.regions.insert(0, (region, Outcome::Untestable)),
                _ => world.space.exclusions.push(region),
            }
        }
        world.random = random;
        Case { world, good, bad, fault }
    }

    /// Bisects the case, and returns the grade, the finding and the number of runs.
    pub fn solve(&mut self, options: &Options) -> (Grade, Finding, usize) {
        let space = self.world.space.clone();
        let report =
            bisect(&space, Some(&self.good), &self.bad, options, &mut self.world).expect("no interruption");
        assert_eq!(report.runs, self.world.history.len());
        let grade = match &report.finding {
            Finding::Found(answer) => self.grade(answer),
            _ => Grade::Unanswered,
        };
        (grade, report.finding, report.runs)
    }

    /// Whether the step from `good` to `bad` on this axis crosses into the planted fault.
    pub fn crosses(&self, axis: usize, good: usize, bad: usize) -> bool {
        self.fault.iter().any(|(at, values)| *at == axis && values.contains(&bad) && !values.contains(&good))
    }

    /// Whether each planted axis has a pair of neighbours, somewhere between the ends, that shows
    /// its edge. It knows the fault, and looks at a sample of the points inside it.
    pub fn is_decidable(&self) -> bool {
        let (space, mut random) = (&self.world.space, Random(0));
        let paths: Vec<Vec<usize>> =
            (0..self.bad.len()).map(|axis| space.axes[axis].path(self.bad[axis], self.good[axis])).collect();
        let failing = |axis: usize| match self.fault.iter().find(|(at, _)| *at == axis) {
            Some((_, values)) => paths[axis].iter().take_while(|value| values.contains(value)).count(),
            None => paths[axis].len(),
        };
        let gives =
            |point: &Point, outcome: Outcome| space.allows(point) && self.world.truth(point) == outcome;
        self.fault.iter().all(|&(axis, _)| {
            (0..300).any(|_| {
                let point: Point = (0..paths.len()).map(|at| paths[at][random.below(failing(at))]).collect();
                let side = |index: usize| with(&point, axis, paths[axis][index]);
                gives(&side(failing(axis) - 1), fail(SOUGHT)) && gives(&side(failing(axis)), Outcome::Pass)
            })
        })
    }

    pub fn grade(&self, answer: &Answer) -> Grade {
        let culprits = &answer.culprits;
        let is_true = culprits.iter().all(|edge| {
            let group =
                culprits.iter().filter(|it| it.axis == edge.axis || edge.together_with.contains(&it.axis));
            let steps = self.world.space.axes[edge.axis].steps(edge.good, edge.bad);
            steps == edge.untested.len() + 1
                && group.into_iter().any(|it| self.crosses(it.axis, it.good, it.bad))
        });
        let is_named = |axis: usize| {
            culprits.iter().any(|edge| edge.axis == axis)
                || answer.companions.iter().any(|it| it.axis == axis)
        };
        let is_plain = culprits.iter().all(|edge| edge.untested.is_empty() && edge.together_with.is_empty());
        if !is_true || !self.fault.iter().all(|(axis, _)| is_named(*axis)) {
            Grade::Wrong
        } else if is_plain && culprits.len() == self.fault.len() {
            Grade::Exact
        } else {
            Grade::Hedged
        }
    }
}

/// How a series of cases went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    pub exact: usize,
    pub hedged: usize,
    /// Those of the hedged cases in which some other runs would have shown every edge.
    pub avoidably: usize,
    pub unanswered: usize,
    pub wrong: usize,
    /// Those of the wrong answers that were called confirmed.
    pub wrongly_confirmed: usize,
    pub mean_runs: f64,
}

pub fn score(cases: u64, options: &Options, case: impl Fn(u64) -> Case) -> Score {
    let mut score = Score::default();
    for seed in 0..cases {
        let mut case = case(seed);
        let (grade, finding, runs) = case.solve(options);
        let is_confirmed = matches!(finding, Finding::Found(Answer { confirmed: true, .. }));
        score.wrongly_confirmed += usize::from(grade == Grade::Wrong && is_confirmed);
        score.avoidably += usize::from(grade == Grade::Hedged && case.is_decidable());
        *match grade {
            Grade::Exact => &mut score.exact,
            Grade::Hedged => &mut score.hedged,
            Grade::Unanswered => &mut score.unanswered,
            Grade::Wrong => &mut score.wrong,
        } += 1;
        score.mean_runs += runs as f64 / cases as f64;
    }
    score
}

/// The target for the mean runs to find `culprits` of 32 variables: 1.5 x (log2 C(32, k) + 4),
/// and two more to see that the failure is steady.
pub fn run_target(culprits: usize) -> f64 {
    2.0 + 1.5
        * ((0..culprits).map(|taken| ((32 - taken) as f64 / (taken + 1) as f64).log2()).sum::<f64>() + 4.0)
}

/// A case of `Case::mixed` whose failure shows half the time.
pub fn flaky_case(seed: u64) -> Case {
    let mut case = Case::mixed(seed, false);
    case.world.percent = 50;
    case
}

/// A case of `Case::mixed` whose failure shows `percent` times in 100. If `is_stored`, the search starts
/// from a result that showed it, as after a run.
pub fn rare_case(seed: u64, percent: usize, is_stored: bool) -> Case {
    let mut case = Case::mixed(seed, false);
    case.world.percent = percent;
    case.world.known.extend(is_stored.then(|| (case.bad.clone(), fail(SOUGHT))));
    case
}

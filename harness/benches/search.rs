//! Counts the runs that searches take on planted faults, and times the causes of large runs.
//! Exits with a failure if a search newly misses its target.
#![allow(clippy::print_stdout)]

use std::process::ExitCode;
use std::time::Instant;

use gfxmatrix::internals::search::{
    AxisInfo, AxisKind, Case, CellResult, Obstacle, Options, Random, Score, Verdict, causes, flaky_case,
    rare_case, run_target, score,
};

const CASES: u64 = 300;

fn show(name: &str, score: Score, target: &str) {
    let Score { exact, hedged, avoidably, unanswered, wrong, mean_runs, .. } = score;
    println!(
        "{name:<28}{exact:>7}{hedged:>8}{avoidably:>11}{unanswered:>12}{wrong:>7}{mean_runs:>11.1}  {target}"
    );
}

fn searches() -> bool {
    println!("{:<28}  exact  hedged  avoidably  unanswered  wrong  mean runs  target", "case");
    let mut met = true;
    for culprits in 1..=5 {
        for obstacle in Obstacle::ALL {
            let score = score(CASES, &Options::default(), |seed| Case::variables(seed, culprits, obstacle));
            let target = run_target(culprits);
            let within = score.mean_runs <= target;
            show(
                &format!("{culprits} of 32, {obstacle:?}"),
                score,
                &format!("{target:.1} runs{}", if within { "" } else { ", missed" }),
            );
            // The manual lists these as known misses.
            let known = obstacle == Obstacle::Entangled;
            met &= score.exact as u64 == CASES && (within || known);
        }
    }
    for (name, obstacles) in [("mixed", false), ("mixed, with obstacles", true)] {
        let score = score(10 * CASES, &Options::default(), |seed| Case::mixed(seed, obstacles));
        show(name, score, "none wrong");
        met &= score.wrong == 0;
    }
    for repeat in [1, 2, 3, 5] {
        let score = score(CASES, &Options { repeat, ..Options::default() }, flaky_case);
        let percent = if repeat < 3 { 90 } else { 95 };
        show(&format!("half the time, repeat {repeat}"), score, &format!("{percent}% exact"));
        met &= score.exact as u64 * 100 >= CASES * percent;
    }
    for (one_in, is_stored) in [(4, false), (4, true), (5, false), (5, true)] {
        let score = score(1000, &Options::default(), |seed| rare_case(seed, 100 / one_in, is_stored));
        let name = format!("one in {one_in}{}", if is_stored { ", stored" } else { "" });
        show(&name, score, &format!("90% exact, under 1% wrongly confirmed: {}", score.wrongly_confirmed));
        met &= score.exact >= 900 && score.wrongly_confirmed < 10;
    }
    met
}

/// 10,000 random cells. A planted fault needs three values; a scattered one strikes at random.
fn time_causes(axes: usize, signatures: usize, planted: bool) {
    let mut random = Random(1);
    let axis = |index| AxisInfo {
        name: format!("axis{index}").into(),
        kind: AxisKind::Package,
        values: (0..4).map(|value| value.to_string()).collect(),
        ordered: 4,
    };
    let infos: Vec<AxisInfo> = (0..axes).map(axis).collect();
    let faults: Vec<[(usize, usize); 3]> = (0..signatures)
        .map(|_| [0, 1, 2].map(|third| (third + 3 * random.below(axes / 3), random.below(4))))
        .collect();
    let cell = |id: usize| {
        let point: Vec<usize> = (0..axes).map(|_| random.below(4)).collect();
        let fault = if planted {
            faults.iter().position(|fault| fault.iter().all(|&(axis, value)| point[axis] == value))
        } else {
            Some(random.below(2 * signatures)).filter(|&fault| fault < signatures)
        };
        CellResult {
            id: id.to_string().into(),
            axes: infos
                .iter()
                .zip(point)
                .map(|(axis, value)| (axis.name.clone(), value.to_string()))
                .collect(),
            verdict: if fault.is_some() { Verdict::Fail } else { Verdict::Pass },
            signature: fault.map(|fault| fault.to_string().into()),
            ..CellResult::default()
        }
    };
    let cells: Vec<CellResult> = (0..10_000).map(cell).collect();
    let start = Instant::now();
    let found = causes(&infos, &cells).len();
    let kind = if planted { "planted" } else { "scattered" };
    println!("causes: 10,000 cells, {axes} axes, {found} {kind} signatures: {:.2?}", start.elapsed());
}

fn main() -> ExitCode {
    let chosen = |part: &str| {
        let mut names = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).peekable();
        names.peek().is_none() || names.any(|name| name == part)
    };
    if chosen("causes") {
        for (axes, signatures, planted) in
            [(12, 50, true), (12, 50, false), (100, 50, true), (12, 5000, false), (100, 5000, false)]
        {
            time_causes(axes, signatures, planted);
        }
    }
    if !chosen("runs") || searches() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

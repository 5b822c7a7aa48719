//! How often the statistics of metrics are right, on made-up timings with 5% noise.
#![allow(clippy::print_stdout)]

use gfxmatrix::internals::metrics::{bisect_slowdowns, false_alarms};

const TRIALS: u64 = 2000;

fn main() -> anyhow::Result<()> {
    for (host, drift) in [("a steady host", 0.0), ("a host that slows by 0.2% with each run", 0.002)] {
        let tally = bisect_slowdowns(TRIALS, 32, drift)?;
        let (right, unsure, wrong, runs) =
            (tally.right, tally.unsure, tally.wrong, tally.runs as u64 / TRIALS);
        println!(
            "15% slower among 32 releases, {host}: {right} right, {unsure} not sure, {wrong} wrong, {runs} runs each"
        );
        anyhow::ensure!(right as u64 * 100 >= 95 * TRIALS, "fewer than 95% were right");
    }
    for (nights, metrics, tolerance) in [(200, 1000, 0.1), (2000, 10, 0.0)] {
        let alarms = false_alarms(nights, metrics, tolerance)?;
        println!(
            "{metrics} quiet metrics with a tolerance of {tolerance}: an alarm on {alarms} of {nights} nights"
        );
        anyhow::ensure!(alarms as u64 * 20 <= nights, "more than one night in twenty had a false alarm");
    }
    Ok(())
}

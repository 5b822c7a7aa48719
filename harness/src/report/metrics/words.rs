//! Metrics in sentences: in `diff`, among the causes, and as a search's answer.

use crate::domain::metrics::changes::MetricChange;
use crate::domain::metrics::{Comparison, Finding, Rule, hardware};
use crate::domain::model::{Axes, CellResult, Cost, Culprit, Search, Suspect};
use crate::domain::spec::title;
use crate::report::search_answers;
use crate::util::text::{counted, listed, listed_with_and};

pub const NO_COST: &str = "It makes no metric worse.";
pub const COST_NOT_SURE: &str = "Whether it costs speed is not sure: the timings scatter too much.";
pub const COST_UNKNOWN: &str = "Whether it costs speed is not known, since no cell gives timings without it. \
                                Run a cell that passes without it, and then `fix` again.";
/// Words of a name that show it to be a time or a rate.
const OF_SPEED: [&str; 16] = [
    "s",
    "ms",
    "us",
    "ns",
    "sec",
    "secs",
    "seconds",
    "time",
    "duration",
    "latency",
    "fps",
    "speed",
    "throughput",
    "ops",
    "tflops",
    "gflops",
];
/// A culprit that accounts for less of the whole change than this is not all.
const NEARLY_ALL: f64 = 0.7;

/// With four significant digits.
pub fn number(value: f64) -> String {
    with_digits(value, 4)
}

fn with_digits(value: f64, digits: usize) -> String {
    let rounded: f64 = format!("{value:.*e}", digits - 1).parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

/// Such as "4 → 5.1", with as many digits as it takes to tell them apart.
pub fn from_to(before: f64, after: f64) -> String {
    let differ = |&digits: &usize| with_digits(before, digits - 1) != with_digits(after, digits - 1);
    let digits = (4..=17).find(differ).unwrap_or(4);
    format!("{} → {}", with_digits(before, digits), with_digits(after, digits))
}

/// Such as "1.3x slower" or "2x higher". `worse` is null for a metric that has no better way.
pub fn factor(metric: &str, before: f64, after: f64, worse: Option<bool>) -> String {
    let name = metric.split('[').next().unwrap_or_default().to_lowercase();
    let is_speed = name.split(|c: char| !c.is_alphanumeric()).any(|word| OF_SPEED.contains(&word));
    let way = match worse.filter(|_| is_speed) {
        Some(true) => "slower",
        Some(false) => "faster",
        None if after > before => "higher",
        None => "lower",
    };
    match (after / before).max(before / after) {
        ratio if before <= 0.0 || after <= 0.0 || ratio < 1.01 => {
            format!("{} {way}", number((after - before).abs()))
        }
        ratio => format!("{}x {way}", with_digits(ratio, if (1.25..100.0).contains(&ratio) { 2 } else { 3 })),
    }
}

fn compared(metric: &str, rule: &Rule, found: &Comparison) -> String {
    factor(metric, found.before, found.after, rule.better.map(|_| rule.is_worse(found.before, found.after)))
}

/// The first line of an item of `diff`.
pub fn change(change: &MetricChange, is_sure: bool) -> String {
    let MetricChange { metric, before, worse, better, .. } = change;
    match change.after {
        None if is_sure => format!("{metric} is no longer a finite number; it was {}", number(*before)),
        None => format!("{metric} is no longer reported; it was {}", number(*before)),
        Some(after) => format!(
            "{metric} {} {}: {}",
            if is_sure { "is" } else { "may be" },
            factor(metric, *before, after, better.map(|_| *worse)),
            from_to(*before, after)
        ),
    }
}

/// What a change rests on.
pub fn evidence(MetricChange { runs: [old, new], interleaved, hardware, .. }: &MetricChange) -> String {
    let how = if *interleaved { ", made in turns" } else { "" };
    format!("from {} before and {new} after{how}, on {hardware}", counted(*old, "run"))
}

pub fn cost(costs: &[Cost]) -> String {
    let one = |Cost { metric, before, after }: &Cost| {
        format!("{metric} is {} ({})", factor(metric, *before, *after, Some(true)), from_to(*before, *after))
    };
    format!(
        " The cure costs speed: {}. A cure that slows the probe may only hide a race.",
        listed(costs.iter().map(one), 3)
    )
}

pub fn timed_elsewhere(cell: &Axes) -> String {
    format!("The failing cell lacks timings, so the cure was timed in {}.", title(cell))
}

pub fn unmeasured(metric: &str, end: &str, result: &CellResult) -> String {
    let error = result.error.as_deref().and_then(|error| error.lines().next());
    match error {
        Some(error) => {
            format!("The {end} cell gives no {metric} to compare ({}: {error}).", result.verdict.name())
        }
        None => format!("The {end} cell reports no {metric} that is a finite number."),
    }
}

pub fn other_hardware(good: &CellResult, bad: &CellResult) -> String {
    let (good, bad) = (hardware(good), hardware(bad));
    format!(
        "Numbers are compared only on the same hardware, but the good cell ran on {good} and the bad one on {bad}."
    )
}

pub fn nothing_better(metric: &str) -> String {
    format!("No stored result on this hardware has a better {metric}. Name a cell that has with --good.")
}

pub fn nothing_to_undo(metric: &str, suspects: &[Suspect]) -> String {
    match suspects {
        [] => format!(
            "Nothing that is recorded has changed since {metric} was better. The host may be busy or hot."
        ),
        suspects => search_answers::suspected(suspects),
    }
}

pub fn ends_do_not_differ(metric: &str, rule: &Rule, found: &Comparison) -> String {
    let (levels, runs) = (from_to(found.before, found.after), counted(found.runs[1], "run"));
    match found.finding {
        Finding::Same => format!("The two cells' {metric} is the same within its tolerance: {levels}."),
        Finding::NotSure => {
            format!("Not sure whether the two cells' {metric} differs: {levels}, after {runs} of each.")
        }
        Finding::Changed => format!(
            "The bad cell's {metric} is {} ({levels}). To find what improved it, swap --good and --bad.",
            compared(metric, rule, found)
        ),
    }
}

pub fn neither_side(metric: &str, was_measured: bool) -> String {
    match was_measured {
        true => format!("not sure whether its {metric} is nearer to the good cell's or to the bad one's"),
        false => format!("it reports no {metric} on the same hardware"),
    }
}

pub struct Measured<'a> {
    pub metric: &'a str,
    pub rule: &'a Rule,
    /// Null where the bad end's number is not finite.
    pub ends: Option<Comparison>,
}

impl Measured<'_> {
    /// `step` compares the two values of a culprit. If `was_doubted`, some two did not differ for sure.
    pub fn answer(
        &self,
        search: &Search,
        was_doubted: bool,
        step: impl Fn(&str) -> Option<Comparison>,
    ) -> String {
        let Measured { metric, rule, ends } = *self;
        let is = |found: Option<Comparison>, place: &str| match found {
            Some(found) => {
                format!(
                    "{metric} is {} {place}: {}.",
                    compared(metric, rule, &found),
                    from_to(found.before, found.after)
                )
            }
            None => format!("{metric} is not a finite number {place}."),
        };
        if search.culprits.is_empty() {
            let reason = match &search.suspects[..] {
                [] => "The search found no cause: a cell that it needed could not be measured.".to_owned(),
                _ if was_doubted => "No culprit is proven: no single step makes a sure difference, so it may have come gradually.".to_owned(),
                suspects => search_answers::suspected(suspects),
            };
            return format!("{} {reason}", is(ends, "in the bad cell"));
        }
        let value = |culprit: &Culprit| {
            let Culprit { axis, good, bad, .. } = culprit;
            let plain = || format!("with {axis} {bad} than with {good}");
            let commit =
                crate::report::commits::commit(culprit).filter(|_| culprit.good_is_newer == Some(false));
            search_answers::altered(culprit).or(commit).map_or_else(plain, |what| format!("since {what}"))
        };
        let own = step(&search.culprits[0].axis).or(ends);
        let mut answer = is(own, &listed_with_and(search.culprits.iter().map(value)));
        let size = |found: &Comparison| (found.after - found.before).abs();
        if let Some((_, ends)) = own.zip(ends).filter(|(own, ends)| size(own) < NEARLY_ALL * size(ends)) {
            answer +=
                &format!(" That is only a part of the whole change, {}.", from_to(ends.before, ends.after));
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_worded_by_what_the_metric_is() {
        assert_eq!(factor("step_ms", 4.0, 5.2, Some(true)), "1.3x slower");
        assert_eq!(factor("runtime_fps[env=a]", 115.0, 100.0, Some(true)), "1.15x slower");
        assert_eq!(factor("max_mem_mb", 100.0, 50.0, Some(false)), "2x lower");
        assert_eq!(factor("energy", -1.0, 0.5, None), "1.5 higher");
        assert_eq!(from_to(1.0, 1.00002), "1 → 1.00002");
        assert_eq!([3.51e-7, 1234567.0, 0.0].map(number), ["3.51e-7", "1235000", "0"]);
    }
}

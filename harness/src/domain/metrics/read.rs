//! Reads samples from a probe's markers, from lines that match a pattern, and from pytest-benchmark's JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::domain::marker::TAG;
use crate::util::text::{ascii_regex, line, strip_colour};

const MAX_METRICS: usize = 20_000;
/// Of one metric in one run. More are thinned out evenly.
const MAX_SAMPLES: usize = 10_000;
const MAX_ALL_SAMPLES: usize = 5_000_000;
const MAX_NAME_CHARS: usize = 400;
const MAX_PROBLEMS: usize = 5;
const MAX_PATTERN_BYTES: usize = 4 << 20;
/// Beyond this, the square of a difference would not be finite.
const MAX_MAGNITUDE: f64 = 1e150;
/// What pytest-benchmark's times are called.
const SECONDS: &str = "seconds";

/// How a probe is measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measuring {
    /// Whether it gets its GPU alone, and is watched as little as can be. Null in a matrix with no `[metrics]`.
    pub timed: Option<bool>,
    pub pattern: Option<String>,
    /// The keys of `[metrics]`, for a probe that has a pattern or files.
    pub names: Vec<String>,
    /// Globs, in the probe's working folder.
    pub files: Vec<String>,
}

impl Measuring {
    pub fn is_default(&self) -> bool {
        *self == Measuring::default()
    }

    pub fn is_timed(&self) -> bool {
        self.timed == Some(true)
    }

    pub fn compile(pattern: &str) -> Result<Regex, regex::Error> {
        RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build()
    }
}

/// What one run of a probe reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Readings {
    pub samples: BTreeMap<String, Vec<f64>>,
    /// The metrics of which a sample was infinite or not a number.
    pub not_finite: BTreeSet<String>,
    /// What could not be read, in words.
    pub problems: Vec<String>,
}

#[derive(Default)]
pub struct Reader {
    pattern: Option<Regex>,
    names: Vec<String>,
    readings: Readings,
    count: usize,
}

#[derive(Deserialize)]
struct BenchmarkFile {
    benchmarks: Vec<Benchmark>,
}

#[derive(Deserialize)]
struct Benchmark {
    fullname: String,
    stats: BenchmarkStats,
}

#[derive(Deserialize)]
struct BenchmarkStats {
    median: f64,
    /// `--benchmark-save` leaves it out.
    #[serde(default)]
    data: Vec<f64>,
}

impl Reader {
    pub fn new(measuring: &Measuring) -> Reader {
        let pattern = measuring.pattern.as_deref().and_then(|pattern| Measuring::compile(pattern).ok());
        Reader { pattern, names: measuring.names.clone(), ..Default::default() }
    }

    /// Takes the `NAME=NUMBER` of a marker.
    pub fn marker(&mut self, text: &str) {
        match text.rsplit_once('=').filter(|(name, _)| !name.trim().is_empty()) {
            Some((name, number)) => self.sample(name.trim(), number),
            None => self.problem(format!("`metric {text}` is not of the form `metric NAME=NUMBER`")),
        }
    }

    /// Takes whole lines. With no pattern, each line's `key=value` fields are read.
    pub fn lines(&mut self, text: &str) {
        let pattern = self.pattern.take();
        for line in strip_colour(text).split(['\n', '\r']).filter(|line| !line.contains(TAG)) {
            match &pattern {
                Some(pattern) if pattern.capture_names().flatten().next().is_some() => {
                    self.groups(pattern, line)
                }
                Some(pattern) if !pattern.is_match(line) => {}
                _ => self.fields(line),
            }
        }
        self.pattern = pattern;
    }

    /// Takes a file that the probe wrote.
    pub fn file(&mut self, name: &str, text: &str) {
        let text = text.trim_start_matches('\u{feff}');
        let before = (self.count, self.readings.not_finite.len());
        if !(text.trim_start().starts_with('{')
            && (self.pattern.is_none() || text.contains("\"benchmarks\"")))
        {
            self.lines(text);
        } else {
            match serde_json::from_str::<BenchmarkFile>(text) {
                Ok(file) => file.benchmarks.into_iter().for_each(|benchmark| self.benchmark(benchmark)),
                Err(error) => return self.problem(format!("{name} is not pytest-benchmark's JSON: {error}")),
            }
        }
        if before == (self.count, self.readings.not_finite.len()) {
            self.problem(format!("{name} holds no sample"));
        }
    }

    pub fn problem(&mut self, problem: String) {
        let (problems, problem) = (&mut self.readings.problems, line(&problem, 300));
        if problems.len() < MAX_PROBLEMS && !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    pub fn finish(self) -> Readings {
        let mut readings = self.readings;
        // Its other samples would make it look well.
        readings.samples.retain(|name, _| !readings.not_finite.contains(name));
        for samples in readings.samples.values_mut().filter(|samples| samples.len() > MAX_SAMPLES) {
            *samples = (0..MAX_SAMPLES).map(|at| samples[at * samples.len() / MAX_SAMPLES]).collect();
        }
        readings
    }

    fn benchmark(&mut self, Benchmark { fullname, stats }: Benchmark) {
        let name = format!("{SECONDS}[{fullname}]");
        let samples = if stats.data.is_empty() { vec![stats.median] } else { stats.data };
        let step = samples.len().div_ceil(MAX_SAMPLES);
        samples.into_iter().step_by(step).for_each(|sample| self.add(&name, sample));
    }

    /// A metric's name, if `[metrics]` has a rule for it or for a case of it.
    fn is_metric(&self, key: &str) -> bool {
        self.names.iter().any(|name| super::rule::without_case(name) == key)
    }

    fn groups(&mut self, pattern: &Regex, line: &str) {
        for found in pattern.captures_iter(line) {
            let groups = pattern.capture_names().flatten();
            let groups = groups.filter_map(|name| Some((name, found.name(name)?.as_str())));
            let (numbers, labels): (Vec<_>, Vec<_>) = groups.partition(|(name, _)| self.is_metric(name));
            self.case(&labels, &numbers);
        }
    }

    /// The fields before the first metric say which case it is of, unless they are measurements themselves.
    fn fields(&mut self, line: &str) {
        static FIELD: LazyLock<Regex> =
            LazyLock::new(|| ascii_regex(r"([A-Za-z_][A-Za-z0-9_.-]*) ?= ?([^\s|;]+)"));
        let fields = FIELD.captures_iter(line).map(|found| found.extract().1);
        let fields: Vec<(&str, &str)> =
            fields.map(|[key, value]| (key, value.trim_end_matches(','))).collect();
        let is_fraction = |value: &str| value.parse::<f64>().is_ok() && value.parse::<i64>().is_err();
        let leading = fields.iter().copied().take_while(|(key, _)| !self.is_metric(key));
        let labels: Vec<_> = leading.filter(|(_, value)| !is_fraction(value)).collect();
        let numbers: Vec<_> = fields.into_iter().filter(|(key, _)| self.is_metric(key)).collect();
        self.case(&labels, &numbers);
    }

    fn case(&mut self, labels: &[(&str, &str)], numbers: &[(&str, &str)]) {
        let labels: Vec<String> =
            labels.iter().map(|(key, value)| format!("{key}={}", value.trim())).collect();
        let case = if labels.is_empty() { String::new() } else { format!("[{}]", labels.join(",")) };
        numbers.iter().for_each(|(name, number)| self.sample(&format!("{name}{case}"), number));
    }

    fn sample(&mut self, name: &str, number: &str) {
        match number.trim().parse() {
            Ok(value) => self.add(name, value),
            Err(_) => self.problem(format!("`{}` is not a number, in the metric {name}", number.trim())),
        }
    }

    fn add(&mut self, name: &str, value: f64) {
        let Readings { samples, not_finite, .. } = &mut self.readings;
        let is_full = samples.len() + not_finite.len() >= MAX_METRICS && !samples.contains_key(name);
        if name.chars().count() > MAX_NAME_CHARS {
            self.problem(format!("a metric's name has more than {MAX_NAME_CHARS} characters: {name}"));
        } else if is_full || self.count >= MAX_ALL_SAMPLES {
            self.problem(format!(
                "only {MAX_METRICS} metrics and {MAX_ALL_SAMPLES} samples of one run are read"
            ));
        } else if value.abs() <= MAX_MAGNITUDE {
            samples.entry(name.to_owned()).or_default().push(value);
            self.count += 1;
        } else {
            not_finite.insert(name.to_owned());
        }
    }
}

//! Streams a probe's output to disk, keeping its head and tail, and reads the probe's markers.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use memchr::{memmem, memrchr, memrchr2};

use super::live_log::LiveLog;
use crate::domain::diagnosis::{Rules, tells_of_cpu_start};
use crate::domain::marker::{self, LEFT_OUT, Marker, PREFIX, TAG};
use crate::domain::metrics::{Measuring, Reader};
use crate::domain::model::Stage;
use crate::domain::outcome::{MetricFile, ProbeOutput};
use crate::util::secrets::Secrets;

const HEAD_BYTES: usize = 256 << 10;
const TAIL_BYTES: usize = 768 << 10;
/// Output with no line end is cut into lines of this length.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_MARKERS: usize = 200;
/// How far a cut in a long line keeps from a marker's start.
const MARKER_ROOM: usize = 4 << 10;

pub struct Log<'a> {
    file: File,
    live: Option<LiveLog>,
    secrets: &'a Secrets,
    /// Null where the cell asks for the CPU.
    cpu_watch: Option<&'a Rules>,
    /// In a suite, single tests may choose the CPU. The line of one must not hide a fall back that follows.
    pub looks_past_cpu_starts: bool,
    unfinished_line: Vec<u8>,
    head_bytes: usize,
    /// Whole lines, as they came.
    tail: VecDeque<(Vec<u8>, Decisive)>,
    /// Of the lines that were dropped.
    rescued: Decisive,
    tail_bytes: usize,
    dropped_bytes: u64,
    reported: ProbeOutput,
    metrics: Reader,
    has_metric_lines: bool,
    stage_started: Instant,
}

/// The lines of a part of the output that a verdict rests on.
#[derive(Default)]
struct Decisive {
    last_stage: Option<String>,
    findings: Vec<String>,
}

impl<'a> Log<'a> {
    pub fn create(path: &Path, secrets: &'a Secrets, cpu_watch: Option<&'a Rules>) -> io::Result<Log<'a>> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        Ok(Log {
            // First, since a log with none beside it counts as finished.
            live: LiveLog::beside(path),
            file: File::create(path)?,
            secrets,
            cpu_watch,
            looks_past_cpu_starts: false,
            rescued: Decisive::default(),
            unfinished_line: Vec::new(),
            head_bytes: 0,
            tail: VecDeque::new(),
            tail_bytes: 0,
            dropped_bytes: 0,
            reported: ProbeOutput::default(),
            metrics: Reader::default(),
            has_metric_lines: false,
            stage_started: Instant::now(),
        })
    }

    pub fn measure(&mut self, measuring: &Measuring) {
        self.metrics = Reader::new(measuring);
        // Genesis prints the lines that it writes, which would count twice.
        self.has_metric_lines = measuring.pattern.is_some() && measuring.files.is_empty();
    }

    pub fn read_metric_files(&mut self, files: Vec<MetricFile>) {
        for MetricFile { name, text, problem } in files {
            let name = self.secrets.redact(&name);
            match problem {
                Some(problem) => self.metrics.problem(format!("{name}: {problem}")),
                None => self.metrics.file(&name, &self.secrets.redact(&text)),
            }
        }
    }

    /// Works on whole lines, so that no marker, character or credential is split.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        let held = self.unfinished_line.len();
        self.unfinished_line.extend_from_slice(bytes);
        let end = match memrchr(b'\n', bytes) {
            Some(at) => held + at + 1,
            None if held > MAX_LINE_BYTES => place_to_cut(&self.unfinished_line),
            None => return Ok(()),
        };
        let rest = self.unfinished_line.split_off(end);
        let lines = std::mem::replace(&mut self.unfinished_line, rest);
        self.take(lines)
    }

    pub fn finish(mut self) -> io::Result<ProbeOutput> {
        let last = std::mem::take(&mut self.unfinished_line);
        self.take(last)?;
        self.close_stage();
        if self.dropped_bytes > 0 {
            writeln!(self.file, "\n{PREFIX}{} {LEFT_OUT}", self.dropped_bytes)?;
            for line in self.rescued.findings.iter().chain(&self.rescued.last_stage) {
                writeln!(self.file, "{line}")?;
            }
        }
        let tail = self.tail.iter().map(|(lines, _)| &lines[..]).collect::<Vec<_>>().concat();
        self.write(&tail)?;
        self.reported.metrics = self.metrics.finish();
        Ok(self.reported)
    }

    fn take(&mut self, lines: Vec<u8>) -> io::Result<()> {
        self.live.iter_mut().for_each(|live| live.add(&lines, self.secrets));
        let decisive = self.read_markers(&lines);
        if self.head_bytes < HEAD_BYTES {
            self.head_bytes += lines.len();
            return self.write(&lines);
        }
        self.tail_bytes += lines.len();
        self.tail.push_back((lines, decisive));
        while let Some((oldest, decisive)) =
            self.tail.pop_front_if(|(oldest, _)| self.tail_bytes - oldest.len() >= TAIL_BYTES)
        {
            self.tail_bytes -= oldest.len();
            self.dropped_bytes += oldest.len() as u64;
            self.rescued.findings.extend(decisive.findings);
            self.rescued.last_stage = decisive.last_stage.or(self.rescued.last_stage.take());
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(self.secrets.redact(&String::from_utf8_lossy(bytes)).as_bytes())
    }

    fn read_markers(&mut self, lines: &[u8]) -> Decisive {
        let mut decisive = Decisive::default();
        for message in marker::messages_in(lines) {
            let message = self.secrets.redact(&message);
            let line = || format!("{PREFIX}{}", marker::clipped(&message));
            let facts = &mut self.reported.facts;
            match Marker::parse(&message) {
                Some(Marker::Stage(text)) => {
                    self.close_stage();
                    self.reported.stages.truncate(MAX_MARKERS - 1);
                    self.reported.stages.push(Stage { name: marker::clipped(text), seconds: 0.0 });
                    decisive.last_stage = Some(line());
                }
                // The verdict may turn on the target.
                Some(Marker::Fact { key, value }) if facts.len() < MAX_MARKERS || key == "reported_gfx" => {
                    facts.insert(marker::clipped(key), marker::clipped(value));
                }
                Some(Marker::Failure(text)) if self.reported.failure.is_none() => {
                    self.reported.failure = Some(marker::clipped(text));
                    decisive.findings.push(line());
                }
                Some(Marker::Fallback(text)) if self.reported.fallback.is_none() => {
                    self.reported.fallback = Some(marker::clipped(text));
                    decisive.findings.push(line());
                }
                Some(Marker::Metric(text)) => self.metrics.marker(text),
                Some(Marker::Done) => self.reported.done = true,
                _ => {}
            }
        }
        if self.has_metric_lines {
            self.metrics.lines(&self.secrets.redact(&String::from_utf8_lossy(lines)));
        }
        if let Some(rules) = self.cpu_watch.filter(|_| self.reported.cpu_line.is_none()) {
            self.reported.cpu_line = rules.cpu_line(lines).map(|line| self.secrets.redact(&line));
            decisive.findings.extend(self.reported.cpu_line.clone());
        }
        let is_only_a_start =
            self.looks_past_cpu_starts && self.reported.cpu_line.as_deref().is_some_and(tells_of_cpu_start);
        if let Some(line) =
            self.cpu_watch.filter(|_| is_only_a_start).and_then(|rules| rules.fallback_line(lines))
        {
            self.reported.cpu_line = Some(self.secrets.redact(&line));
            decisive.findings.extend(self.reported.cpu_line.clone());
        }
        decisive
    }

    fn close_stage(&mut self) {
        let started = std::mem::replace(&mut self.stage_started, Instant::now());
        if let Some(stage) = self.reported.stages.last_mut() {
            stage.seconds = (started.elapsed().as_secs_f64() * 1000.0).round() / 1000.0;
        }
    }
}

/// Where to break a line that is longer than `MAX_LINE_BYTES`. Breaking at a space keeps a credential whole.
fn place_to_cut(line: &[u8]) -> usize {
    let (low, high) = (line.len() / 2, line.len() - MARKER_ROOM);
    let near = &line[low..high];
    let cut = memrchr(b'\r', near).or_else(|| memrchr2(b' ', b'\t', near)).map_or(high, |at| low + at + 1);
    let from = cut - MARKER_ROOM;
    memmem::rfind(&line[from..cut + TAG.len()], TAG.as_bytes()).map_or(cut, |at| from + at)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(output: &[u8], chunk: usize) -> (String, ProbeOutput) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut secrets = Secrets::default();
        secrets.add("opensesame");
        let rules = Rules::builtin();
        let mut log = Log::create(file.path(), &secrets, Some(&rules)).unwrap();
        output.chunks(chunk).for_each(|chunk| log.push(chunk).unwrap());
        let reported = log.finish().unwrap();
        (std::fs::read_to_string(file.path()).unwrap(), reported)
    }

    #[test]
    fn how_output_is_split_changes_nothing() {
        let output = "[gfxmatrix] stage init\né opensesame [gfxmatrix] done\n[gfxmatrix] fact mean=0.5\nend";
        for chunk in 1..output.len() {
            let (log, reported) = logged(output.as_bytes(), chunk);
            assert_eq!(log, output.replace("opensesame", "***"));
            assert_eq!(
                (reported.stages[0].name.as_str(), reported.facts["mean"].as_str(), reported.done),
                ("init", "0.5", true)
            );
        }
    }

    #[test]
    fn a_fallback_is_seen_even_in_the_part_that_is_dropped() {
        let filler = "filler\n".repeat(300_000);
        let output = format!(
            "first\n{filler}Arch=[Arch.amdgpu] is not supported, falling back to CPU\n{filler}last\n"
        );
        let (log, reported) = logged(output.as_bytes(), 32 << 10);
        assert!(
            log.starts_with("first\n")
                && log.ends_with("last\n")
                && log.contains("left out")
                && log.contains("left out here\nArch=")
        );
        assert!(log.len() < HEAD_BYTES + TAIL_BYTES + (128 << 10));
        assert!(reported.cpu_line.unwrap().contains("falling back to CPU"));
    }

    #[test]
    fn a_marker_survives_every_cut_in_a_line_without_end() {
        for filler in ["x", "x ", "x\r"] {
            for start in (60_000..72_000).step_by(1999).chain((65_520..65_540).step_by(5)) {
                let (before, after) = (filler.repeat(start / filler.len()), "y".repeat(80_000));
                let output = format!("{before}[gfxmatrix] fail: wrong sum\r{after}");
                assert_eq!(
                    logged(output.as_bytes(), 4096).1.failure.as_deref(),
                    Some("wrong sum"),
                    "{start}"
                );
            }
        }
    }
}

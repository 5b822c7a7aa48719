//! Streams a probe's output to disk, keeping its head and tail, and reads the probe's markers.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Instant;

use memchr::memrchr;

use crate::domain::marker::{self, Marker, PREFIX};
use crate::domain::model::Stage;
use crate::domain::outcome::ProbeOutput;
use crate::util::secrets::Secrets;

const HEAD_BYTES: usize = 256 << 10;
const TAIL_BYTES: usize = 768 << 10;
/// Output with no line end is cut into lines of this length.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_MARKERS: usize = 200;
const MAX_MARKER_CHARS: usize = 500;

pub struct Log<'a> {
    file: File,
    secrets: &'a Secrets,
    watch_for_fallback: bool,
    unfinished_line: Vec<u8>,
    head_bytes: usize,
    /// Whole lines, as they came.
    tail: VecDeque<Vec<u8>>,
    tail_bytes: usize,
    dropped_bytes: u64,
    reported: ProbeOutput,
    stage_started: Instant,
}

impl<'a> Log<'a> {
    pub fn create(path: &Path, secrets: &'a Secrets, watch_for_fallback: bool) -> io::Result<Log<'a>> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        Ok(Log {
            file: File::create(path)?,
            secrets,
            watch_for_fallback,
            unfinished_line: Vec::new(),
            head_bytes: 0,
            tail: VecDeque::new(),
            tail_bytes: 0,
            dropped_bytes: 0,
            reported: ProbeOutput::default(),
            stage_started: Instant::now(),
        })
    }

    /// Works on whole lines, so that no marker, character or credential is split.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        let held = self.unfinished_line.len();
        self.unfinished_line.extend_from_slice(bytes);
        let end = match memrchr(b'\n', bytes) {
            Some(at) => held + at + 1,
            // Breaking at a space keeps a credential whole.
            None if held > MAX_LINE_BYTES => {
                memrchr(b' ', &self.unfinished_line).map_or(held + bytes.len(), |at| at + 1)
            }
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
            writeln!(self.file, "\n{PREFIX}{} bytes of output are left out here", self.dropped_bytes)?;
        }
        let tail = self.tail.make_contiguous().concat();
        self.write(&tail)?;
        Ok(self.reported)
    }

    fn take(&mut self, lines: Vec<u8>) -> io::Result<()> {
        self.read_markers(&lines);
        if self.head_bytes < HEAD_BYTES {
            self.head_bytes += lines.len();
            return self.write(&lines);
        }
        self.tail_bytes += lines.len();
        self.tail.push_back(lines);
        while let Some(oldest) = self.tail.pop_front_if(|oldest| self.tail_bytes - oldest.len() >= TAIL_BYTES)
        {
            self.tail_bytes -= oldest.len();
            self.dropped_bytes += oldest.len() as u64;
        }
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(self.secrets.redact(&String::from_utf8_lossy(bytes)).as_bytes())
    }

    fn read_markers(&mut self, lines: &[u8]) {
        for message in marker::messages_in(lines) {
            let line = String::from_utf8_lossy(message);
            let line: String = self.secrets.redact(line.trim()).chars().take(MAX_MARKER_CHARS).collect();
            match Marker::parse(&line) {
                Some(Marker::Stage(text)) => {
                    self.close_stage();
                    self.reported.stages.truncate(MAX_MARKERS - 1);
                    self.reported.stages.push(Stage { name: text.to_owned(), seconds: 0.0 });
                }
                Some(Marker::Fact { key, value }) if self.reported.facts.len() < MAX_MARKERS => {
                    self.reported.facts.insert(key.to_owned(), value.to_owned());
                }
                Some(Marker::Failure(text)) => {
                    _ = self.reported.failure.get_or_insert_with(|| text.to_owned())
                }
                Some(Marker::Fallback(text)) => {
                    _ = self.reported.fallback.get_or_insert_with(|| text.to_owned())
                }
                Some(Marker::Done) => self.reported.done = true,
                _ => {}
            }
        }
        if self.watch_for_fallback && self.reported.fallback.is_none() {
            self.reported.fallback =
                crate::domain::diagnosis::fallback_line(lines).map(|line| self.secrets.redact(&line));
        }
    }

    fn close_stage(&mut self) {
        let started = std::mem::replace(&mut self.stage_started, Instant::now());
        if let Some(stage) = self.reported.stages.last_mut() {
            stage.seconds = (started.elapsed().as_secs_f64() * 1000.0).round() / 1000.0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(output: &[u8], chunk: usize) -> (String, ProbeOutput) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut secrets = Secrets::default();
        secrets.add("opensesame");
        let mut log = Log::create(file.path(), &secrets, true).unwrap();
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
                ("init", "0.5", false)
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
                && !log.contains("CPU")
        );
        assert!(log.len() < HEAD_BYTES + TAIL_BYTES + (128 << 10));
        assert!(reported.fallback.unwrap().contains("falling back to CPU"));
    }
}

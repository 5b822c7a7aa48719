//! A forward-only view of a file of known size, with look-ahead.

use std::io::{self, Read};
use std::ops::Range;

use super::{invalid, truncated};

pub struct Window<'a> {
    source: &'a mut dyn Read,
    size: u64,
    position: u64,
    buffer: Vec<u8>,
    /// Where `position` is in the buffer.
    start: usize,
    keep: Range<u64>,
    kept: Vec<u8>,
}

impl<'a> Window<'a> {
    pub fn new(source: &'a mut dyn Read, size: u64) -> Window<'a> {
        Window { source, size, position: 0, buffer: Vec::new(), start: 0, keep: 0..0, kept: Vec::new() }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next `length` bytes, or fewer at the end of the file.
    pub fn peek(&mut self, length: usize) -> io::Result<&[u8]> {
        let left = self.size - self.position;
        let length = left.min(length as u64) as usize;
        if self.buffer.len() - self.start < length {
            self.buffer.drain(..self.start);
            self.start = 0;
            // Reading ahead spares a copy of the buffer at each small step.
            let wanted = left.min(2 * length as u64) - self.buffer.len() as u64;
            self.buffer.reserve_exact(wanted as usize);
            if (self.source.take(wanted).read_to_end(&mut self.buffer)? as u64) < wanted {
                return Err(truncated("the file", self.size, self.position + self.buffer.len() as u64));
            }
        }
        Ok(&self.buffer[self.start..self.start + length])
    }

    pub fn skip_to(&mut self, position: u64) -> io::Result<()> {
        while self.position < position.min(self.size) {
            let length = self.peek((position - self.position).min(1 << 19) as usize)?.len();
            let passed = self.position..self.position + length as u64;
            let (from, to) = (passed.start.max(self.keep.start), passed.end.min(self.keep.end));
            if from < to {
                let from_here = &self.buffer[self.start + (from - passed.start) as usize..];
                self.kept.extend_from_slice(&from_here[..(to - from) as usize]);
            }
            self.start += length;
            self.position = passed.end;
        }
        Ok(())
    }

    /// Saves these bytes as they go by, for `finish`.
    pub fn keep(&mut self, range: Range<u64>) {
        self.keep = range;
    }

    /// Reads to the very end, which is where a zip member's checksum is checked.
    pub fn finish(&mut self) -> io::Result<Vec<u8>> {
        self.skip_to(self.size)?;
        if self.source.read(&mut [0])? > 0 {
            return Err(invalid(format!("oversized: it holds more than its stated {} bytes", self.size)));
        }
        Ok(std::mem::take(&mut self.kept))
    }
}

impl Read for Window<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let bytes = self.peek(out.len())?;
        let length = bytes.len();
        out[..length].copy_from_slice(bytes);
        self.skip_to(self.position + length as u64)?;
        Ok(length)
    }
}

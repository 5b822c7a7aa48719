//! A running process, whichever runtime started it.

use std::io::{self, Read, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TryRecvError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::execution::protocol::{self, Request};
use crate::util::interrupt;

/// A flood of output waits in its pipe, not in our memory.
const QUEUED_CHUNKS: usize = 32;
const POLL: Duration = Duration::from_millis(50);
const STREAM_PATIENCE: Duration = Duration::from_secs(600);

pub enum Chunk {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
}

/// Dropping it ends the process and all that it started.
pub struct Process {
    pub input: Box<dyn Write + Send>,
    pub output: Output,
    /// Kills a process group that it started, in case it can no longer do so itself.
    pub kill_group: fn(i32),
    /// Dropped last, after `input` has closed.
    pub guard: Box<dyn Send>,
}

pub struct Output(Receiver<Chunk>);

impl Process {
    pub fn channel() -> (SyncSender<Chunk>, Output) {
        let (sender, receiver) = sync_channel(QUEUED_CHUNKS);
        (sender, Output(receiver))
    }

    pub fn send_line(&mut self, message: &impl serde::Serialize) -> std::io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.input.write_all(&line)?;
        self.input.flush()
    }

    /// Sends a line of JSON, and reads the one that answers it. If the process ends first, the inner
    /// error is its last line on stderr, if it wrote any.
    pub fn ask<R: Request>(
        &mut self,
        question: &R,
        patience: Duration,
    ) -> Result<Result<R::Answer, Option<String>>> {
        // If it has already ended, its output says why.
        let _ = self.send_line(question);
        let (mut lines, mut complaint) = (Lines::default(), Vec::new());
        while let Some(chunk) = self.output.next(Some(Instant::now() + patience))? {
            match chunk {
                Chunk::Stderr(bytes) => complaint.extend(bytes),
                Chunk::Stdout(bytes) => {
                    if let Some(answer) = lines.push(&bytes).first() {
                        return Ok(Ok(protocol::decode(answer)?));
                    }
                }
            }
        }
        Ok(Err(String::from_utf8_lossy(&complaint).lines().last().map(str::to_owned)))
    }
}

impl Output {
    /// The next output, or null at its end. Fails on an interrupt, or past the deadline.
    pub fn next(&self, deadline: Option<Instant>) -> Result<Option<Chunk>> {
        loop {
            if interrupt::stopping() {
                bail!("interrupted");
            }
            if deadline.is_some_and(|deadline| Instant::now() > deadline) && !interrupt::is_catching_up() {
                bail!("the engine did not answer in time");
            }
            match self.0.recv_timeout(POLL) {
                Ok(chunk) => return Ok(Some(chunk)),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    /// Whether it is open and has nothing to read. What there was to read is lost.
    pub fn is_silent(&self) -> bool {
        matches!(self.0.try_recv(), Err(TryRecvError::Empty))
    }

    /// Its stdout as one stream. If that ends after words on stderr, their last line is the error.
    pub fn stdout(&self) -> impl Read {
        Stdout { output: self, unread: io::Cursor::default(), complaint: Vec::new() }
    }
}

struct Stdout<'a> {
    output: &'a Output,
    unread: io::Cursor<Vec<u8>>,
    complaint: Vec<u8>,
}

impl Read for Stdout<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.position() == self.unread.get_ref().len() as u64 {
            match self.output.next(Some(Instant::now() + STREAM_PATIENCE)).map_err(io::Error::other)? {
                Some(Chunk::Stdout(bytes)) => self.unread = io::Cursor::new(bytes),
                Some(Chunk::Stderr(bytes)) => self.complaint.extend(bytes),
                None => {
                    let complaint = String::from_utf8_lossy(&self.complaint);
                    return complaint.lines().last().map_or(Ok(0), |line| Err(io::Error::other(line)));
                }
            }
        }
        self.unread.read(buffer)
    }
}

/// Joins chunks into lines.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Vec<u8>> {
        self.0.extend_from_slice(chunk);
        let Some(last) = memchr::memrchr(b'\n', chunk) else { return Vec::new() };
        let rest = self.0.split_off(self.0.len() - chunk.len() + last + 1);
        let whole = std::mem::replace(&mut self.0, rest);
        whole.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).map(<[u8]>::to_vec).collect()
    }
}

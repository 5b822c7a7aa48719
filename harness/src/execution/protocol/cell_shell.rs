//! The messages of `containers/worker/cell_shell.py`: one line of JSON, then frames in both
//! directions. A frame is a letter, a length of four bytes, and the bytes.

use anyhow::{Result, bail};
use serde::Serialize;

use super::supervise::Task;

const HEADER_BYTES: usize = 5;

/// A terminal's rows and columns.
pub type Window = (u16, u16);

#[derive(Serialize)]
pub struct Open<'a> {
    /// Its `argv` is the command to run, or empty for the image's shell.
    pub task: &'a Task,
    /// The shell line that the command `probe` runs.
    pub probe: &'a str,
    pub window: Option<Window>,
}

pub enum Input<'a> {
    Bytes(&'a [u8]),
    End,
    Resize(Window),
}

#[derive(Debug, PartialEq)]
pub enum Output {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exit(u8),
}

impl Input<'_> {
    pub fn frame(&self) -> Vec<u8> {
        let frame = |kind: u8, data: &[u8]| [&[kind][..], &(data.len() as u32).to_be_bytes(), data].concat();
        match self {
            Input::Bytes(bytes) => frame(b'i', bytes),
            Input::End => frame(b'z', &[]),
            Input::Resize((rows, columns)) => {
                frame(b'w', [rows.to_be_bytes(), columns.to_be_bytes()].as_flattened())
            }
        }
    }
}

impl Output {
    /// Removes the first frame, if all of it has come.
    pub fn take(pending: &mut Vec<u8>) -> Result<Option<Output>> {
        let Some(&[kind, length @ ..]) = pending.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let end = HEADER_BYTES + u32::from_be_bytes(length) as usize;
        let Some(data) = pending.get(HEADER_BYTES..end) else { return Ok(None) };
        let output = match (kind, data) {
            (b'o', _) => Output::Stdout(data.to_vec()),
            (b'e', _) => Output::Stderr(data.to_vec()),
            (b'x', [status]) => Output::Exit(*status),
            _ => bail!("{}: unknown frame `{}`", super::UNREADABLE, kind.escape_ascii()),
        };
        pending.drain(..end);
        Ok(Some(output))
    }
}

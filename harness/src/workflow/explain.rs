//! Names the failure in a log.

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::domain::diagnosis::{Diagnosis, Excerpt, Rules};
use crate::execution::config;
use crate::util::error::BadInput;
use crate::util::input;

const PART_BYTES: u64 = 2 << 20;
const MAX_LOG_BYTES: u64 = 2 << 30;

/// The built-in rules, outranked by those in `files`.
pub fn rules(files: &[PathBuf]) -> anyhow::Result<Rules> {
    Ok(config::rules(files)?)
}

/// `-` is standard input.
pub fn diagnose(log: &Path, rules: &Rules) -> Result<Option<Diagnosis>, BadInput> {
    Ok(rules.diagnose(&read_log(log, rules)?))
}

fn read_log(path: &Path, rules: &Rules) -> Result<String, BadInput> {
    let unreadable = |error: io::Error| BadInput::new(format!("cannot read {}: {error}", path.display()));
    let too_large = || {
        let limit = indicatif::BinaryBytes(MAX_LOG_BYTES);
        BadInput::new(format!("{} is larger than the limit of {limit}", path.display()))
            .hint("pipe its end in: tail -c 100M LOG | gfxmatrix explain -")
    };
    let mut source: Box<dyn BufRead> = if path == Path::new("-") {
        Box::new(io::stdin().lock())
    } else {
        let file = File::open(path).map_err(unreadable)?;
        if file.metadata().map_err(unreadable)?.len() > MAX_LOG_BYTES {
            return Err(too_large());
        }
        Box::new(BufReader::new(file))
    };
    if source.fill_buf().map_err(unreadable)?.starts_with(b"\x1f\x8b\x08") {
        source = Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(source)));
    }
    let utf16_mark = match source.fill_buf().map_err(unreadable)? {
        // A library holds the text of every error that it can raise.
        [0x7f, b'E', b'L', b'F', 1 | 2, 1 | 2, 1, ..] | [b'P', b'K', 3, 4, ..] => {
            return Err(BadInput::new(format!("{} is a program or an archive, not a log", path.display()))
                .hint("unpack an archive of logs first; `gfxmatrix inspect` reads libraries and wheels"));
        }
        start => input::utf16_mark(start).map_or(Vec::new(), Vec::from),
    };
    if source.fill_buf().map_err(unreadable)?.starts_with(&utf16_mark) {
        source.consume(utf16_mark.len());
    }
    let (mut excerpt, mut total) = (Excerpt::new(rules), 0);
    loop {
        let mut part = utf16_mark.clone();
        if source.by_ref().take(PART_BYTES).read_to_end(&mut part).map_err(unreadable)? == 0 {
            return Ok(excerpt.into_text());
        }
        if utf16_mark.is_empty() {
            source.by_ref().take(PART_BYTES).read_until(b'\n', &mut part).map_err(unreadable)?;
        }
        total += part.len() as u64;
        if total > MAX_LOG_BYTES {
            return Err(too_large());
        }
        // A host that dies mid-write leaves runs of zeros in its logs.
        if part[0] != 0 || part[1..] != part[..part.len() - 1] {
            excerpt.push(input::decode(&part));
        }
    }
}

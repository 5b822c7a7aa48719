//! `gfxmatrix explain`: names the failure in a log.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::output;
use crate::domain::diagnosis::{Diagnosis, Excerpt, KnownKind, Rules};
use crate::domain::exit::Exit;
use crate::util::error::BadInput;
use crate::util::input;

const PART_BYTES: u64 = 2 << 20;
const MAX_LOG_BYTES: u64 = 2 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// The log, plain or gzipped; `-` reads standard input
    #[arg(required_unless_present = "list")]
    log: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// A file of your own rules, which outrank the built-in ones (repeatable)
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// List the kinds of failure instead
    #[arg(long, conflicts_with = "log")]
    list: bool,
}

#[derive(Serialize)]
struct Explanation<'a> {
    kind: Option<&'a str>,
    error: Option<&'a str>,
    signature: Option<&'a str>,
    title: Option<&'a str>,
    causes: &'a [String],
    advice: Option<&'a str>,
    source: Option<&'a str>,
}

pub fn execute(args: Args) -> anyhow::Result<Exit> {
    let rules = Rules::load(&args.rules)?;
    let Some(path) = args.log else { return list(&rules, args.json) };
    let diagnosis = rules.diagnose(&read_log(&path, &rules)?);
    let kind = diagnosis.as_ref().and_then(|diagnosis| rules.kind(&diagnosis.kind));
    let explanation = Explanation::new(diagnosis.as_ref(), kind);
    if args.json {
        output::json(&explanation)?;
    } else {
        output::data(explanation.in_words())?;
    }
    Ok(Exit::Success)
}

fn list(rules: &Rules, json: bool) -> anyhow::Result<Exit> {
    let kinds = rules.kind_names().into_iter().filter_map(|name| rules.kind(name));
    if json {
        output::json(&kinds.map(|kind| Explanation::new(None, Some(kind))).collect::<Vec<_>>())?;
    } else {
        let rows: Vec<String> = kinds.map(|kind| format!("{:24} {}", kind.name, kind.title)).collect();
        output::data(rows.join("\n"))?;
    }
    Ok(Exit::Success)
}

impl<'a> Explanation<'a> {
    fn new(diagnosis: Option<&'a Diagnosis>, kind: Option<&'a KnownKind>) -> Self {
        let text = |field: fn(&KnownKind) -> &str| kind.map(field).filter(|text| !text.is_empty());
        Explanation {
            kind: text(|kind| &kind.name),
            error: diagnosis.map(|diagnosis| &*diagnosis.error),
            signature: diagnosis.map(|diagnosis| &*diagnosis.signature),
            title: text(|kind| &kind.title),
            causes: kind.map_or(&[], |kind| &kind.causes),
            advice: text(|kind| &kind.advice),
            source: text(|kind| &kind.source),
        }
    }

    fn in_words(&self) -> String {
        let (Some(kind), Some(error)) = (self.kind, self.error) else {
            return "No failure found in this log.".to_owned();
        };
        let mut parts = vec![format!("{kind}: {}", self.title.unwrap_or_default()), format!("    {error}")];
        if !self.causes.is_empty() {
            parts.push(format!("Likely causes:\n  - {}", self.causes.join("\n  - ")));
        }
        parts.extend(self.advice.map(|advice| format!("What to try: {advice}")));
        parts.extend(self.source.map(|source| format!("Source: {source}")));
        parts.join("\n\n")
    }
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
        start @ ([0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => start[..2].to_vec(),
        _ => Vec::new(),
    };
    source.consume(utf16_mark.len());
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

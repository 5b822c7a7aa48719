//! Reads an output's `results.json`, within limits.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::domain::model::{RESULTS_SCHEMA, RunRecord};
use crate::util::error::BadInput;
use crate::util::input;

const FILE: &str = "results.json";
const MAX_BYTES: u64 = 256 << 20;
/// Three bytes of JSON can ask for an object of hundreds.
const MAX_OBJECTS: usize = 4_000_000;
const MAX_RESULTS: usize = 200_000;
const MAX_AXES: usize = 256;
const MAX_NAME_BYTES: usize = 4096;
const MAX_SHARDS: usize = 100_000;
const MAX_CLOCK_LEAD: SignedDuration = SignedDuration::from_hours(24);

/// `path` is an output's folder, or its `results.json`. Returns the folder too.
pub fn output(path: &Path) -> Result<(PathBuf, RunRecord), BadInput> {
    let (dir, file) = match path.parent().filter(|_| path.is_file()) {
        Some(dir) => (Path::new(".").join(dir), path.to_owned()),
        None => (path.to_owned(), path.join(FILE)),
    };
    let about = |problem: &str| BadInput::new(format!("{} {problem}", file.display()));
    let metadata = file.symlink_metadata().map_err(|error| {
        about(&format!("cannot be read: {error}")).hint("name folders that `gfxmatrix run --out` wrote")
    })?;
    if !metadata.is_file() {
        return Err(about("is a link or a special file, not a plain file"));
    }
    if metadata.len() > MAX_BYTES {
        return Err(about(&format!("is larger than the limit of {}", indicatif::BinaryBytes(MAX_BYTES))));
    }
    let record = parse(&input::read_text(&file, MAX_BYTES)?)
        .map_err(|error| BadInput { hint: error.hint, ..about(&error.message) })?;
    Ok((dir, record))
}

/// An error's message goes on from the file's name.
pub fn parse(text: &str) -> Result<RunRecord, BadInput> {
    #[derive(Deserialize)]
    struct Version {
        schema: u64,
    }
    let malformed = |error: serde_json::Error| {
        let cause: String = error.to_string().chars().take(300).collect();
        BadInput::new(format!("is not the results of a run: {cause}"))
    };
    within("objects", memchr::memchr_iter(b'{', text.as_bytes()).count(), MAX_OBJECTS)?;
    let Version { schema } = serde_json::from_str(text).map_err(malformed)?;
    if schema > u64::from(RESULTS_SCHEMA) {
        let message = format!("has schema {schema}, and this gfxmatrix reads up to {RESULTS_SCHEMA}");
        return Err(BadInput::new(message).hint("a newer gfxmatrix wrote it; upgrade this one"));
    }
    let mut record: RunRecord = serde_json::from_str(text).map_err(malformed)?;
    if record.cells.iter().any(|cell| cell.tests.is_some()) {
        let sheets: crate::domain::suite::output::Sheets = serde_json::from_str(text).map_err(malformed)?;
        sheets
            .attach(&mut record.cells)
            .map_err(|problem| BadInput::new(format!("is damaged: {problem}")))?;
    }
    check(&record).map(|()| record)
}

fn within(things: &str, count: usize, limit: usize) -> Result<(), BadInput> {
    match count <= limit {
        true => Ok(()),
        false => Err(BadInput::new(format!("has {count} {things}, and the limit is {limit}"))),
    }
}

fn check(RunRecord { run, cells, searches, .. }: &RunRecord) -> Result<(), BadInput> {
    within("results", cells.len() + searches.len(), MAX_RESULTS)?;
    let axes = cells.iter().map(|cell| cell.axes.len()).chain([run.axes.len()]);
    within("axes", axes.max().unwrap_or(0), MAX_AXES)?;
    let labels = cells.iter().flat_map(|cell| &cell.axes).flat_map(|(axis, value)| [axis.as_str(), value]);
    let names = labels.chain([&*run.id, &run.matrix]).map(str::len);
    within("bytes in one name", names.max().unwrap_or(0), MAX_NAME_BYTES)?;
    if run.matrix.is_empty() {
        return Err(BadInput::new("names no matrix in `run.matrix`"));
    }
    for shard in run.shard.iter().chain(&run.merged_shards) {
        within("shards", shard.count, MAX_SHARDS)?;
        if !(1..=shard.count).contains(&shard.index) {
            return Err(BadInput::new(format!("claims to be shard {} of {}", shard.index, shard.count)));
        }
    }
    if run.started.duration_since(Timestamp::now()) > MAX_CLOCK_LEAD {
        let message = format!("is of a run that starts in the future, at {}", run.started);
        return Err(
            BadInput::new(message).hint("check the clock of this machine, and of the one that ran it")
        );
    }
    Ok(())
}

//! The message of `containers/worker/stream_folder.py`, which answers with a tar stream.

use serde::Serialize;

#[derive(Serialize)]
pub struct StreamFolder<'a> {
    pub folder: &'a str,
    /// The folder's name in the stream.
    pub shown_as: &'a str,
}

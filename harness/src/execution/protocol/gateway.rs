//! The messages of `containers/worker/gateway.py`, which passes on uv's requests to an index.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub path: String,
    /// Of the page that the builder has already.
    pub tag: String,
}

#[derive(Default, Serialize)]
pub struct Reply {
    pub status: u16,
    pub body: String,
    pub tag: String,
    pub location: String,
}

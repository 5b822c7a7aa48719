//! A copy of a probe's output for `log -f`, since the log itself holds back its tail until the probe ends.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::domain::marker::PREFIX;
use crate::util::secrets::Secrets;

/// Past this, a new file takes its name. A reader finishes the old one, and opens the new.
const MAX_BYTES: usize = 4 << 20;
/// Nobody reads faster, and masking all of a flood would slow the probe.
const MAX_BYTES_A_SECOND: usize = 1 << 20;

/// It is there while the probe runs. Nothing that goes wrong with it costs a result.
pub struct LiveLog {
    path: PathBuf,
    file: File,
    bytes: usize,
    /// When this second began, and how much has come in it.
    second: (Instant, usize),
}

pub fn live_log_beside(log: &Path) -> PathBuf {
    log.with_extension("live")
}

impl LiveLog {
    pub fn beside(log: &Path) -> Option<LiveLog> {
        let path = live_log_beside(log);
        let file = log.extension().filter(|end| *end == "log").and_then(|_| File::create(&path).ok())?;
        Some(LiveLog { path, file, bytes: 0, second: (Instant::now(), 0) })
    }

    /// Takes whole lines.
    pub fn add(&mut self, lines: &[u8], secrets: &Secrets) {
        if self.second.0.elapsed() >= Duration::from_secs(1) {
            self.second = (Instant::now(), 0);
        }
        if self.second.1 > MAX_BYTES_A_SECOND {
            return;
        }
        self.second.1 += lines.len();
        let mut text = secrets.redact(&String::from_utf8_lossy(lines));
        if self.second.1 > MAX_BYTES_A_SECOND {
            text += &format!("\n{PREFIX}the output comes too fast to follow, and some may be skipped here\n");
        }
        if self.bytes > MAX_BYTES {
            let draft = self.path.with_extension("next");
            let next =
                File::create(&draft).and_then(|file| std::fs::rename(&draft, &self.path).map(|()| file));
            let Ok(next) = next else { return };
            (self.file, self.bytes) = (next, 0);
        }
        self.bytes += text.len();
        let _ = self.file.write_all(text.as_bytes());
    }
}

impl Drop for LiveLog {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

//! What the host remembers of indexes from one run to the next. Losing a note only costs time.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::execution::runtime::local::cache_dir;
use crate::util::digest::digest;

const DAY: Duration = Duration::from_secs(24 * 3600);
const DAYS_KEPT_UNUSED: u32 = 90;

/// One file in the host's cache: a line of JSON, then any bytes.
pub struct Note(Option<PathBuf>);

impl Note {
    /// Only the digest of `subject` is written, so it may hold a login.
    pub fn on(kind: &str, subject: &impl Serialize) -> Note {
        let name = format!("{}.{kind}", digest(subject, 32));
        Note(cache_dir().ok().map(|cache| cache.join("index-notes").join(name)))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        self.read_with_body().map(|(value, _)| value)
    }

    pub fn read_with_body<T: DeserializeOwned>(&self) -> Option<(T, Vec<u8>)> {
        let path = self.0.as_ref()?;
        let mut head = std::fs::read(path).ok()?;
        let body = head.split_off(memchr::memchr(b'\n', &head)? + 1);
        if age(path) > DAY {
            let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Some((serde_json::from_slice(&head).ok()?, body))
    }

    pub fn write(&self, value: &impl Serialize) {
        self.write_with_body(value, &[]);
    }

    pub fn write_with_body(&self, value: &impl Serialize, body: &[u8]) {
        let write = || {
            let (path, folder) = self.place()?;
            let mut draft = tempfile::NamedTempFile::new_in(folder).ok()?;
            let head = serde_json::to_string(value).ok()? + "\n";
            draft.write_all(head.as_bytes()).and_then(|()| draft.write_all(body)).ok()?;
            draft.persist(path).ok()
        };
        // An outdated note must not outlive the attempt to replace it.
        if let (None, Some(path)) = (write(), &self.0) {
            let _ = std::fs::remove_file(path);
        }
    }

    /// Waits for every other thread and run that is finding out the same thing.
    pub fn lock(&self) -> Option<File> {
        let file = File::create(self.place()?.0.with_added_extension("lock")).ok()?;
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && !crate::util::interrupt::stopping()
        {
            std::thread::sleep(Duration::from_millis(20));
        }
        Some(file)
    }

    fn place(&self) -> Option<(&Path, &Path)> {
        static SWEPT: Once = Once::new();
        let path = self.0.as_deref()?;
        let folder = path.parent()?;
        std::fs::create_dir_all(folder).ok()?;
        SWEPT.call_once(|| {
            let notes = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
            notes
                .filter(|note| age(note) > DAY * DAYS_KEPT_UNUSED)
                .for_each(|note| _ = std::fs::remove_file(note));
        });
        Some((path, folder))
    }
}

fn age(path: &Path) -> Duration {
    path.metadata().ok().and_then(|status| status.modified().ok()?.elapsed().ok()).unwrap_or_default()
}

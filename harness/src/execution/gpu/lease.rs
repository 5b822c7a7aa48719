//! Keeps cells off each other's GPUs, across threads, harness processes and users.
//!
//! A lease is a set of `flock`s, so the kernel ends it when its process dies. Each GPU has a gate file. A cell
//! that wants the GPU to itself locks the gate exclusively; one that shares it locks the gate shared, and one
//! of the GPU's slot files exclusively. The files are never written or removed.
//! containers/keeper.py takes the same locks on a remote engine's host.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, fchmod, mkdir, open, openat};
use rustix::io::Errno;

/// The folder is in the first of these that everyone may write. /run/lock comes first, because systemd clears
/// a user's files from /dev/shm at logout.
pub const PARENTS: [&str; 3] = ["/run/lock", "/dev/shm", "/tmp"];
pub const FOLDER_NAME: &str = "gfxmatrix-leases";
const FOLDER_MODE: Mode = Mode::from_raw_mode(0o1777);
const FILE_MODE: Mode = Mode::from_raw_mode(0o444);
/// Others can write here, so follow no link and wait on no FIFO.
const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

#[derive(Clone, Debug)]
pub struct Leases {
    dir: PathBuf,
}

/// Holds its GPUs until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Lease {
    locks: Vec<File>,
}

impl Leases {
    pub fn new(dir: PathBuf) -> Leases {
        Leases { dir }
    }

    /// `GFXMATRIX_LEASES`, or a folder that is the same for every user of the host.
    pub fn default_dir() -> PathBuf {
        // The mode decides, not this user's access, or root would choose differently from the rest.
        let open_to_all = |dir: &&str| std::fs::metadata(dir).is_ok_and(|found| found.mode() & 0o002 != 0);
        let parent = PARENTS.into_iter().find(open_to_all).unwrap_or("/tmp");
        Leases::chosen_dir().unwrap_or_else(|| Path::new(parent).join(FOLDER_NAME))
    }

    pub fn chosen_dir() -> Option<PathBuf> {
        std::env::var_os("GFXMATRIX_LEASES").filter(|dir| !dir.is_empty()).map(PathBuf::from)
    }

    /// Leases all of these GPUs, or none if one is busy. Never waits for a lease.
    ///
    /// Up to `slots_per_gpu` leases share a GPU, unless one is `exclusive` or allows only one slot.
    pub fn try_acquire(
        &self,
        render_minors: &[u32],
        slots_per_gpu: u32,
        exclusive: bool,
    ) -> io::Result<Option<Lease>> {
        let shared_slots = (!exclusive && slots_per_gpu > 1).then_some(slots_per_gpu);
        self.lock_all(render_minors, shared_slots).map_err(|error| {
            let dir = self.dir.display();
            let hint =
                "set GFXMATRIX_LEASES to a folder, not a link, that every user of these GPUs can write";
            io::Error::new(error.kind(), format!("cannot lease a GPU in {dir}: {error}; {hint}"))
        })
    }

    fn lock_all(&self, render_minors: &[u32], shared_slots: Option<u32>) -> io::Result<Option<Lease>> {
        let mut lease = Lease { locks: Vec::new() };
        if render_minors.is_empty() {
            return Ok(Some(lease));
        }
        let folder = self.open_folder()?;
        // In one order, so that of two rivals for the same GPUs one wins.
        for minor in std::collections::BTreeSet::from_iter(render_minors) {
            let gate = open_lock_file(&folder, &format!("renderD{minor}"))?;
            let won = match shared_slots {
                None => lease.take(gate, File::try_lock)?,
                Some(slots) => {
                    lease.take(gate, File::try_lock_shared)? && lease.take_slot(&folder, *minor, slots)?
                }
            };
            if !won {
                return Ok(None);
            }
        }
        tracing::info!("leased the GPUs with render nodes {render_minors:?}");
        Ok(Some(lease))
    }

    fn open_folder(&self) -> io::Result<OwnedFd> {
        // Without its trailing slash, which would make the kernel follow a link.
        let dir: PathBuf = self.dir.components().collect();
        if let Some(parent) = dir.parent() {
            std::fs::create_dir_all(parent)?;
        }
        let created = match mkdir(&dir, FOLDER_MODE) {
            Ok(()) => true,
            Err(Errno::EXIST) => false,
            Err(error) => return Err(error.into()),
        };
        let folder = patiently(|| open(&dir, READ | OFlags::DIRECTORY, Mode::empty()))?;
        if created {
            fchmod(&folder, FOLDER_MODE)?;
        }
        Ok(folder)
    }
}

impl Lease {
    fn take(&mut self, file: File, lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<bool> {
        match lock(&file) {
            Ok(()) => self.locks.push(file),
            Err(TryLockError::WouldBlock) => return Ok(false),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(true)
    }

    fn take_slot(&mut self, folder: &OwnedFd, minor: u32, slots: u32) -> io::Result<bool> {
        for slot in 0..slots {
            if self.take(open_lock_file(folder, &format!("renderD{minor}.{slot}"))?, File::try_lock)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Closing is not enough while another thread's child, between fork and exec, holds a copy.
        for file in self.locks.iter().rev() {
            let _ = file.unlock();
        }
    }
}

fn open_lock_file(folder: &OwnedFd, name: &str) -> io::Result<File> {
    // Under fs.protected_regular, O_CREAT alone is refused on another user's file, so create apart from opening.
    let create_or_open = || match openat(folder, name, READ | OFlags::CREATE | OFlags::EXCL, FILE_MODE) {
        Ok(file) => fchmod(&file, FILE_MODE).map(|()| file),
        Err(Errno::EXIST) => openat(folder, name, READ, Mode::empty()),
        Err(error) => Err(error),
    };
    let file = File::from(patiently(create_or_open)?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other(format!("{name} is not a regular file")));
    }
    Ok(file)
}

/// What another user has just created is closed to us until they undo their umask.
fn patiently(open: impl Fn() -> Result<OwnedFd, Errno>) -> Result<OwnedFd, Errno> {
    for _ in 0..5 {
        match open() {
            Err(Errno::ACCESS) => std::thread::sleep(Duration::from_millis(10)),
            result => return result,
        }
    }
    open()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use super::*;

    fn leases() -> (tempfile::TempDir, Leases) {
        let scratch = tempfile::tempdir().unwrap();
        let leases = Leases::new(scratch.path().join("leases"));
        (scratch, leases)
    }

    fn lease(leases: &Leases, minors: &[u32], slots: u32, exclusive: bool) -> Option<Lease> {
        leases.try_acquire(minors, slots, exclusive).unwrap()
    }

    #[test]
    fn a_lease_is_all_or_nothing_and_ends_on_drop() {
        let (_scratch, leases) = leases();
        let held = lease(&leases, &[129], 1, false).unwrap();
        assert!(lease(&leases, &[128, 129], 1, false).is_none());
        assert!(lease(&leases, &[128], 1, false).is_some());
        drop(held);
        assert!(lease(&leases, &[129, 128, 129], 1, false).is_some());
    }

    #[test]
    fn slots_share_a_gpu_but_not_with_a_cell_that_wants_it_alone() {
        let (_scratch, leases) = leases();
        let first = lease(&leases, &[128], 2, false).unwrap();
        assert!(lease(&leases, &[128], 2, true).is_none());
        assert!(lease(&leases, &[128], 1, false).is_none());
        let second = lease(&leases, &[128], 2, false).unwrap();
        assert!(lease(&leases, &[128], 2, false).is_none());
        drop((first, second));
        let _alone = lease(&leases, &[128], 2, true).unwrap();
        assert!(lease(&leases, &[128], 8, false).is_none());
    }

    #[test]
    fn racing_threads_never_exceed_a_gpus_slots() {
        const SLOTS: u32 = 2;
        let (_scratch, leases) = leases();
        let used = [const { AtomicU32::new(0) }; 3];
        let work = |thread: u32| {
            for round in 0..50 {
                let minors = [(thread + round) % 3, (thread + round + 1) % 3];
                let exclusive = round % 4 == 0;
                let weight = if exclusive { SLOTS } else { 1 };
                let _held = loop {
                    match lease(&leases, &minors, SLOTS, exclusive) {
                        Some(held) => break held,
                        None => std::thread::sleep(Duration::from_micros(100)),
                    }
                };
                let before = minors.map(|minor| used[minor as usize].fetch_add(weight, SeqCst));
                std::thread::sleep(Duration::from_micros(100));
                for minor in minors {
                    used[minor as usize].fetch_sub(weight, SeqCst);
                }
                assert!(before.iter().all(|used| used + weight <= SLOTS), "a GPU was leased twice");
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    }

    /// Runs a second copy of itself, which holds the GPU in the folder that its environment names.
    #[test]
    fn another_process_holds_a_gpu_until_it_is_killed() {
        if std::env::var_os("LEASE_TEST_HOLDER").is_some() {
            let _held = lease(&Leases::new(Leases::default_dir()), &[128], 1, false).unwrap();
            io::Write::write_all(&mut io::stderr(), b"holding\n").unwrap();
            io::stdin().read_line(&mut String::new()).unwrap();
            return;
        }
        let (_scratch, leases) = leases();
        let mut holder = Command::new(std::env::current_exe().unwrap())
            .arg("another_process_holds_a_gpu_until_it_is_killed")
            .env("LEASE_TEST_HOLDER", "1")
            .env("GFXMATRIX_LEASES", &leases.dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let said = BufReader::new(holder.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(said, "holding");
        assert!(lease(&leases, &[128], 1, false).is_none());
        assert!(lease(&leases, &[129], 1, false).is_some());
        holder.kill().unwrap();
        holder.wait().unwrap();
        assert!(lease(&leases, &[128], 1, false).is_some());
    }

    #[test]
    fn every_user_can_open_what_it_creates() {
        let (_scratch, leases) = leases();
        let _held = lease(&leases, &[128], 1, false).unwrap();
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o7777;
        assert_eq!((mode(&leases.dir), mode(&leases.dir.join("renderD128"))), (0o1777, 0o444));
    }

    #[test]
    fn links_and_fifos_are_refused() {
        let (scratch, leases) = leases();
        std::fs::create_dir(&leases.dir).unwrap();
        let elsewhere = scratch.path().join("elsewhere");
        std::os::unix::fs::symlink(&elsewhere, leases.dir.join("renderD128")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, leases.dir.join("renderD129"), FILE_MODE).unwrap();
        std::os::unix::fs::symlink(&leases.dir, scratch.path().join("link")).unwrap();

        let linked = Leases::new(scratch.path().join("link/"));
        for (leases, minor) in [(&leases, 128), (&leases, 129), (&linked, 130)] {
            let error = leases.try_acquire(&[minor], 1, false).unwrap_err();
            assert!(error.to_string().contains("GFXMATRIX_LEASES"), "{error}");
        }
        assert!(!elsewhere.exists());
    }
}

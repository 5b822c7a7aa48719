"""Tells whether a container is still as its first cell found it, so that it may take another.

An overlay copies a changed file and every folder above it into the container's own layer, which gives each
a new ctime. So only the few folders that were in that layer from the start are searched, in any image.
"""

from __future__ import annotations

import os
import stat

import process_tree

OVERLAYS = ("overlay", "fuse.fuse-overlayfs")
# Docker makes it afresh for each container, before the container's own layer.
BIRTH_MARK = "/.dockerenv"
KERNEL_FOLDERS = ("/proc/", "/sys/")
# What a cell adds to these is removed. Any other change ends the container.
SCRUBBED = ("/tmp", "/dev/shm")
KERNEL_STATE = (
    "/proc/sysvipc/shm",
    "/proc/sysvipc/sem",
    "/proc/sysvipc/msg",
    # After any traffic, a closed connection may still hold its port.
    "/proc/net/dev",
    "/proc/self/mountinfo",
    # The next probe would inherit these.
    "/proc/self/limits",
    "/proc/self/oom_score_adj",
)
# Past this, a new container is quicker than the search.
MAX_PATHS = 3000
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS = -100, 0x100, 0x2000, 0x7FF


class Doubt(Exception):
    """The container's state cannot be known."""


class Baseline:
    """The container before its first probe. Raises where a later change could go unseen."""

    def __init__(self, scratch: str) -> None:
        mounts = [line.split() for line in _read("/proc/self/mounts").splitlines()]
        root_kind = [kind for _, path, kind, *_ in mounts if path == "/"][-1]
        self._born = os.lstat(BIRTH_MARK).st_ctime_ns
        has_fine_clock = self._born % 10**9 != 0
        # The engine's filter keeps a probe from the kernel's keyrings.
        is_filtered = "\nSeccomp:\t2" in _read("/proc/self/status")
        if not (process_tree.OWN_NAMESPACE and root_kind in OVERLAYS and has_fine_clock and is_filtered):
            raise Doubt
        self._mounts = {path for _, path, *_ in mounts}
        writable = {path for _, path, _, options, *_ in mounts if "rw" in options.split(",")}
        self._writable = sorted(path for path in writable if not f"{path}/".startswith(KERNEL_FOLDERS))
        self._libc = None
        if root_kind != "overlay":
            import ctypes

            self._libc, self._unread = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        self._scratch = scratch
        self._files = self._read_files()
        self._kernel = _kernel_state()

    def restore(self) -> bool:
        """Removes a cell's temporary files, once its processes are dead. True if it left nothing else."""
        try:
            if not _is_alone() or _kernel_state() != self._kernel:
                return False
            os.chdir("/")
            for folder in SCRUBBED:
                for path in (os.path.join(folder, name) for name in os.listdir(folder)):
                    if path not in self._files:
                        _remove(path)
            return self._read_files() == self._files
        except (OSError, RecursionError, Doubt):
            return False

    def _read_files(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for mount in self._writable:
            pending = [mount]
            while pending:
                path = pending.pop()
                status = self._fresh_status(path)
                times = _attributes(path) if path in SCRUBBED else (status.st_ctime_ns, status.st_size)
                found[path] = (status.st_mode, status.st_uid, status.st_gid, times)
                if stat.S_ISDIR(status.st_mode) and (mount != "/" or status.st_ctime_ns >= self._born):
                    inside = (os.path.join(path, name) for name in os.listdir(path))
                    pending.extend(one for one in inside if one not in self._mounts and one != self._scratch)
                if len(found) + len(pending) > MAX_PATHS:
                    raise Doubt
        return found

    def _fresh_status(self, path: str) -> os.stat_result:
        status = os.lstat(path)
        if self._libc is None or not stat.S_ISDIR(status.st_mode):
            return status
        # The kernel does not hear when FUSE copies a folder, and would answer from its cache.
        flags = AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC
        if self._libc.statx(AT_FDCWD, os.fsencode(path), flags, STATX_BASIC_STATS, self._unread) != 0:
            raise Doubt
        return os.lstat(path)


def baseline(scratch: str) -> Baseline | None:
    try:
        return Baseline(scratch)
    except Exception:
        return None


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _attributes(path: str) -> object:
    """Such as a default ACL, which the next cell's files would inherit."""
    try:
        return {name: os.getxattr(path, name) for name in os.listxattr(path)}
    except OSError as error:
        return error.errno


def _kernel_state() -> object:
    scheduling = (os.sched_getaffinity(0), os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0))
    # A probe shares its output's flags with us.
    descriptors = (sorted(os.listdir("/proc/self/fd")), os.get_blocking(2))
    return [_read(path) for path in KERNEL_STATE], scheduling, descriptors


def _is_alone() -> bool:
    """A zombie counts too, since it holds a place under the limit on processes."""
    return {name for name in os.listdir("/proc") if name.isdigit()} == {"1", str(os.getpid())}


def _remove(path: str) -> None:
    if stat.S_ISDIR(os.lstat(path).st_mode):
        for name in os.listdir(path):
            _remove(os.path.join(path, name))
        os.rmdir(path)
    else:
        os.unlink(path)

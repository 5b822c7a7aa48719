"""Reads an engine's host's GPUs, and holds their leases for a harness elsewhere. Passed with `python -c`.

The snapshot is that of the harness's gpu/sysfs.rs, and the lock files are those of gpu/lease.rs.
Requests are JSON lines on stdin. When it closes or falls silent, the leases end with this process.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
import signal
import stat
import sys
from typing import Callable

ROOT = "/host"
MAX_FILE_BYTES = 1 << 20
READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def content(path: str) -> str | None:
    try:
        if path.startswith(f"{ROOT}/dev/"):
            status = os.stat(path)
            return str(status.st_gid) if stat.S_ISCHR(status.st_mode) else None
        with open(path, "rb") as file:
            return file.read(MAX_FILE_BYTES).decode(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""


def is_on_sysfs(path: str) -> bool:
    device = os.stat(path).st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        return any(line.split()[2] == number and " - sysfs " in line for line in mounts)


def snapshot(patterns: list[str]) -> object:
    found = {path[len(ROOT) :]: content(path) for pattern in patterns for path in glob.glob(ROOT + pattern)}
    return {
        "files": {path: text for path, text in found.items() if text is not None},
        "on_sysfs": all(map(is_on_sysfs, glob.glob(ROOT + patterns[0]))),
    }


def open_folder(parents: list[str], name: str) -> int:
    parent = next((parent for parent in parents if os.stat(parent).st_mode & stat.S_IWOTH), parents[-1])
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.join(parent, name), 0o1777)
    return os.open(os.path.join(parent, name), READ | os.O_DIRECTORY)


def lock(folder: int, name: str, mode: int, held: list[int]) -> bool:
    try:
        file = os.open(name, READ | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=folder)
    except FileExistsError:
        file = os.open(name, READ, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(file).st_mode):
        raise OSError(f"the lease file {name} is not a regular file")
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(file)
        return False
    held.append(file)
    return True


def take(folder: int, minor: int, slots: int, held: list[int]) -> bool:
    gate = f"renderD{minor}"
    if slots <= 1:
        return lock(folder, gate, fcntl.LOCK_EX, held)
    return lock(folder, gate, fcntl.LOCK_SH, held) and any(
        lock(folder, f"{gate}.{slot}", fcntl.LOCK_EX, held) for slot in range(slots)
    )


def release(held: list[int]) -> None:
    while held:
        os.close(held.pop())


def serve(*, patterns: list[str], parents: list[str], folder: str, silence: int) -> None:
    leases: dict[str, list[int]] = {}

    def acquire(*, lease: str, minors: list[int], slots: int) -> None:
        held: list[int] = []
        opened = open_folder(parents, folder)
        won = all(take(opened, minor, slots, held) for minor in sorted(set(minors)))
        os.close(opened)
        if won:
            leases[lease] = held
        else:
            release(held)
        print(json.dumps(won), flush=True)

    handlers: dict[str, Callable[..., None]] = {
        "acquire": acquire,
        "release": lambda lease: release(leases.pop(lease, [])),
        "heartbeat": lambda: None,
    }
    os.umask(0)
    print(json.dumps(snapshot(patterns)), flush=True)
    signal.alarm(silence)
    for line in sys.stdin:
        signal.alarm(silence)
        message = json.loads(line)
        handlers[message.pop("kind")](**message)


serve(**json.loads(sys.stdin.readline()))

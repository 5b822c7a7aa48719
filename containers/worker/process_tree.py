"""Finds and ends everything that this process started, daemons included."""

from __future__ import annotations

import os
import time

PR_SET_CHILD_SUBREAPER = 36
SIGKILL, SIGSTOP = 9, 19
PATIENCE_SECONDS = 10.0
# Set by the harness: the process namespace holds nothing but an init and us.
OWN_NAMESPACE = os.environ.pop("GFXMATRIX_CONTAINED", "") == "1" and os.getppid() == 1


def adopt_orphans() -> None:
    """Keeps a daemon that left its parent among our descendants."""
    if not OWN_NAMESPACE:
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    """The live ones: a zombie is only waiting to be collected."""
    children: dict[int, list[tuple[int, bool]]] = {}
    for entry in os.listdir("/proc"):
        if entry.isdigit():
            try:
                with open(f"/proc/{entry}/stat", "rb", buffering=0) as file:
                    fields = file.read(4096).rpartition(b")")[2].split()
                state, parent, threads = fields[0], int(fields[1]), int(fields[17])
            except (OSError, LookupError, ValueError):
                continue
            # A process whose first thread has ended looks like a zombie, and may still hold the GPU.
            children.setdefault(parent, []).append((int(entry), state != b"Z" or threads > 1))
    found = list(children.get(1 if OWN_NAMESPACE else os.getpid(), ()))
    for pid, _ in found:
        found.extend(children.get(pid, ()))
    return [pid for pid, alive in found if alive and pid != os.getpid()]


def kill_descendants() -> bool:
    """False if one would not die, as happens inside a hung driver."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        pids = descendants()
        if not pids or time.monotonic() > deadline:
            return not pids
        # Stopped first, so that none forks into the room that another's death makes.
        for signal in (SIGSTOP, SIGKILL):
            for pid in [-1] if OWN_NAMESPACE else pids:
                try:  # noqa: SIM105 - contextlib is slow to import, and this is on every cell's path
                    os.kill(pid, signal)
                except OSError:
                    pass
        time.sleep(0.005)

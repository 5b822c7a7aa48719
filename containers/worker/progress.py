"""Tells the harness how far a run of uv has come with its downloads."""

from __future__ import annotations

import re
import threading
import time
from typing import Callable

# uv writes these of each file over a megabyte, where it has no terminal to draw bars on.
STARTED = re.compile(rb"Downloading (\S+) \(([\d.]+)([KMG])iB\)")
ENDED = re.compile(rb" ?Downloaded (\S+)")
UNITS = {b"K": 1 << 10, b"M": 1 << 20, b"G": 1 << 30}
FIRST_SECONDS, LATER_SECONDS = 1.0, 10.0

# `current.tell` reaches whoever made the request that this thread serves.
current = threading.local()


class Downloads:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._tell: Callable[[str], None] | None = getattr(current, "tell", None)
        self._sizes: dict[str, float] = {}
        self._done: set[str] = set()
        self._due = time.monotonic() + FIRST_SECONDS

    def read(self, line: bytes) -> None:
        if started := STARTED.match(line):
            self._sizes[started[1].decode(errors="replace")] = float(started[2]) * UNITS[started[3]]
        elif ended := ENDED.match(line):
            self._done.add(ended[1].decode(errors="replace"))

    def report_if_due(self) -> None:
        sizes = dict(self._sizes)
        waiting = sorted((name for name in sizes if name not in self._done), key=sizes.__getitem__)
        if self._tell and waiting and time.monotonic() >= self._due:
            self._due = time.monotonic() + LATER_SECONDS
            more = f" and {len(waiting) - 1} more" if len(waiting) > 1 else ""
            done = f"{len(sizes) - len(waiting)} of {len(sizes)} large files done"
            self._tell(
                f"downloading {waiting[-1]} ({_size(sizes[waiting[-1]])}){more}: {done}{self._written()}"
            )

    def _written(self) -> str:
        """uv unpacks a wheel as it comes, so this grows even while one file takes minutes."""
        try:
            with open(f"/proc/{self._pid}/io") as file:
                written = next(int(line.split()[1]) for line in file if line.startswith("wchar:"))
        except (OSError, StopIteration):
            return ""
        return f", {_size(written)} unpacked"


def _size(count: float) -> str:
    return f"{count / (1 << 30):.1f} GiB" if count >= 1 << 30 else f"{count / (1 << 20):.1f} MiB"

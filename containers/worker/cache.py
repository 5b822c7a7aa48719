"""The layout of the cache, which several harness processes share."""

from __future__ import annotations

import contextlib
import fcntl
import os
from typing import Callable, Iterator


def lock(path: str, mode: int) -> int:
    """Waits for a lock, which lasts until the descriptor is closed or the process dies."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o644)
    fcntl.flock(descriptor, mode)
    return descriptor


class Cache:
    def __init__(self, root: str) -> None:
        self.root = root
        self.uv = os.path.join(root, "uv")
        self.pythons = os.path.join(root, "pythons")
        self.environments = os.path.join(root, "environments")
        self.bytecode = os.path.join(root, "bytecode")
        self.locks = os.path.join(root, "locks")
        self.certificates = os.path.join(root, "certificates")
        for folder in (self.uv, self.environments, self.bytecode, self.locks, self.certificates):
            os.makedirs(folder, exist_ok=True)

    def use_image(self, name: str) -> None:
        """Notes, for whoever frees disk, that an image which the harness made is in use now."""
        os.makedirs(os.path.join(self.root, "images"), exist_ok=True)
        os.utime(lock(os.path.join(self.root, "images", name), fcntl.LOCK_SH))

    @contextlib.contextmanager
    def first_fetch_of(self, wheels: list[str]) -> Iterator[Callable[[], None]]:
        """Waits for whoever is fetching one of these, and keeps others waiting for the rest.

        Two runs of uv that both start without a wheel may both download and unpack it.
        """
        # Inside uv's cache, so that the marks go when it is emptied.
        marks = os.path.join(self.uv, "gfxmatrix-fetched")
        os.makedirs(marks, exist_ok=True)
        held: list[int] = []

        def mark_fetched() -> None:
            for descriptor in held:
                os.write(descriptor, b"1")

        try:
            for mark in sorted({os.path.join(marks, wheel) for wheel in wheels}):
                if not os.path.exists(mark) or not os.path.getsize(mark):
                    held.append(lock(mark, fcntl.LOCK_EX))
                    if os.fstat(held[-1]).st_size:
                        os.close(held.pop())
            yield mark_fetched
        finally:
            for descriptor in held:
                os.close(descriptor)


def write_atomically(path: str, text: str) -> None:
    draft = f"{path}.{os.urandom(6).hex()}"
    with open(draft, "w", encoding="utf-8") as file:
        file.write(text)
    os.replace(draft, path)

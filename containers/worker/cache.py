"""The layout of the cache, which several harness processes share."""

from __future__ import annotations

import fcntl
import os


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
        # Held by every run, so that whoever frees disk can tell whether one is in progress.
        self.in_use = lock(os.path.join(self.locks, "cache"), fcntl.LOCK_SH)


def write_atomically(path: str, text: str) -> None:
    draft = f"{path}.{os.urandom(6).hex()}"
    with open(draft, "w", encoding="utf-8") as file:
        file.write(text)
    os.replace(draft, path)

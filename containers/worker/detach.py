"""Keeps writes away from the cache: an environment's files are hard links into it.

A set-up step gets copies. Afterwards those that it left alone become links again, so only what it
changed takes disk.
"""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import stat
from typing import Iterator, NamedTuple


class Copy(NamedTuple):
    path: str
    original: str
    fingerprint: tuple[int, ...]


def _shared_files(root: str) -> Iterator[tuple[str, os.stat_result]]:
    for folder, _, names in os.walk(root):
        for name in names:
            path = os.path.join(folder, name)
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                yield path, status


def _fingerprint(path: str) -> tuple[int, ...]:
    try:
        status = os.lstat(path)
    except OSError:
        return ()
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode)


def copy_shared_files(root: str, originals: str) -> list[Copy]:
    os.mkdir(originals)
    copies = []
    for number, (path, status) in enumerate(list(_shared_files(root))):
        original = os.path.join(originals, str(number))
        os.rename(path, original)
        shutil.copy2(original, path)
        os.chmod(path, status.st_mode | stat.S_IWUSR)
        copies.append(Copy(path, original, _fingerprint(path)))
    return copies


def relink_unchanged(copies: list[Copy]) -> None:
    changed = {copy.path for copy in copies if _fingerprint(copy.path) != copy.fingerprint}
    for copy in copies:
        if copy.path not in changed:
            os.replace(copy.original, copy.path)
    # Bytecode is matched by size and whole seconds, so it can outlive a quick edit.
    for folder, name in (os.path.split(path) for path in changed if path.endswith(".py")):
        for stale in glob.glob(glob.escape(os.path.join(folder, "__pycache__", name[:-2])) + "*.pyc"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(stale)


def protect_shared_files(root: str) -> None:
    """With no container to mount them read-only, file modes are the only guard."""
    writable = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    for path, status in _shared_files(root):
        if status.st_mode & writable:
            os.chmod(path, status.st_mode & ~writable)

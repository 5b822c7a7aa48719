"""Writes the folder that a JSON line on stdin names to stdout, as a tar stream for `inspect`."""

from __future__ import annotations

import json
import os
import sys
import tarfile
from typing import Iterator

BUFFER_BYTES = 1 << 20
# Most files of an environment, and never GPU code.
SOURCES = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".cmake", ".html", ".png")


def _files(root: str) -> Iterator[str]:
    """Each file once, though a link may lead to it, or out of the folder."""
    folders, seen = [root], set()
    while folders:
        for entry in sorted(os.scandir(folders.pop()), key=lambda entry: (entry.is_symlink(), entry.name)):
            real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            if entry.is_symlink() and (real in seen or real.startswith(root + "/") or entry.is_dir()):
                continue
            if entry.is_dir():
                folders.append(entry.path)
            elif entry.is_file() and not entry.name.endswith(SOURCES):
                seen.add(real)
                yield entry.path


def _stream(*, folder: str, shown_as: str) -> None:
    root = os.path.realpath(folder)
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", bufsize=BUFFER_BYTES) as archive:
        for path in _files(root) if os.path.isdir(root) else ():
            with open(path, "rb") as file:
                member = tarfile.TarInfo(os.path.join(shown_as, os.path.relpath(path, root)))
                member.size = os.fstat(file.fileno()).st_size
                archive.addfile(member, file)
    sys.stdout.buffer.flush()


def main() -> None:
    _stream(**json.loads(sys.stdin.buffer.readline()))

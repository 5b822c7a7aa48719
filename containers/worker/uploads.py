"""Receives the host's files, so that an engine needs no folder in common with the harness."""

from __future__ import annotations

import os
import shutil
import tempfile
from typing import BinaryIO

CHUNK = 1 << 20


def put(source: BinaryIO, path: str, size: int) -> None:
    """Reads exactly `size` bytes, even when they cannot be stored: the next request follows them."""
    left = size
    draft = f"{path}.{os.urandom(6).hex()}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "wb") as file:
            while left:
                chunk = source.read(min(left, CHUNK))
                if not chunk:
                    raise EOFError("the upload was cut short")
                left -= len(chunk)
                file.write(chunk)
        os.chmod(draft, 0o755)
        os.replace(draft, path)
    finally:
        while left:
            left -= len(source.read(min(left, CHUNK))) or left
        if os.path.exists(draft):
            os.unlink(draft)


def link_tree(path: str, folders: list[str], files: dict[str, str]) -> None:
    """Lays received files out under their own names."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    draft = tempfile.mkdtemp(dir=os.path.dirname(path), prefix=".")
    os.chmod(draft, 0o755)
    try:
        for folder in folders:
            os.makedirs(os.path.join(draft, folder), exist_ok=True)
        for name, received in files.items():
            os.link(received, os.path.join(draft, name))
        os.rename(draft, path)
    except OSError:
        shutil.rmtree(draft)
        if not os.path.isdir(path):
            raise

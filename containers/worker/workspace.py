"""Lays out a probe's working folder, and sends back the artifacts that the probe leaves in it."""

from __future__ import annotations

import binascii
import json
import os
import resource
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterator

CHUNK_BYTES = 192 << 10
CORE_NAMES = ("core", "core.1", "gpucore.1")
MAX_NOTES = 10


class Workspace:
    """The harness's `workspace::Workspace`. Its methods work in the current folder."""

    def __init__(
        self,
        *,
        archive: str | None,
        links: list[list[str]],
        artifacts: list[str],
        max_bytes: int,
        max_files: int,
        python: str | None,
    ) -> None:
        self.archive, self.links, self.python = archive, links, python
        self.patterns = [pattern.split("/") for pattern in artifacts]
        self.max_bytes, self.max_files = max_bytes, max_files
        self._given: set[tuple[str, int, int]] = set()

    def lay_out(self) -> None:
        if self.archive:
            unpack(self.archive, ".")
        for name, target in self.links:
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            os.symlink(target, name)
        self._given = {(name, about.st_size, about.st_mtime_ns) for name, about in self._matching()}

    def wants_core(self) -> bool:
        return bool(self.patterns) and any(self._wants(name) for name in CORE_NAMES)

    def limit_core_dumps(self) -> None:
        """A dump that the kernel cuts short is then over the limit, and is not taken for a whole one."""
        wanted = self.max_bytes + (1 << 20) if self.wants_core() else 0
        highest = resource.getrlimit(resource.RLIMIT_CORE)[1]
        if highest != resource.RLIM_INFINITY:
            wanted = min(wanted, highest)
        resource.setrlimit(resource.RLIMIT_CORE, (wanted, highest))

    def send_artifacts(self, crashed: bool) -> None:
        """Call it once the probe's processes are dead. Small files go first, so that most of them fit."""
        found = [(about.st_size, name) for name, about in self._matching() if self._is_new(name, about)]
        room, notes = self.max_bytes, []
        for count, (size, name) in enumerate(sorted(found)):
            if count >= self.max_files:
                notes.append(f"{len(found) - count} artifacts were left out: a cell keeps {self.max_files}")
                break
            if size > room:
                notes.append(f"the artifact {name!r} was left out: {size} bytes do not fit `artifact-limit`")
                continue
            try:
                _send(name, size)
                room -= size
            except (FileNotFoundError, PermissionError) as error:
                notes.append(f"the artifact {name!r} was left out: {error.strerror}")
        if crashed and self.wants_core() and not any("core" in name for _, name in found):
            notes.append("no core dump was written here; see the host's kernel.core_pattern and `ulimit -Hc`")
        if len(notes) > MAX_NOTES:
            notes[MAX_NOTES - 1 : -1] = [f"{len(notes) - MAX_NOTES} more artifacts were left out"]
        for note in notes:
            write_all(2, f"\n[gfxmatrix] {note}\n".encode(errors="replace"))

    def _is_new(self, name: str, about: os.stat_result) -> bool:
        return (name, about.st_size, about.st_mtime_ns) not in self._given

    def _wants(self, name: str) -> bool:
        return any(_matches(pattern, name.split("/")) for pattern in self.patterns)

    def _matching(self) -> Iterator[tuple[str, os.stat_result]]:
        """Plain files only: no link is followed, so nothing outside the folder is read."""
        folders = [""] if self.patterns else []
        while folders:
            folder = folders.pop()
            try:
                entries = [
                    (folder + entry.name, entry.stat(follow_symlinks=False))
                    for entry in os.scandir(folder or ".")
                ]
            except OSError:
                continue
            for name, about in entries:
                if stat.S_ISDIR(about.st_mode):
                    folders.append(name + "/")
                elif stat.S_ISREG(about.st_mode) and self._wants(name):
                    yield name, about


def _matches(pattern: list[str], names: list[str]) -> bool:
    """A pattern that matches a folder matches all that is in it."""
    from fnmatch import fnmatchcase

    reached = {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
        if not reached:
            return False
    return True


def _send(name: str, size: int) -> None:
    shown = os.fsencode(name).decode(errors="replace")
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        for start in range(0, max(size, 1), CHUNK_BYTES):
            data = binascii.b2a_base64(file.read(min(CHUNK_BYTES, size - start)), newline=False).decode()
            write_all(1, json.dumps({"event": "artifact", "name": shown, "data": data}).encode() + b"\n")


def write_all(descriptor: int, data: bytes) -> None:
    # A probe shares its output's flags with us.
    os.set_blocking(descriptor, True)
    while data:
        data = data[os.write(descriptor, data) :]


def unpack(archive: str, folder: str) -> None:
    """The harness made the archive. It holds only files and links, and no name in it lies under a link."""
    import shutil
    import tarfile

    with tarfile.open(archive, "r:") as members:
        for member in members:
            path = os.path.join(folder, member.name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if member.issym():
                os.symlink(member.linkname, path)
            elif content := members.extractfile(member):
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, member.mode), "wb") as file:
                    shutil.copyfileobj(content, file)
                os.utime(path, (member.mtime, member.mtime))

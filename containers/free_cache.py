"""Holds the cache to a size, least recently used first. Passed with `python -c`.

It speaks JSON lines: it reads the request, names the images that the cache has used, reads their
sizes, and reports what it removed. Removing the images is left to the harness.

A run in progress is protected by the locks that worker/cache.py and worker/environments.py take.
"""

from __future__ import annotations

import collections
import fcntl
import glob
import json
import os
import re
import shutil
import stat
import sys
import tempfile

SEAL = "gfxmatrix.json"
TOOL = re.compile(r"[0-9a-f]{12}|uv-.+")


def try_lock(path: str) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_held(path: str) -> bool:
    descriptor = try_lock(path)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def children(folder: str) -> list[str]:
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if not name.startswith(".")]


class Item:
    """What is removed whole or not at all."""

    def __init__(self, kind: str, path: str, needed: bool, lock: str | None = None) -> None:
        self.kind, self.path, self.lock = kind, path, lock
        self.name = os.path.basename(path)
        self.needed = needed or (lock is not None and is_held(lock))
        self.used = 0.0
        # Files that must not outlive it.
        self.pointers: list[str] = []
        # The bytes of each inode, so that a file with many links counts once.
        self.inodes: dict[int, int] = {}
        self._measure(path)

    def add_pointers(self, paths: list[str]) -> None:
        self.pointers = paths
        for path in paths:
            self._measure(path)

    def _measure(self, top: str) -> None:
        paths = [top]
        while paths:
            path = paths.pop()
            try:
                status = os.lstat(path)
                is_folder = stat.S_ISDIR(status.st_mode)
                self.inodes[status.st_ino] = status.st_blocks * 512
                # This very walk reads the folders, so only a file's access time means a use.
                self.used = max(self.used, status.st_mtime, 0 if is_folder else status.st_atime)
                paths.extend(os.path.join(path, name) for name in (os.listdir(path) if is_folder else []))
            except OSError:
                continue


class Survey:
    """Everything in the cache. The locks that it takes last until the process ends."""

    def __init__(self, root: str, current_tools: list[str]) -> None:
        self.root = root
        self.locks = os.path.join(root, "locks")
        # A run that starts now waits for this lock.
        self.idle = try_lock(os.path.join(self.locks, "cache")) is not None
        # Every uv command holds this one, so no install can get far while we have it.
        uv_idle = try_lock(os.path.join(root, "uv", ".lock")) is not None
        builds = glob.glob(os.path.join(glob.escape(self.locks), "*.build"))
        installing = not uv_idle or any(is_held(lock) for lock in builds)

        environments = [self._environment(path) for path in self._in("environments")]
        archives = [
            path
            for bucket in self._in("uv")
            if "archive" in os.path.basename(bucket)
            for path in children(bucket)
        ]
        linked = [Item("wheel", path, installing) for path in archives]
        pointers_to = _pointers(os.path.join(root, "uv"))
        for wheel in linked:
            wheel.add_pointers(pointers_to[wheel.name])
        linked += [Item("bytecode", path, installing) for path in self._in("bytecode")]
        pythons = [Item("python", path, not self.idle) for path in self._in("pythons")]
        _follow_environments(environments, linked, pythons)
        # These point at the unpacked wheels, which are of no use without them.
        buckets = [
            path for path in self._in("uv") if os.path.isdir(path) and "archive" not in os.path.basename(path)
        ]
        downloads = [Item("download", path, installing) for path in buckets]
        for pointers in (item for item in downloads if item.name.startswith("wheels")):
            for inode in (inode for item in linked if item.pointers for inode in item.inodes):
                pointers.inodes.pop(inode, None)
            pointers.used = max([pointers.used, *(item.used for item in linked)])
            pointers.needed = pointers.needed or any(item.needed for item in linked)
        uploads = [Item("upload", path, not self.idle) for path in self._in("uploads")]
        tools = [path for path in self._in("tools") if TOOL.fullmatch(os.path.basename(path))]
        # Among equals, an environment goes before what it links to.
        self.items = environments + linked + pythons + downloads + uploads
        self.items += [Item("tool", path, not self.idle or path in current_tools) for path in tools]

    def _in(self, folder: str) -> list[str]:
        return children(os.path.join(self.root, folder))

    def _environment(self, path: str) -> Item:
        key = os.path.basename(path).split(".")[0]
        item = Item("environment", path, False, os.path.join(self.locks, f"{key}.use"))
        # Each use touches the seal. One that was never sealed is the first to go.
        seal = os.path.join(path, SEAL)
        item.used = os.path.getmtime(seal) if os.path.exists(seal) else 0.0
        return item

    def add_image(self, note: str, size: int) -> None:
        item = Item("image", note, False, note)
        item.used = os.path.getmtime(note)
        item.inodes = {-len(self.items) - 1: size}
        self.items.append(item)


def _pointers(uv_cache: str) -> dict[str, list[str]]:
    """By unpacked wheel, uv's records of it. With a record and no wheel, uv calls the package invalid."""
    found: dict[str, list[str]] = collections.defaultdict(list)
    for bucket in glob.glob(os.path.join(glob.escape(uv_cache), "wheels-*")):
        for folder, folders, files in os.walk(bucket):
            for link in filter(os.path.islink, (os.path.join(folder, name) for name in folders + files)):
                found[os.path.basename(os.readlink(link))] += [link + ".rev", link + ".http", link]
    return found


def _follow_environments(environments: list[Item], linked: list[Item], pythons: list[Item]) -> None:
    """What an environment is made of was last used when the environment was."""
    owners = {inode: item for item in linked for inode in item.inodes}
    # Oldest first, so that the newest has the last word.
    for environment in sorted(environments, key=lambda item: item.used):
        interpreter = os.path.realpath(os.path.join(environment.path, "bin", "python"))
        parts = {owners[inode] for inode in environment.inodes if inode in owners}
        parts.update(item for item in pythons if interpreter.startswith(os.path.realpath(item.path) + os.sep))
        for part in parts:
            part.used = environment.used
            part.needed = part.needed or environment.needed


def move_away(item: Item, trash: str) -> bool:
    """At once, so that nobody ever finds half of it. False if a run has taken it up meanwhile."""
    held = try_lock(item.lock) if item.lock else None
    if item.lock and held is None:
        return False
    try:
        for pointer in filter(os.path.lexists, item.pointers):
            os.unlink(pointer)
        os.rename(item.path, os.path.join(tempfile.mkdtemp(dir=trash), item.name))
    except FileNotFoundError:
        pass
    finally:
        if held is not None:
            os.close(held)
    return True


def empty(trash: str) -> None:
    for folder, folders, _ in os.walk(trash):
        # A set-up step may have left a folder read-only.
        for path in (os.path.join(folder, name) for name in folders):
            if not os.path.islink(path) and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(path, 0o700)
    shutil.rmtree(trash)


def free(survey: Survey, max_bytes: int, trash: str | None) -> dict[str, object]:
    """With no `trash`, only says what would go."""
    links = collections.Counter(inode for item in survey.items for inode in item.inodes)
    before = size = sum(
        {inode: size for item in survey.items for inode, size in item.inodes.items()}.values()
    )
    removed = []
    for item in sorted(survey.items, key=lambda item: item.used):
        if size <= max_bytes:
            break
        if item.needed or (trash and item.kind != "image" and not move_away(item, trash)):
            continue
        links.subtract(item.inodes.keys())
        freed = sum(size for inode, size in item.inodes.items() if links[inode] == 0)
        size -= freed
        removed.append({"kind": item.kind, "name": item.name, "bytes": freed})
    return {"before": before, "after": size, "removed": removed, "in_use": not survey.idle}


def say(answer: object) -> None:
    print(json.dumps(answer), flush=True)


def main(*, cache: str, max_bytes: int, dry_run: bool, current_tools: list[str]) -> None:
    root = cache
    notes = children(os.path.join(root, "images"))
    say([os.path.basename(note) for note in notes])
    sizes = json.loads(sys.stdin.readline())
    # Only a folder in which a run has worked is ours to clear.
    if not os.path.exists(os.path.join(root, "locks", "cache")):
        return say({"before": 0, "after": 0, "removed": [], "in_use": False})
    fcntl.flock(os.open(os.path.join(root, "locks", "gc"), os.O_RDWR | os.O_CREAT, 0o644), fcntl.LOCK_EX)
    os.makedirs(os.path.join(root, "uv"), exist_ok=True)
    trash = None if dry_run else os.path.join(root, "gfxmatrix-trash")
    survey = Survey(root, current_tools)
    for note in filter(os.path.exists, notes):
        if os.path.basename(note) in sizes:
            survey.add_image(note, sizes[os.path.basename(note)])
        elif trash and survey.idle:
            os.unlink(note)
    if trash:
        os.makedirs(trash, exist_ok=True)
    outcome = free(survey, max_bytes, trash)
    if trash:
        for lock in children(survey.locks) if survey.idle else []:
            if lock.endswith((".use", ".build", ".compile")):
                os.unlink(lock)
        empty(trash)
    return say(outcome)


if __name__ == "__main__":
    main(**json.loads(sys.stdin.readline()))

"""Compiles each wheel once, and links its bytecode into an environment.

Run by the environment's own Python: bytecode.py SITE_PACKAGES POOL LOCKS
"""

from __future__ import annotations

import csv
import fcntl
import os
import py_compile
import shutil
import sys
import warnings

# Below this many files, more processes cost more than they save.
PARALLEL_FROM = 400
MAX_PROCESSES = 8


def _sources(site_packages: str, metadata_folder: str) -> list[str]:
    with open(os.path.join(metadata_folder, "RECORD"), encoding="utf-8", newline="") as record:
        names = [row[0] for row in csv.reader(record) if row and row[0].endswith(".py")]
    # A package's own tests are most of numpy and scipy, and no probe imports them.
    wanted = (name for name in names if not name.startswith(("..", "/")) and "/tests/" not in name)
    return [name for name in wanted if os.path.isfile(os.path.join(site_packages, name))]


def _compile(site_packages: str, names: list[str], into: str) -> None:
    for name in names:
        folder, file = os.path.split(name)
        target = os.path.join(into, folder, "__pycache__", f"{file[:-3]}.{sys.implementation.cache_tag}.pyc")
        # Quiet about files that are not valid Python, which some wheels ship as templates.
        mode = py_compile.PycInvalidationMode.TIMESTAMP
        py_compile.compile(os.path.join(site_packages, name), target, quiet=2, invalidation_mode=mode)


def _compile_in_parallel(site_packages: str, names: list[str], into: str) -> None:
    count = min(len(os.sched_getaffinity(0)), MAX_PROCESSES) if len(names) >= PARALLEL_FROM else 1
    children = []
    for share in range(1, count):
        children.append(os.fork())
        if children[-1] == 0:
            _compile(site_packages, names[share::count], into)
            os._exit(0)
    _compile(site_packages, names[::count], into)
    if [child for child in children if os.waitpid(child, 0)[1] != 0]:
        raise OSError("a compiler process failed")


def _link_tree(source: str, target: str) -> None:
    for folder, _, names in os.walk(source):
        into = target + folder[len(source) :]
        if names:
            os.makedirs(into, exist_ok=True)
        for name in names:
            try:
                os.link(os.path.join(folder, name), os.path.join(into, name))
            except FileExistsError:
                continue
            except OSError:
                shutil.copy2(os.path.join(folder, name), into)


def _provide(site_packages: str, entry: str, pool: str, locks: str, wait: bool) -> bool:
    """False if another process is compiling this wheel and `wait` is not set."""
    metadata_folder = os.path.join(site_packages, entry)
    # Every install of one wheel links the same unpacked files, so their inode names the wheel.
    unpacked = os.stat(os.path.join(metadata_folder, "METADATA"))
    release = os.path.splitext(entry)[0]
    key = f"{release}-{unpacked.st_ino}-{unpacked.st_mtime_ns}-{sys.implementation.cache_tag}"
    compiled = os.path.join(pool, key)
    if not os.path.isdir(compiled):
        with open(os.path.join(locks, f"{key}.compile"), "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            if not os.path.isdir(compiled):
                draft = compiled + ".draft"
                shutil.rmtree(draft, ignore_errors=True)
                os.mkdir(draft)
                _compile_in_parallel(site_packages, _sources(site_packages, metadata_folder), draft)
                os.rename(draft, compiled)
    _link_tree(compiled, site_packages)
    return True


def main(site_packages: str, pool: str, locks: str) -> None:
    warnings.simplefilter("ignore")
    entries = [entry for entry in sorted(os.listdir(site_packages)) if entry.endswith(".dist-info")]
    for entry in [entry for entry in entries if not _provide(site_packages, entry, pool, locks, wait=False)]:
        _provide(site_packages, entry, pool, locks, wait=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

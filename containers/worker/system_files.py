"""Says which files, libraries and programs a probe would find."""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess
import sys

# In a process of its own, since a library can do anything as it loads.
LOAD_EACH = """import ctypes, sys
for name in sys.argv[1:]:
    try:
        ctypes.CDLL(name)
    except OSError as error:
        if str(error).startswith(name + ":"):
            print(name, flush=True)"""


def present(wanted: list[str], folders: dict[str, list[str]], env: dict[str, str]) -> list[str]:
    """Those of `wanted` that exist. Each is a path pattern, a library's name or a program's name."""
    libraries = [name for name in wanted if "/" not in name and ".so" in name]
    lacking = _lacking_libraries(libraries, env)

    def exists(name: str) -> bool:
        if name in libraries:
            return name not in lacking
        if "/" not in name:
            return bool(shutil.which(name, path=env.get("PATH", os.defpath)))
        return any(glob.glob(pattern) for pattern in _expanded(name, folders, env))

    return [name for name in wanted if exists(name)]


def apt_versions(names: list[str]) -> dict[str, str]:
    """Of those that dpkg has installed. A name may end in an architecture, as in `libc6:i386`."""
    if not shutil.which("dpkg-query"):
        return {}
    shown = "${db:Status-Status} ${Package} ${Architecture} ${Version}\\n"
    command = ["dpkg-query", "--show", f"--showformat={shown}", "--", *names]
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    found = {}
    for _, name, architecture, version in (
        line.split() for line in ran.stdout.splitlines() if line.startswith("installed ")
    ):
        found.update({name: version, f"{name}:{architecture}": version})
    return {name: found[name] for name in names if name in found}


def _lacking_libraries(names: list[str], env: dict[str, str]) -> list[str]:
    if not names:
        return []
    command = [sys.executable, "-I", "-S", "-c", LOAD_EACH, *names]
    ran = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return ran.stdout.split("\n")


def _expanded(pattern: str, folders: dict[str, list[str]], env: dict[str, str]) -> list[str]:
    """A pattern may start with a placeholder or a variable, which can stand for any number of folders."""
    start = re.match(r"\{\{ *(\w+) *\}\}|\$(\w+)", pattern)
    if not start:
        return [pattern]
    roots = folders.get(start[1], []) if start[1] else [env.get(start[2], "")]
    return [glob.escape(root) + pattern[start.end() :] for root in roots if root]

"""Prints where each Python process of a probe was when its time ran out.

Python runs the line `HOOK` as it starts, from a .pth file in the cell's environment or in its home. The
handler is C code, so it answers even while a thread holds the interpreter's lock inside a driver call.
"""

from __future__ import annotations

import os
import time

from workspace import write_all

# A real-time signal that no common runtime uses.
SIGNAL = 61
VARIABLE = "GFXMATRIX_STACKS"
HOOK_FILE = "gfxmatrix_stacks.pth"
HOOK = (
    f"import os; os.access(os.environ.get({VARIABLE!r}, ''), os.W_OK) and __import__('faulthandler')"
    f".register({SIGNAL}, os.open(os.environ[{VARIABLE!r}], os.O_WRONLY | os.O_APPEND))\n"
)
MAX_PROCESSES = 8
MAX_BYTES = 16 << 10
POLL_SECONDS, POLLS = 0.05, 20


def prepare(scratch: str, python: str | None, has_venv: bool) -> dict[str, str]:
    """The variables that the probe needs for it. An environment has the hook already."""
    if not python:
        return {}
    if not has_venv:
        folder = os.path.join(scratch, "home", ".local", "lib", f"python{python}", "site-packages")
        os.makedirs(folder)
        with open(os.path.join(folder, HOOK_FILE), "w") as hook:
            hook.write(HOOK)
    with open(os.path.join(scratch, "stacks"), "w") as stacks:
        return {VARIABLE: stacks.name}


def print_all(scratch: str, pids: list[int]) -> None:
    for pid in [pid for pid in pids if _has_handler(pid)][:MAX_PROCESSES]:
        try:
            stack = _ask(pid, os.path.join(scratch, "stacks"))
        except OSError:
            continue
        if stack:
            write_all(2, b"\n[gfxmatrix] the Python stack when the time ran out:\n" + stack)


def _has_handler(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/status", "rb") as status:
            caught = next(int(line.split()[1], 16) for line in status if line.startswith(b"SigCgt:"))
    except (OSError, StopIteration):
        return False
    return bool(caught >> (SIGNAL - 1) & 1)


def _ask(pid: int, path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        file.seek(0, os.SEEK_END)
        os.kill(pid, SIGNAL)
        stack = b""
        for _ in range(POLLS):
            time.sleep(POLL_SECONDS)
            more = file.read(MAX_BYTES)
            if stack and not more:
                break
            stack += more
    # The thread that started the program is printed last.
    return stack if len(stack) <= MAX_BYTES else stack[-MAX_BYTES:].partition(b"\n")[2]

"""Runs a shell or command where a probe would run, and carries its streams.

After the request's JSON line, each message in either direction is a letter, a 4-byte length and the
bytes. In: `i` input, `z` its end, `w` the window's size. Out: `o` stdout, `e` stderr, `x` the exit
status. When stdin closes the harness is gone, and everything started here is killed.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import queue
import select
import shutil
import signal
import struct
import subprocess
import sys
import termios
import threading
from typing import Any, NoReturn

import process_tree
import supervise

HEADER = struct.Struct(">cI")
POLL_SECONDS = 0.05
QUEUED_MESSAGES = 64
# A process left in the background may go on writing for ever.
MAX_READS_AFTER_EXIT = 64


def _send(kind: bytes, data: bytes) -> None:
    sys.stdout.buffer.write(HEADER.pack(kind, len(data)) + data)
    sys.stdout.buffer.flush()


def _resize(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _feed(messages: queue.Queue[tuple[bytes, bytes]], target: int) -> None:
    while True:
        kind, data = messages.get()
        # The command may have closed its input.
        with contextlib.suppress(OSError):
            if kind == b"w":
                _resize(target, *struct.unpack(">HH", data))
            elif kind == b"z":
                os.close(target)
            while kind == b"i" and data:
                data = data[os.write(target, data) :]


def _receive(messages: queue.Queue[tuple[bytes, bytes]]) -> None:
    while len(header := sys.stdin.buffer.read(HEADER.size)) == HEADER.size:
        kind, length = HEADER.unpack(header)
        if kind not in (b"i", b"z", b"w"):
            print(f"unknown frame {kind!r}", file=sys.stderr, flush=True)
            break
        messages.put((kind, sys.stdin.buffer.read(length)))
    os.kill(os.getpid(), signal.SIGTERM)


def _start(
    argv: list[str], window: list[int] | None, env: dict[str, str]
) -> tuple[subprocess.Popen[bytes], int, dict[int, bytes]]:
    """The process, its input, and the letter of each of its outputs."""
    argv = argv or ([bash, "--norc"] if (bash := shutil.which("bash")) else ["/bin/sh"])
    if window:
        ours, theirs = os.openpty()
        _resize(ours, *window)
        feed, outputs, streams = os.dup(ours), {ours: b"o"}, [theirs] * 3
    else:
        (stdin, feed), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        outputs, streams = {out: b"o", err: b"e"}, [stdin, stdout, stderr]
    process = subprocess.Popen(
        argv,
        env=env,
        stdin=streams[0],
        stdout=streams[1],
        stderr=streams[2],
        start_new_session=True,
        preexec_fn=_take_terminal if window else None,
    )
    for stream in set(streams):
        os.close(stream)
    return process, feed, outputs


def _forward(outputs: dict[int, bytes], patience: float) -> bool:
    """Whether there was anything to read."""
    readable = select.select(list(outputs), [], [], patience)[0]
    for stream in readable:
        try:
            data = os.read(stream, 1 << 16)
        except OSError:
            data = b""
        if data:
            _send(outputs[stream], data)
        else:
            del outputs[stream]
    return bool(readable)


def _run(task: supervise.Task, probe: str, window: list[int] | None, scratch: str) -> int:
    supervise.write_hosts()
    supervise.enter_scratch(task, scratch)
    env = supervise.probe_env(task, scratch)
    tools = os.path.join(scratch, "bin")
    os.mkdir(tools)
    with open(os.path.join(tools, "probe"), "w", encoding="utf-8") as file:
        file.write(f'#!/bin/sh\ncd "${{0%/*}}/../work" && exec {probe} "$@"\n')
    os.chmod(file.name, 0o755)
    env["PATH"] = os.pathsep.join([env.get("PATH", os.defpath), tools])
    try:
        process, feed, outputs = _start(task.argv, window, env)
    except OSError as error:
        _send(b"e", f"cannot start {error.filename}: {error.strerror}\r\n".encode())
        return 127
    messages: queue.Queue[tuple[bytes, bytes]] = queue.Queue(QUEUED_MESSAGES)
    threading.Thread(target=_receive, args=(messages,), daemon=True).start()
    threading.Thread(target=_feed, args=(messages, feed), daemon=True).start()
    while process.poll() is None:
        _forward(outputs, POLL_SECONDS)
    process_tree.kill_descendants()
    for _ in range(MAX_READS_AFTER_EXIT):
        if not _forward(outputs, 0):
            break
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _read_request(
    *, task: dict[str, Any], probe: str, window: list[int] | None
) -> tuple[supervise.Task, str, list[int] | None]:
    return supervise.Task(**task), probe, window


def main() -> NoReturn:
    process_tree.adopt_orphans()
    task, probe, window = _read_request(**json.loads(sys.stdin.buffer.readline()))
    scratch = os.path.join(task.scratch, f"gfxmatrix-{os.urandom(5).hex()}")
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        os.mkdir(scratch, 0o700)
        status = _run(task, probe, window, scratch)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _send(b"x", bytes([status]))
    except (BrokenPipeError, KeyboardInterrupt):
        pass
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        process_tree.kill_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

"""Runs uv with the host's network settings. Credentials stay in memory and in a private folder."""

from __future__ import annotations

import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time

from cache import Cache, write_atomically
from progress import Downloads

HEAD_BYTES, TAIL_BYTES = 20_000, 180_000


def _shortened(message: bytes) -> bytes:
    """Whole lines from both ends: uv's error comes before a build's output, and the build's last."""
    if len(message) <= HEAD_BYTES + TAIL_BYTES:
        return message
    return message[:HEAD_BYTES].rpartition(b"\n")[0] + b"\n" + message[-TAIL_BYTES:].partition(b"\n")[2]


def _follow(process: subprocess.Popen[bytes], seconds: float) -> tuple[bytes, bytes]:
    """Like `communicate`, but tells of the downloads meanwhile."""
    downloads, deadline = Downloads(process.pid), time.monotonic() + seconds
    stdout: list[bytes] = []
    stderr: list[bytes] = []

    def read_stderr() -> None:
        for line in process.stderr or ():
            stderr.append(line)
            downloads.read(line)

    readers = [
        threading.Thread(target=work, daemon=True)
        for work in (read_stderr, lambda: stdout.extend(process.stdout or ()))
    ]
    for reader in readers:
        reader.start()
    for reader in readers:
        while reader.is_alive():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(process.args, seconds)
            reader.join(0.25)
            downloads.report_if_due()
    process.wait(max(deadline - time.monotonic(), 1))
    return b"".join(stdout), b"".join(stderr)


class Uv:
    def __init__(
        self, cache: Cache, scratch: str, env: dict[str, str], certificates: str, netrc: str | None
    ) -> None:
        self.scratch = scratch
        # The harness has read these on the host, and states the result in each request.
        foreign = ("UV_", "PIP_", "PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", "SSL_CERT_", "RUST_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        self.env.update(
            env, UV_CACHE_DIR=cache.uv, UV_PYTHON_INSTALL_DIR=cache.pythons, UV_LINK_MODE="hardlink"
        )
        self.env.update(UV_NO_PROGRESS="1", UV_NO_WRAP="1", NO_COLOR="1", GIT_TERMINAL_PROMPT="0")
        # Another run may hold a wheel's lock for as long as a download of gigabytes takes.
        self.env.update(UV_LOCK_TIMEOUT="86400")
        self.certificates = None
        if certificates:
            name = hashlib.sha256(certificates.encode()).hexdigest()[:16] + ".pem"
            self.certificates = os.path.join(cache.certificates, name)
            if not os.path.exists(self.certificates):
                write_atomically(self.certificates, certificates)
            self.env.update(
                dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE"), self.certificates)
            )
        if netrc:
            self.env["NETRC"] = os.path.join(scratch, "netrc")
            write_atomically(self.env["NETRC"], netrc)

    def run(
        self,
        argv: list[str],
        files: dict[str, str],
        seconds: float,
        env: dict[str, str] | None = None,
        cwd: str | None = None,
    ) -> dict[str, object]:
        """Runs in `cwd`, or else in a new folder that holds `files`. `code` is null when the time ran out."""
        folder = tempfile.mkdtemp(dir=self.scratch)
        try:
            for name, text in {"uv.toml": "", **files}.items():
                write_atomically(os.path.join(folder, name), text)
            process = subprocess.Popen(
                argv,
                cwd=cwd or folder,
                env={**self.env, **(env or {}), "UV_CONFIG_FILE": os.path.join(folder, "uv.toml")},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            try:
                stdout, stderr = _follow(process, seconds)
                code: int | None = process.returncode
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                code, stdout, stderr = None, b"", b""
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return {
            "code": code,
            "stdout": stdout.decode(errors="replace"),
            "stderr": _shortened(stderr).decode(errors="replace"),
        }

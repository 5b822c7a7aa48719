#!/usr/bin/env python3
"""Counts downloads and resolves, as rows of the benchmark's table. Counts need no idle machine.

Usage: reuse.py GFXMATRIX UV
"""

from __future__ import annotations

import functools
import http.server
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import zipfile
from pathlib import Path
from typing import Any, Tuple

# The work, its target, what was measured, and whether that meets the target.
Row = Tuple[str, str, str, bool]
# With their numbers in the kernel's topology.
TARGETS = {
    "gfx908": 90008,
    "gfx942": 90402,
    "gfx1030": 100300,
    "gfx1100": 110000,
    "gfx1151": 110501,
    "gfx1201": 120001,
}


class Site:
    """An empty cache, an index with no hashes, six made-up GPUs, and a uv that notes each of its runs."""

    def __init__(self, gfxmatrix: Path, uv: Path, folder: Path) -> None:
        self.gfxmatrix, self.folder = gfxmatrix, folder
        self.downloads: list[str] = []
        downloads = self.downloads

        class Index(http.server.SimpleHTTPRequestHandler):
            def log_request(self, code: Any = "-", size: Any = "-") -> None:
                if self.command == "GET" and code == 200:
                    downloads.append(self.path)

            def log_error(self, *_: Any) -> None:
                pass

        handler = functools.partial(Index, directory=str(folder / "index"))
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        log = shlex.quote(str(folder / "uv.log"))
        self.write("uv", f'#!/bin/sh\necho "$*" >> {log}\nexec {shlex.quote(str(uv))} "$@"\n').chmod(0o755)
        for node, number in enumerate(TARGETS.values()):
            properties = f"simd_count 192\ngfx_target_version {number}\ndrm_render_minor {128 + node}\n"
            self.write(f"sysroot/sys/class/kfd/kfd/topology/nodes/{node}/properties", properties)
        (folder / "sysroot/dev/dri").mkdir(parents=True)
        for device in ["kfd", *(f"dri/renderD{128 + node}" for node in range(len(TARGETS)))]:
            (folder / "sysroot/dev" / device).symlink_to(os.devnull)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def publish(self, name: str, version: str, code: str = "") -> None:
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": code,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(self.write(f"index/{name}/{name}-{version}-py3-none-any.whl", ""), "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)

    def run(self, matrix: str) -> tuple[int, int]:
        """How often `big` was downloaded and uv's resolver ran. `matrix` ends in `[install]`."""
        index = f"index = 'http://127.0.0.1:{self.server.server_port}/'"
        self.write("m.toml", f"{matrix}\n{index}\n[probes.p]\nneeds-gpu = false\ncommand = ['true']\n")
        log = self.write("uv.log", "")
        self.downloads.clear()
        names = ("uv", "cache", "config", "leases", "sysroot")
        env = {**os.environ, **{f"GFXMATRIX_{name.upper()}": str(self.folder / name) for name in names}}
        command = [str(self.gfxmatrix), "run", "m.toml", "--engine", "local", "--out", "out"]
        ended = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, check=False)
        if ended.returncode != 0:
            raise RuntimeError(f"the run failed:\n{ended.stderr[-3000:]}")
        return sum("/big-" in path for path in self.downloads), log.read_text().count("--format pylock.toml")


def rows(gfxmatrix: Path, uv: Path) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        site = Site(gfxmatrix.resolve(), uv.resolve(), Path(folder))
        try:
            versions = ["1", "2", "3", "4"]
            for version in versions:
                site.publish("small", version)
            site.publish("big", "1", f"# {os.urandom(1 << 20).hex()}")
            shared = f"[axes.packages]\nbig = ['latest']\nsmall = {json.dumps(versions)}\n[install]"
            downloads = [site.run(shared)[0] for _ in range(2)]
            # The set-up step gives each target an environment of its own.
            targets = f"[axes]\ngfx = {json.dumps(list(TARGETS))}\n[axes.packages]\nsmall = ['1']\n"
            resolves = [site.run(targets + "[install]\nsetup = ['echo {{ gfx }}']")[1] for _ in range(2)]
        finally:
            site.server.shutdown()
    return [
        (
            "a wheel with no hash, in four environments",
            "downloaded once, ever",
            "{} in the first run, {} in the next".format(*downloads),
            downloads == [1, 0],
        ),
        (
            "one package set on six targets",
            "resolved once",
            "{} in the first run, {} in the next".format(*resolves),
            resolves == [1, 0],
        ),
    ]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    for work, target, measured, is_met in rows(Path(sys.argv[1]), Path(sys.argv[2])):
        print(f"| {work} | {target} | {measured} | {'met' if is_met else '**missed**'} |")

#!/usr/bin/env python3
"""Times the canonical probe on a virtual GPU of every target that HIP 6.3 knows, beside the bare probes.

Usage: virtual.py GFXMATRIX [ROUNDS [TARGET...]]
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Sequence

from reuse import Row

ROOT = Path(__file__).resolve().parents[2]
QUADRANTS = "1.3.3"
IMAGE = "gfxmatrix-hip6"
MOST = 1.25


def output_of(*command: str | Path, **variables: str) -> str:
    env = {**os.environ, **variables}
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def row(gfxmatrix: Path, rounds: int, wanted: Sequence[str] = ("all",)) -> Row:
    """gfxmatrix runs in Docker. The bare probes run on the host, with the same runtime and driver."""
    rocm = output_of(ROOT / "scripts/hip-runtime")
    output_of(ROOT / "scripts/base-image")
    output_of(ROOT / "scripts/standin-images", IMAGE)
    runtime = Path(rocm, "lib/libamdhip64.so").read_bytes()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        output_of(ROOT / "containers/standin/driver/build", folder)
        output_of(sys.executable, "-m", "venv", folder / "venv")
        output_of(folder / "venv/bin/pip", "install", "--quiet", f"quadrants=={QUADRANTS}")
        matrix = folder / "m.toml"

        def write_matrix(targets: Sequence[str]) -> None:
            axes = f"[axes]\nimage = ['{IMAGE}']\ngfx = {json.dumps(list(targets))}\n"
            matrix.write_text(f"{axes}[axes.packages]\nquadrants = ['{QUADRANTS}']\n")

        def ours(*flags: str) -> None:
            places = ("--out", folder / "out", "--store", folder / "store")
            command: list[str | Path] = [gfxmatrix, "run", matrix, "--virtual", *places, *flags]
            # Quadrants cannot compile for every target, so some cells fail.
            if subprocess.run(command, stdout=sys.stderr, check=False).returncode not in (0, 1):
                sys.exit("error: the run did not finish")

        def bare(target: str) -> None:
            probe = [folder / "venv/bin/python", ROOT / "containers/probes/probe_quadrants.py"]
            env = {
                "HOME": tempfile.mkdtemp(dir=folder),
                "PATH": os.defpath,
                "ROCM_PATH": rocm,
                "LD_LIBRARY_PATH": f"{rocm}/lib",
                "LD_PRELOAD": str(folder / "libstandin.so"),
                "STANDIN_GPUS": target,
                "GFXMATRIX_VIRTUAL": "1",
            }
            subprocess.run([*probe, "--backend", "amdgpu"], env=env, capture_output=True, check=False)

        write_matrix(wanted)
        planned = json.loads(output_of(gfxmatrix, "plan", matrix, "--json"))["cells"]
        targets = [cell["axes"]["gfx"] for cell in planned if cell["axes"]["gfx"].encode() in runtime]
        write_matrix(targets)
        ours("--only", f"gfx={targets[-1]}")
        bare(targets[-1])
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            turns = [
                (seconds_of(ours), seconds_of(lambda: list(pool.map(bare, targets)))) for _ in range(rounds)
            ]
        cells = json.loads((folder / "out/results.json").read_text())["cells"]
    own, alone = map(statistics.median, zip(*turns))
    passed = sum(cell["verdict"] == "pass" for cell in cells)
    work = f"the canonical probe on {len(targets)} virtual GPUs, of which {passed} pass: {own:.1f} s"
    return work, f"at most {MOST}x the bare probes", f"{alone:.1f} s, {own / alone:.2f}x", own <= MOST * alone


if __name__ == "__main__":
    binary, *rest = sys.argv[1:] or sys.exit(__doc__)
    print(*row(Path(binary).resolve(), int(rest[0]) if rest else 3, rest[1:] or ["all"]), sep=" | ")

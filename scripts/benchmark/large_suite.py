"""Measures what a pytest suite costs to run, and what 20,000 tests in 200 cells cost to keep and show.

usage: large_suite.py GFXMATRIX [--tests N] [--cells N] [--rounds N] [PART...]
The parts are `overhead` and `scale`. It exits 1 if a limit is passed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS_PER_FILE = 50
# About a millisecond, which is far less than a test that compiles a kernel takes.
BODY = "assert sum(range(50_000)) > n"
Figure = tuple[str, float, "float | None"]


def timed(argv: list[str], folder: Path, codes: tuple[int, ...] = (0,)) -> tuple[float, float]:
    """The seconds and the peak megabytes of a command."""
    began = time.monotonic()
    with open(folder / "output", "w") as output:
        process = subprocess.Popen(argv, cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in codes:
        sys.exit(f"{argv} failed:\n{(folder / 'output').read_text()[-2000:]}")
    return time.monotonic() - began, usage.ru_maxrss / 1000


def write_suite(folder: Path, tests: int) -> None:
    (folder / "tests").mkdir()
    for number in range(tests // TESTS_PER_FILE):
        source = f"import pytest\n@pytest.mark.parametrize('n', range({TESTS_PER_FILE}))\n"
        (folder / f"tests/test_feature_{number:04}.py").write_text(f"{source}def test_kernel(n): {BODY}\n")
    probes = (
        "[probes.suite]\npytest = ['tests']\n[probes.nothing]\nrequirements = ['pytest']\nfiles = ['tests']\n"
    )
    (folder / "m.toml").write_text(probes + "command = ['sh', '-c', 'echo $VIRTUAL_ENV']\n")


def overhead(binary: str, folder: Path, tests: int, rounds: int) -> list[Figure]:
    """The same pytest on the same files, in turns. The cost of a cell that runs nothing is taken off."""
    write_suite(folder, tests)
    run = [binary, "run", "m.toml", "--engine", "local", "--out", "out", "--only"]
    timed([*run, "probe=nothing"], folder)
    log = json.loads((folder / "out/results.json").read_text())["cells"][0]["log"]
    python = (folder / "out" / log).read_text().strip() + "/bin/python"
    # A cell starts with no cache of rewritten assertions, as a fresh checkout does.
    bare = [
        "sh",
        "-c",
        f"rm -rf tests/__pycache__; {python} -m pytest tests; s=$?; rm -r tests/__pycache__; exit $s",
    ]
    commands = [bare, [*run, "probe=suite"], [*run, "probe=nothing"]]
    samples = [[timed(command, folder)[0] for command in commands] for _ in range(rounds)]
    alone, suite, empty = (statistics.median(column) for column in zip(*samples))
    return [
        (f"bare pytest on {tests} tests, s", alone, None),
        ("gfxmatrix run, s", suite, None),
        ("a cell that runs nothing, s", empty, None),
        ("the suite's cost, times bare pytest", (suite - empty) / alone, 1.05),
    ]


def write_night(folder: Path, name: str, day: int, tests: int, cells: int) -> None:
    """A run's output. Each cell skips a tenth of the tests, and fails its own hundredth in 20 ways."""
    ids = [
        f"tests/python/test_feature_{n // 50:04}.py::test_kernel_{n % 50:02}[arch=amdgpu-f32]"
        for n in range(tests)
    ]
    notes = [
        {"error": f"RuntimeError: fault {chr(97 + n)}", "signature": f"fail: fault {chr(97 + n)}"}
        for n in range(20)
    ]
    results, sheets = [], {}
    (folder / name / "logs").mkdir(parents=True)
    for cell in range(cells):
        failed = {n: n // 100 % 20 for n in range(cell % 100, tests, 100)}
        noted = {**dict.fromkeys(range(cell // 100 + 3, tests, 10), 20), **failed}
        sheets[str(cell)] = {
            "list": "all",
            "verdicts": "".join("f" if n in failed else "s" if n in noted else "p" for n in range(tests)),
            "notes": [*notes, {"error": "needs two GPUs"}],
            "noted": " ".join(f"{n}:{noted[n]}" for n in sorted(noted)),
        }
        (folder / name / f"logs/{cell}.log").write_text(f"the run of day {day}\n")
        axes = {"a": str(cell % 20), "b": str(cell // 20)}
        verdict = {
            "verdict": "fail",
            "evidence": "measured",
            "gfx": "cpu",
            "log": f"logs/{cell}.log",
            **notes[0],
        }
        results.append({"id": "", "axes": axes, "tests": {"key": str(cell), "decide": True}, **verdict})
    values = {"a": [str(n) for n in range(min(cells, 20))], "b": [str(n) for n in range((cells + 19) // 20)]}
    started = f"2026-01-0{day}T02:00:00Z"
    listed = [
        {"name": axis, "kind": "package", "values": own, "ordered": len(own)} for axis, own in values.items()
    ]
    run = {"id": name, "matrix": "scale", "started": started, "finished": started, "axes": listed}
    whole = {"schema": 1, "run": run, "cells": results, "test_lists": {"all": ids}, "test_sheets": sheets}
    (folder / name / "results.json").write_text(json.dumps(whole))


def megabytes_in(folder: Path) -> float:
    return sum(file.stat().st_blocks for file in folder.rglob("*")) * 512 / 1e6


def page_seconds(site: Path) -> float:
    """From the start of navigation until the table is drawn, by the page's own clock."""
    with open(site / "data/tests-page.js", "a") as script:
        script.write(
            "\nload('tests').then(() => { document.body.offsetHeight; document.title = performance.now(); });"
        )
    flags = ["--headless", "--no-sandbox", "--window-size=1400,900", "--dump-dom"]
    page = subprocess.run(
        ["chromium", *flags, (site / "tests.html").as_uri()], capture_output=True, text=True
    )
    return float(page.stdout.partition("<title>")[2].partition("<")[0]) / 1000


def scale(binary: str, folder: Path, tests: int, cells: int) -> list[Figure]:
    """`merge` stores a night and renders its site, as `run` does once the cells have ended."""
    sizes, costs = [], []
    for day in (1, 2):
        write_night(folder, f"night-{day}", day, tests, cells)
        costs.append(timed([binary, "merge", f"night-{day}", "--out", "site", "--publish"], folder))
        sizes.append(megabytes_in(folder / ".gfxmatrix"))
    return [
        (
            f"storing and rendering {tests} tests in {cells} cells, s",
            max(seconds for seconds, _ in costs),
            30,
        ),
        ("its peak memory, MB", max(megabytes for _, megabytes in costs), 1000),
        ("the store after one night, MB", sizes[0], None),
        ("what an unchanged night adds, MB", sizes[1] - sizes[0], 5),
        ("until the table of tests is drawn, s", page_seconds(folder / "site"), 1),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gfxmatrix", type=os.path.abspath)
    parser.add_argument("parts", nargs="*", default=["overhead", "scale"])
    parser.add_argument("--tests", type=int, default=20_000, help="`overhead` runs a fifth of them")
    parser.add_argument("--cells", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_intermixed_args()
    figures = []
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        if "overhead" in options.parts:
            figures += overhead(options.gfxmatrix, Path(first), options.tests // 5, options.rounds)
        if "scale" in options.parts:
            figures += scale(options.gfxmatrix, Path(second), options.tests, options.cells)
    for name, figure, limit in figures:
        print(f"{name:60} {figure:8.3f}" + (f"  (limit {limit})" if limit else ""))
    sys.exit(any(limit and figure > limit for _, figure, limit in figures))


if __name__ == "__main__":
    main()

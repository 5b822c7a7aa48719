"""Runs the contenders in turns, and prints each target with its medians. `scripts/bench` starts it."""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Iterator

import reuse
import virtual
from contenders import Bare, Contender, Dockerfiles, Gfxmatrix, Nox, Tools, Tox
from workloads import GENESIS, SMALL, Workload

# Run in the cache: the bytes that it takes, and those of its environments' distinct files.
DISK_USE = """
import hashlib, os, stat
inodes, distinct = {}, {}
for top in ("environments", "."):
    for folder, _, names in os.walk(top):
        for path in [folder, *(os.path.join(folder, name) for name in names)]:
            found = os.lstat(path)
            if top != "." and stat.S_ISREG(found.st_mode) and found.st_ino not in inodes:
                with open(path, "rb") as file:
                    distinct[hashlib.file_digest(file, "sha1").digest()] = found.st_size
            inodes[found.st_ino] = found.st_blocks * 512
print(sum(inodes.values()), sum(distinct.values()))
"""


def row(work: str, target: str, measured: str, is_met: bool) -> None:
    print(f"| {work} | {target} | {measured} | {'met' if is_met else '**missed**'} |", flush=True)


def warm_rows(own: float, nox: float, alone: float, others: str = "") -> None:
    work = f"24 cells, environments built: {own:.1f} s"
    row(work, "no slower than nox", f"{nox:.1f} s, {nox / own:.2f}x{others}", own <= nox)
    row(work, "at most 1.25x the bare probes", f"{alone:.1f} s, {own / alone:.2f}x", own <= 1.25 * alone)


class Bench:
    def __init__(self, tools: Tools, work: Path, rounds: int) -> None:
        self.tools, self.work, self.rounds = tools, work, rounds

    @contextlib.contextmanager
    def enter(self, kinds: list[type[Contender]], workload: Workload) -> Iterator[list[Contender]]:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self.work, ignore_errors=True)
            entered = []
            for kind in kinds:
                entered.append(kind(self.tools, workload, self.work / kind.__name__))
                cleanup.callback(entered[-1].drop_everything)
            yield entered

    def medians(self, runs: list[Callable[[], object]], before: list[Callable[[], object]]) -> list[float]:
        """The contenders take turns, so that a slow spell of the machine falls on all of them."""
        seconds: list[list[float]] = [[] for _ in runs]
        for _ in range(self.rounds):
            for at, run in enumerate(runs):
                if before:
                    before[at]()
                subprocess.run(["sync"], check=True)
                began = time.monotonic()
                run()
                seconds[at].append(time.monotonic() - began)
        print("seconds:", [[round(one, 2) for one in all] for all in seconds], file=sys.stderr)
        return [statistics.median(all) for all in seconds]

    def small(self) -> None:
        with self.enter([Gfxmatrix, Dockerfiles, Tox, Nox, Bare], SMALL) as (ours, *peers, bare):
            cold = [ours, *peers]
            own, docker, tox, nox = self.medians(
                [one.run for one in cold], [one.drop_everything for one in cold]
            )
            work = f"24 cells, empty caches: {own:.1f} s"
            row(
                work,
                "3x faster than the Dockerfiles",
                f"{docker:.1f} s, {docker / own:.2f}x",
                docker >= 3 * own,
            )
            row(work, "faster than tox-uv", f"{tox:.1f} s, {tox / own:.2f}x", tox > own)
            row(work, "faster than nox", f"{nox:.1f} s, {nox / own:.2f}x", nox > own)

            own, docker, tox, nox, alone = self.medians([one.run for one in [*cold, bare]], [])
            warm_rows(own, nox, alone, f" (tox-uv {tox:.1f} s, the Dockerfiles {docker:.1f} s)")

            assert isinstance(ours, Gfxmatrix)
            (again,) = self.medians([lambda: ours.run("--changed")], [])
            row("24 cells, `--changed`, nothing did", "under 1 s", f"{again:.2f} s", again < 1)

    def warm(self) -> None:
        with self.enter([Gfxmatrix, Nox, Bare], SMALL) as (ours, nox, bare):
            ours.run()
            nox.run()
            own, peer, alone = self.medians([ours.run, nox.run, bare.run], [])
            warm_rows(own, peer, alone)

    def gpu(self) -> None:
        """The probes only wait, as one does whose work is on the GPU, so any gap between them shows."""
        cells, probe = 20, ["sleep", "1"]
        with self.enter([Gfxmatrix], SMALL) as (ours,):
            assert isinstance(ours, Gfxmatrix)
            target = ours.make_up_gpu()
            lines = ["[axes]", f"gfx = ['{target}']", "[axes.env]", f"N = {list(range(cells))}"]
            lines += ["[probes.p]", "needs-gpu = false", f"command = {probe}"]
            (ours.folder / "gpu.toml").write_text("\n".join(lines))

            def run(*flags: str) -> None:
                ours.call(self.tools.gfxmatrix, "run", "gpu.toml", "--out", "out", *flags)

            run("--only", "N=0")
            own, alone = self.medians([run, lambda: [ours.call(*probe) for _ in range(cells)]], [])
            row(
                f"twenty 1 s probes on one GPU: {own:.1f} s",
                "at most 1.1x the probes' own time",
                f"{alone:.1f} s, {own / alone:.2f}x",
                own <= 1.1 * alone,
            )

    def genesis(self) -> None:
        with self.enter([Gfxmatrix, Tox], GENESIS) as both:
            for one in both:
                one.run()
            own, tox = self.medians([one.run for one in both], [one.drop_environments for one in both])
            work = f"Genesis x 6, wheels cached, new environments: {own:.1f} s"
            row(work, "2x faster than tox-uv", f"{tox:.1f} s, {tox / own:.2f}x", tox >= 2 * own)

            assert isinstance(both[0], Gfxmatrix)
            used, distinct = (int(size) / 1e9 for size in both[0].in_cache("python3", "-c", DISK_USE).split())
            measured = f"{distinct:.2f} GB, {used / distinct:.2f}x"
            row(
                f"their whole cache: {used:.2f} GB",
                "at most 1.15x the distinct files",
                measured,
                used <= 1.15 * distinct,
            )

    def virtual(self) -> None:
        row(*virtual.row(self.tools.gfxmatrix, self.rounds))

    def reuse(self) -> None:
        for counted in reuse.rows(self.tools.gfxmatrix, self.tools.peers / "uv"):
            row(*counted)

    def scale(self) -> None:
        with self.enter([Gfxmatrix], SMALL) as (ours,):
            peaks: dict[str, float] = {}

            def command(name: str, axes: list[int], *words: str) -> Callable[[], None]:
                lines = [f"V{at} = {json.dumps(list(range(size)))}" for at, size in enumerate(axes)]
                text = "\n".join(["[axes.env]", *lines, "[probes.p]", "command = ['true']"])
                (ours.folder / f"{name}.toml").write_text(text)

                def run() -> None:
                    ours.call("time", "-f%M", "-opeak", self.tools.gfxmatrix, *words, f"{name}.toml")
                    peaks[name] = max(
                        peaks.get(name, 0), int((ours.folder / "peak").read_text()) * 1024 / 1e6
                    )

                return run

            (plan,) = self.medians([command("plan", [10] * 5, "plan", "--json")], [])
            measured = f"{plan:.2f} s, {peaks['plan']:.0f} MB"
            row(
                "`plan --json` of 100,000 cells",
                "under 1 s and 200 MB",
                measured,
                plan < 1 and peaks["plan"] < 200,
            )

            flags = ("run", "--out", "out", "--jobs", "2")
            few, many = self.medians(
                [command("few", [20, 10], *flags), command("many", [20, 100], *flags)], []
            )
            work = f"2,000 trivial cells: {many:.0f} s"
            row(work, "at most 11x the time of 200", f"{few:.1f} s, {many / few:.1f}x", many <= 11 * few)
            row(work, "harness memory under 150 MB", f"{peaks['many']:.0f} MB", peaks["many"] < 150)


def main() -> None:
    whole = {"small": Bench.small, "gpu": Bench.gpu, "genesis": Bench.genesis, "scale": Bench.scale}
    whole["reuse"] = Bench.reuse
    whole["virtual"] = Bench.virtual
    parts = {**whole, "warm": Bench.warm}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("gfxmatrix", "peers", "work"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--image", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}")
    shutil.rmtree(args.work, ignore_errors=True)
    bench = Bench(
        Tools(args.gfxmatrix.resolve(), args.peers.resolve(), args.image), args.work.resolve(), args.rounds
    )
    print("| Work | Target | Against | |\n|---|---|---|---|", flush=True)
    for name in args.parts or whole:
        parts[name](bench)


if __name__ == "__main__":
    main()

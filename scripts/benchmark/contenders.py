"""Each way to run a workload. All run the same probe, two at a time, each with a fresh home."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from workloads import Workload

JOBS = 2
PROBES = Path(__file__).resolve().parents[2] / "containers" / "probes"
# The base image's own Python, so that those with no container run the same interpreter.
PYTHON = "/usr/bin/python3"


@dataclass(frozen=True)
class Tools:
    gfxmatrix: Path
    peers: Path
    image: str


class Contender:
    def __init__(self, tools: Tools, workload: Workload, folder: Path) -> None:
        self.tools, self.workload, self.folder = tools, workload, folder
        self.sets = workload.package_sets()
        # PYTHONDONTWRITEBYTECODE, for one, would slow only the peers.
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        self.env.update(UV_CACHE_DIR=str(folder / "cache"), UV_NATIVE_TLS="1")
        self.env["PATH"] = f"{tools.peers}:{self.env['PATH']}"
        shutil.copytree(PROBES, folder / "probes")
        self.set_up()

    def set_up(self) -> None:
        """Writes the files that a user would. Not timed."""

    def run(self) -> None:
        """Runs every cell, and raises unless all pass."""
        raise NotImplementedError

    def drop_environments(self) -> None:
        for name in ("environments", "homes"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def drop_everything(self) -> None:
        self.drop_environments()
        shutil.rmtree(self.folder / "cache", ignore_errors=True)

    def call(self, *words: str | Path) -> str:
        ended = subprocess.run(
            words, cwd=self.folder, env=self.env, capture_output=True, text=True, check=False
        )
        if ended.returncode != 0:
            raise RuntimeError(f"{words} failed:\n{ended.stdout[-3000:]}{ended.stderr[-3000:]}")
        return ended.stdout

    def for_each_set(self, work: Callable[[int], object]) -> None:
        with ThreadPoolExecutor(JOBS) as pool:
            list(pool.map(work, range(len(self.sets))))

    def probe_commands(self, python: str) -> list[list[str]]:
        """One for each cell of a package set."""
        homes = shlex.quote(str(self.folder / "homes"))
        fresh_home = ["sh", "-c", f'mkdir -p {homes}; HOME=$(mktemp -d -p {homes}) exec env "$@"', "sh"]
        probe = [python, f"probes/probe_{self.workload.probe}.py", "--backend", "cpu"]
        settings = [
            [f"{name}={value}" for name, value in one.items()] for one in self.workload.variable_sets()
        ]
        return [[*fresh_home, *variables, *probe] for variables in settings]


class Gfxmatrix(Contender):
    def set_up(self) -> None:
        self.volume = f"gfxmatrix-bench-{os.getpid()}"
        # The peers' uv is installed before the clock starts, too.
        uv = self.tools.peers / "uv"
        self.env.update(GFXMATRIX_VOLUME=self.volume, GFXMATRIX_CACHE=str(self.folder / "cache"))
        self.env.update(GFXMATRIX_UV=str(uv), GFXMATRIX_DEFAULT_IMAGE=self.tools.image)
        tables = {
            "axes.packages": self.workload.packages,
            "axes.env": self.workload.variables,
            "install": {"apt": self.workload.apt},
        }
        lines = []
        for name, table in tables.items():
            lines += [f"[{name}]", *(f"{key} = {json.dumps(values)}" for key, values in table.items())]
        lines += ["[probes.p]", f'builtin = "{self.workload.probe}"']
        (self.folder / "matrix.toml").write_text("\n".join(lines))

    def run(self, *flags: str) -> None:
        self.call(self.tools.gfxmatrix, "run", "matrix.toml", "--out", "out", "--jobs", str(JOBS), *flags)

    def make_up_gpu(self) -> str:
        """Gives the host one GPU, whose device nodes are /dev/null. Returns its target."""
        root = self.folder / "sysroot"
        node = root / "sys/class/kfd/kfd/topology/nodes/0"
        node.mkdir(parents=True)
        (node / "properties").write_text("simd_count 192\ngfx_target_version 110000\ndrm_render_minor 128\n")
        (root / "dev/dri").mkdir(parents=True)
        for device in ("kfd", "dri/renderD128"):
            (root / "dev" / device).symlink_to(os.devnull)
        self.env.update(GFXMATRIX_SYSROOT=str(root), GFXMATRIX_LEASES=str(self.folder / "leases"))
        return "gfx1100"

    def in_cache(self, *words: str) -> str:
        mount = f"--volume={self.volume}:/cache"
        return self.call("docker", "run", "--rm", mount, "--workdir=/cache", self.tools.image, *words)

    def drop_environments(self) -> None:
        self.in_cache("rm", "-rf", "environments")

    def drop_everything(self) -> None:
        self.call("docker", "volume", "rm", "--force", self.volume)
        for name in ("cache", ".gfxmatrix"):
            shutil.rmtree(self.folder / name, ignore_errors=True)


class Dockerfiles(Contender):
    """One image for each package set, made with pip, and one container for each cell."""

    def set_up(self) -> None:
        self.tag = f"gfxmatrix-bench-{os.getpid()}"
        self.base = "gfxmatrix-bench-pip"
        shutil.copy(ssl.get_default_verify_paths().cafile, self.folder / "bundle.crt")
        # What an official Python image has already.
        apt = "apt-get update && apt-get install -y --no-install-recommends python3-pip"
        lines = [f"FROM {self.tools.image}", "COPY bundle.crt /bundle.crt", f"RUN {apt}"]
        self.build(self.base, [*lines, "ENV PIP_CERT=/bundle.crt PIP_BREAK_SYSTEM_PACKAGES=1"])

    def build(self, tag: str, lines: list[str]) -> None:
        (self.folder / f"{tag}.Dockerfile").write_text("\n".join(lines))
        self.call("docker", "build", "--network=host", "--tag", tag, "--file", f"{tag}.Dockerfile", ".")

    def run(self) -> None:
        def run_set(at: int) -> None:
            install = f"RUN pip install --no-cache-dir {' '.join(self.sets[at])}"
            self.build(f"{self.tag}-{at}", [f"FROM {self.base}", install, "COPY probes /probes"])
            for command in self.probe_commands("python3"):
                self.call("docker", "run", "--rm", "--init", "--network=none", f"{self.tag}-{at}", *command)

        self.for_each_set(run_set)

    def drop_everything(self) -> None:
        images = self.call("docker", "images", "--quiet", f"{self.tag}-*").split()
        if images:
            self.call("docker", "rmi", "--force", *images)


class Tox(Contender):
    """tox-uv, with one environment for each package set."""

    def set_up(self) -> None:
        names = ", ".join(f"set{at}" for at in range(len(self.sets)))
        commands = "".join(f"\n    {shlex.join(command)}" for command in self.probe_commands("python"))
        text = f"[tox]\nenv_list = {names}\nwork_dir = environments\n[testenv]\nbase_python = {PYTHON}\n"
        text += f"skip_install = true\nallowlist_externals = sh\npass_env = *\ncommands = {commands}\n"
        for at, pins in enumerate(self.sets):
            overrides = [pin for pin in pins if pin.startswith(f"{self.workload.overridden}==")]
            (self.folder / f"overrides{at}.txt").write_text("\n".join(overrides))
            text += f"[testenv:set{at}]\nset_env = UV_OVERRIDE=overrides{at}.txt\ndeps ="
            text += "".join(f"\n    {pin}" for pin in pins) + "\n"
        (self.folder / "tox.ini").write_text(text)

    def run(self) -> None:
        self.call("tox", "run-parallel", "--parallel", str(JOBS), "--parallel-no-spinner")


class Nox(Contender):
    """nox with uv. It runs sessions in turn, so two copies of it take half each."""

    def set_up(self) -> None:
        lines = [
            "import nox",
            f"@nox.session(python={PYTHON!r}, venv_backend='uv')",
            f"@nox.parametrize('pins', {self.sets!r}, ids=[str(at) for at in range({len(self.sets)})])",
            "def cells(session, pins):",
            "    session.install(*pins)",
            *(f"    session.run(*{command!r}, external=True)" for command in self.probe_commands("python")),
        ]
        (self.folder / "noxfile.py").write_text("\n".join(lines))

    def run(self) -> None:
        def run_share(share: int) -> None:
            sessions = [f"cells({at})" for at in range(share, len(self.sets), JOBS)]
            reuse = ["--reuse-existing-virtualenvs", "--envdir", "environments"]
            self.call("nox", *reuse, "--sessions", *sessions)

        with ThreadPoolExecutor(JOBS) as pool:
            list(pool.map(run_share, range(JOBS)))


class Bare(Contender):
    """The probes alone, in environments that are built and compiled before the clock starts."""

    def set_up(self) -> None:
        for at, pins in enumerate(self.sets):
            self.call("uv", "venv", "--python", PYTHON, f"environments/{at}")
            self.call("uv", "pip", "install", "--compile-bytecode", "--python", f"environments/{at}", *pins)

    def run(self) -> None:
        def run_set(at: int) -> None:
            for command in self.probe_commands(f"environments/{at}/bin/python"):
                self.call(*command)

        self.for_each_set(run_set)

"""Builds a project's source into a wheel.

uv would make the build's environment in a new temporary folder, and the headers in it would then have
other paths each time. So it is made here, at a fixed path, where a compiler cache can recognise them.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import time

from cache import Cache, lock
from uv_tool import Uv
from workspace import unpack

INHERITED = "{{ inherited }}"
COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "amdclang", "amdclang++", "nvcc")
ASK_BACKEND = """import functools, importlib, json, os, sys
backend, answer, *paths = sys.argv[1:]
sys.path[:0] = map(os.path.abspath, paths)
module, _, name = backend.partition(":")
hooks = functools.reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))
with open(answer, "w") as file:
    json.dump(getattr(hooks, "get_requires_for_build_wheel", list)(), file)"""


class WheelBuilds:
    def __init__(self, cache: Cache, uv: Uv) -> None:
        self.cache, self.uv = cache, uv

    def build(
        self,
        out: str,
        workshop: str,
        archives: list[str],
        subdirectory: str,
        requires: list[str],
        backend: str,
        backend_path: list[str],
        env: dict[str, str],
        uv: str,
        python: str,
        files: dict[str, str],
        seconds: float,
    ) -> object:
        """Leaves the wheel in the folder `out`, and returns how uv ended."""
        turn = lock(os.path.join(self.cache.locks, os.path.basename(workshop) + ".compile"), fcntl.LOCK_EX)
        try:
            if os.path.isdir(out):
                return {"code": 0, "stdout": "", "stderr": ""}
            _remove(workshop)
            source, venv, wheels = (os.path.join(workshop, name) for name in ("source", "venv", "wheels"))
            os.makedirs(source)
            for archive in archives:
                unpack(archive, source)
            project, own_python = os.path.join(source, subdirectory), os.path.join(venv, "bin", "python")
            variables, deadline = self._variables(workshop, env), time.monotonic() + seconds

            def run(*argv: str, folder: str | None = None) -> dict[str, object]:
                return self.uv.run(list(argv), files, max(deadline - time.monotonic(), 1), variables, folder)

            install = (uv, "pip", "install", "--python", own_python, "--")
            ended = run(uv, "venv", "--quiet", "--no-project", "--python", python, venv)
            if ended["code"] == 0 and requires:
                ended = run(*install, *requires)
            if ended["code"] == 0 and os.path.isdir(project):
                # A backend that cannot answer fails the build too, which then says why.
                answer = os.path.join(workshop, "requires.json")
                if (
                    run(own_python, "-I", "-c", ASK_BACKEND, backend, answer, *backend_path, folder=project)[
                        "code"
                    ]
                    == 0
                ):
                    with open(answer) as file:
                        more = json.load(file)
                    ended = run(*install, *more) if more else ended
            if ended["code"] == 0:
                flags = ["--wheel", "--no-build-isolation", "--python", own_python]
                ended = _as_in_an_install(
                    run(uv, "build", *flags, "--no-create-gitignore", "--out-dir", wheels, project)
                )
            if ended["code"] == 0:
                os.rename(wheels, out)
            return ended
        finally:
            _remove(workshop)
            os.close(turn)

    def _variables(self, workshop: str, own: dict[str, str]) -> dict[str, str]:
        env = dict(self.uv.env)
        # A cache may lie in a repository, whose version must not become the project's.
        env["GIT_CEILING_DIRECTORIES"] = workshop
        for name, value in own.items():
            env[name] = (
                value.replace(INHERITED, env.get(name, "")).strip(": ") if INHERITED in value else value
            )
        path, first = env.get("PATH", os.defpath), [os.path.join(workshop, "venv", "bin")]
        ccache = shutil.which("ccache", path=path)
        if ccache:
            # Called by a compiler's name, ccache runs the next program of that name on the path.
            first.append(os.path.join(workshop, "compilers"))
            os.mkdir(first[-1])
            prefixes = ("", f"{os.uname().machine}-linux-gnu-")
            for name in (prefix + compiler for prefix in prefixes for compiler in COMPILERS):
                if shutil.which(name, path=path):
                    os.symlink(ccache, os.path.join(first[-1], name))
            defaults = {
                f"CMAKE_{language}_COMPILER_LAUNCHER": ccache for language in ("C", "CXX", "HIP", "CUDA")
            }
            defaults["CCACHE_DIR"] = os.path.join(self.cache.root, "uploads", "compiler-cache")
            # Every file is new in each build, and many backends compile in a temporary folder.
            defaults.update(CCACHE_SLOPPINESS="include_file_ctime,include_file_mtime", CCACHE_NOHASHDIR="1")
            # The same version of a compiler can be installed in many images, each time with a new date.
            defaults["CCACHE_COMPILERCHECK"] = "content"
            env.update({name: value for name, value in defaults.items() if name not in own})
        return {**env, "PATH": os.pathsep.join([*first, path])}


def _as_in_an_install(ended: dict[str, object]) -> dict[str, object]:
    """Quotes the build's output under uv's error, so that nothing that it says is taken for uv's word."""
    output, start, error = f"{ended['stdout']}\n{ended['stderr']}".rpartition("error: Failed to build `")
    if not start:
        return ended
    quoted = "".join(f"      {line}\n" for line in output.strip().split("\n"))
    cause = error.partition("\nhint: ")[0]
    return {**ended, "stdout": "", "stderr": f"{start}{cause}\n      [stderr]\n{quoted}"}


def _remove(folder: str) -> None:
    for inner, _, _ in os.walk(folder):
        # A build may have left a folder read-only.
        if not os.access(inner, os.W_OK):
            os.chmod(inner, 0o700)
    shutil.rmtree(folder, ignore_errors=True)

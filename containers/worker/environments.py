"""Builds environments from hard links into the cache. One counts only once it has been sealed."""

from __future__ import annotations

import fcntl
import glob
import json
import os
import re
import shutil
import subprocess

import detach
import stacks
from cache import Cache, lock, write_atomically
from interpreter import distributions, editable_installs, normalise
from uv_tool import Uv

SEAL = "gfxmatrix.json"
HASH_MISMATCH = re.compile(r"Hash mismatch for `([\w.-]+)")
BYTECODE_SCRIPT = os.path.join(os.path.dirname(__file__), "bytecode.py")


class Environments:
    def __init__(self, cache: Cache, uv: Uv) -> None:
        self.cache = cache
        self.uv = uv
        self.in_use: dict[str, int] = {}
        self.building: dict[str, int] = {}
        self.detached: dict[str, list[detach.Copy]] = {}

    def _path(self, key: str) -> str:
        return os.path.join(self.cache.environments, key)

    def ready(self, key: str) -> object:
        """The facts of a sealed environment. With null, the caller must `seal` or `abandon` it."""
        if key not in self.in_use:
            self.in_use[key] = lock(os.path.join(self.cache.locks, f"{key}.use"), fcntl.LOCK_SH)
        building = lock(os.path.join(self.cache.locks, f"{key}.build"), fcntl.LOCK_EX)
        seal = os.path.join(self._path(key), SEAL)
        try:
            with open(seal, encoding="utf-8") as file:
                # The oldest seals have no `rocm_setup`.
                facts = {"rocm_setup": [], **json.load(file)}
            os.utime(seal)
            _add_stack_hook(facts["site_packages"])
        except (OSError, ValueError):
            self.building[key] = building
            return None
        os.close(building)
        return facts

    def install(
        self,
        key: str,
        uv: str,
        python: str,
        files: dict[str, str],
        wheels: list[str],
        inherited: list[str],
        seconds: float,
    ) -> object:
        """Installs the `pylock.toml` among `files`, and returns how uv ended."""
        path = self._path(key)
        self._remove(key)
        own_python = os.path.join(path, "bin", "python")
        ended = self.uv.run([uv, "venv", "--quiet", "--no-project", "--python", python, path], {}, seconds)
        if ended["code"] == 0 and "pylock.toml" in files:
            sync = [uv, "pip", "sync", "--preview-features", "pylock", "--python", own_python, "pylock.toml"]
            with self.cache.first_fetch_of(wheels) as mark_fetched:
                ended = self.uv.run(sync, files, seconds)
                refresh: list[str] = []
                # A replaced file may still be in uv's cache, for as long as its `max-age` said.
                while (stale := HASH_MISMATCH.search(str(ended["stderr"]))) and stale[1] not in refresh:
                    refresh += ["--refresh-package", stale[1]]
                    ended = self.uv.run([*sync, *refresh], files, seconds)
                if ended["code"] == 0:
                    mark_fetched()
        if ended["code"] != 0:
            return {"ended": ended, "site_packages": None}
        site_packages = _site_packages(path)
        compile_all = [
            own_python,
            "-I",
            "-S",
            BYTECODE_SCRIPT,
            site_packages,
            self.cache.bytecode,
            self.cache.locks,
        ]
        compiled = subprocess.run(compile_all, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if compiled.returncode != 0:
            raise OSError(
                "cannot compile bytecode: " + compiled.stderr.decode(errors="replace").strip().split("\n")[-1]
            )
        if inherited:
            # Unlike a plain path, addsitedir also follows the image's own .pth files.
            lines = "".join(f"import site; site.addsitedir({folder!r})\n" for folder in inherited)
            write_atomically(os.path.join(site_packages, "zz_image_packages.pth"), lines)
        return {"ended": ended, "site_packages": site_packages}

    def detach(self, key: str) -> None:
        """Lets a set-up step edit any file without reaching the cache."""
        if key not in self.detached:
            self.detached[key] = detach.copy_shared_files(self._path(key), self._path(key) + ".originals")

    def seal(self, key: str, uv: str, protect: bool, rocm_setup: list[object]) -> object:
        path = self._path(key)
        if key in self.detached:
            detach.relink_unchanged(self.detached.pop(key))
            shutil.rmtree(path + ".originals")
        if protect:
            detach.protect_shared_files(path)
        site_packages = _site_packages(path)
        _add_stack_hook(site_packages)
        check = self.uv.run([uv, "pip", "check", "--python", os.path.join(path, "bin", "python")], {}, 600)
        unmet = re.findall(
            r"The package `(.+?)` requires `(.+?)`, but `(.+?)` is installed", str(check["stderr"])
        )
        installed = list(distributions(site_packages))
        facts = {
            "site_packages": site_packages,
            "versions": {name: version for name, version, _ in installed},
            "requires": {name: _requirements(folder) for name, _, folder in installed},
            "off_pin": sorted({f"{owner} requires {wanted}, but has {got}" for owner, wanted, got in unmet}),
            "editable": editable_installs(site_packages),
            "rocm_setup": rocm_setup,
        }
        write_atomically(os.path.join(path, SEAL), json.dumps(facts))
        os.close(self.building.pop(key))
        return facts

    def abandon(self, key: str) -> None:
        try:
            self.detached.pop(key, None)
            self._remove(key)
        finally:
            os.close(self.building.pop(key))

    def _remove(self, key: str) -> None:
        for path in (self._path(key), self._path(key) + ".originals"):
            if os.path.lexists(path):
                shutil.rmtree(path)


def _add_stack_hook(site_packages: str) -> None:
    hook = os.path.join(site_packages, stacks.HOOK_FILE)
    if not os.path.exists(hook):
        write_atomically(hook, stacks.HOOK)


def _site_packages(path: str) -> str:
    return glob.glob(os.path.join(glob.escape(path), "lib", "*", "site-packages"))[0]


def _requirements(metadata_folder: str) -> list[str]:
    """The names that a distribution requires, those of its extras aside."""
    try:
        with open(os.path.join(metadata_folder, "METADATA"), encoding="utf-8", errors="replace") as file:
            headers = file.read().split("\n\n", 1)[0]
    except OSError:
        return []
    found = re.findall(r"^Requires-Dist: *([\w.-]+)(.*)", headers, re.MULTILINE)
    return sorted({normalise(name) for name, rest in found if not re.search(r"\bextra *==", rest)})

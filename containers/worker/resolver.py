"""The runs of uv that come before an install: resolving, and downloading a file to learn its hash."""

from __future__ import annotations

import glob
import json
import os
import re
import tempfile

import gateway
from cache import Cache
from uv_tool import Uv


class Resolver:
    def __init__(self, cache: Cache, uv: Uv) -> None:
        self.cache = cache
        self.uv = uv
        self.pages: dict[str, tuple[str, bytes]] = {}

    def resolve(
        self, ask: gateway.Ask, argv: list[str], files: dict[str, str], seconds: float, offline: bool
    ) -> object:
        exempt = ",".join(filter(None, [self.uv.env.get("no_proxy"), gateway.ADDRESS]))
        # The harness may download gigabytes before it answers, and keeps its own time.
        env = {"no_proxy": exempt, "NO_PROXY": exempt, "UV_HTTP_TIMEOUT": str(int(seconds) + 1)}
        if offline:
            # To uv, loopback is the network too.
            env.update(UV_OFFLINE="0", GIT_ALLOW_PROTOCOL="file")
        index = gateway.Gateway(ask, self.pages)
        try:
            files = {name: index.with_address(text) for name, text in files.items()}
            ended = self.uv.run(argv, files, seconds, env)
        finally:
            index.close()
        return {**ended, **{stream: index.with_alias(str(ended[stream])) for stream in ("stdout", "stderr")}}

    def download(
        self, uv: str, python: str, name: str, url: str, files: dict[str, str], seconds: float
    ) -> object:
        """Leaves the file unpacked in uv's cache, where an install that names the same URL finds it."""
        project = (
            f"[project]\nname = 'this-file'\nversion = '0'\ndependencies = {json.dumps([f'{name} @ {url}'])}"
        )
        command = [uv, "pip", "compile", "pyproject.toml", "--no-deps", "--python", python]
        command += ["--generate-hashes", "--refresh-package", name]
        ended = self.uv.run(command, {**files, "pyproject.toml": project}, seconds)
        found = re.search(r"--hash=sha256:(\w{64})", str(ended["stdout"]))
        if not found:
            return {"ended": ended, "download": None}
        lock = f"lock-version = '1.0'\ncreated-by = 'gfxmatrix'\n[[packages]]\nname = '{name}'\n"
        lock += f"archive = {{ url = {json.dumps(url)}, hashes = {{ sha256 = '{found[1]}' }} }}"
        is_wheel = url.split("?")[0].endswith(".whl")
        metadata = self._metadata(uv, python, lock, seconds) if is_wheel else None
        return {"ended": ended, "download": {"sha256": found[1], "metadata": metadata}}

    def _metadata(self, uv: str, python: str, lock: str, seconds: float) -> str | None:
        # Beside the cache, an install is only links.
        with tempfile.TemporaryDirectory(dir=self.cache.root, prefix=".") as target:
            command = [uv, "pip", "install", "--offline", "--preview-features", "pylock", "-r", "pylock.toml"]
            self.uv.run([*command, "--python", python, "--target", target], {"pylock.toml": lock}, seconds)
            for path in glob.glob(os.path.join(glob.escape(target), "*.dist-info", "METADATA")):
                with open(path, encoding="utf-8", errors="replace", newline="") as file:
                    return file.read()
        return None

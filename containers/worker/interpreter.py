"""Describes the Python that runs it, and the packages that it can already see."""

from __future__ import annotations

import json
import os
import re
import sys
from typing import Iterator


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def distributions(site_dir: str) -> Iterator[tuple[str, str, str]]:
    """The name, version and metadata folder of each distribution in a folder."""
    for entry in sorted(os.listdir(site_dir)):
        stem, extension = os.path.splitext(entry)
        if extension in (".dist-info", ".egg-info") and "-" in stem:
            name, version = stem.split("-")[:2]
            yield normalise(name), version, os.path.join(site_dir, entry)


def editable_installs(site_dir: str) -> list[str]:
    names = [
        normalise(entry[: -len(".egg-link")]) for entry in os.listdir(site_dir) if entry.endswith(".egg-link")
    ]
    for name, _, folder in distributions(site_dir):
        try:
            with open(os.path.join(folder, "direct_url.json"), encoding="utf-8") as file:
                if json.load(file)["dir_info"]["editable"]:
                    names.append(name)
        except (OSError, ValueError, LookupError, TypeError):
            continue
    return names


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def describe() -> dict[str, object]:
    site_dirs = [
        path for path in sys.path if path.endswith(("site-packages", "dist-packages")) and os.path.isdir(path)
    ]
    packages = {name: version for folder in reversed(site_dirs) for name, version, _ in distributions(folder)}
    package_databases = ("/var/lib/dpkg/status", "/var/lib/rpm", "/var/lib/pacman/local", "/opt/rocm")
    return {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "version": ".".join(map(str, sys.version_info[:3])),
        "build": sys.version + _read("/etc/os-release"),
        "system_changed": [
            str(os.stat(path).st_mtime_ns) for path in package_databases if os.path.exists(path)
        ],
        "site_dirs": site_dirs,
        "packages": packages,
        "editable": sorted({name for folder in site_dirs for name in editable_installs(folder)}),
    }


if __name__ == "__main__":
    json.dump(describe(), sys.stdout)

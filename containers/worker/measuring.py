"""What the supervisor adds to a probe's metrics: the processor's name, and the files that hold samples."""

from __future__ import annotations

import os

MAX_FILES = 256
MAX_BYTES = 128 << 20


def processor() -> str | None:
    """ARM's kernels name no model, but number the maker and the part."""
    found: dict[str, str] = {}
    try:
        with open("/proc/cpuinfo", errors="replace") as file:
            for line in file:
                if not line.strip():
                    break
                key, _, value = line.partition(":")
                found[key.strip()] = " ".join(value.split())
    except OSError:
        return None
    part = " ".join(found[key] for key in ("CPU implementer", "CPU part") if key in found)
    return found.get("model name") or (part and f"ARM {part}") or None


def metric_files(folder: str, patterns: list[str]) -> list[dict[str, str | None]]:
    """The JSON of each `outcome::MetricFile`."""
    if not patterns:
        return []
    import glob

    files = []
    left = MAX_BYTES
    seen: set[str] = set()
    for pattern in patterns:
        paths = sorted(filter(os.path.isfile, glob.glob(os.path.join(glob.escape(folder), pattern))))
        if not paths:
            files.append(_file(pattern, problem="the probe wrote no such file"))
        for path in (path for path in paths if path not in seen):
            seen.add(path)
            name = os.path.relpath(path, folder)
            try:
                with open(path, "rb") as file:
                    content = file.read(left + 1)
            except OSError as error:
                files.append(_file(name, problem=error.strerror))
                continue
            left -= len(content)
            if left < 0 or len(seen) > MAX_FILES:
                limits = f"only {MAX_FILES} files, of {MAX_BYTES >> 20} MiB in all, are read"
                return [*files, _file(name, problem=limits)]
            files.append(_file(name, text=content.decode(errors="replace")))
    return files


def _file(name: str, text: str = "", problem: str | None = None) -> dict[str, str | None]:
    return {"name": os.fsencode(name).decode(errors="replace"), "text": text, "problem": problem}

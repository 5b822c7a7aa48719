"""Gives a probe a virtual GPU, and reads what the stand-in driver recorded (standin/driver/record.c)."""

from __future__ import annotations

import os
import sys

FLAG = "GFXMATRIX_VIRTUAL"
DRIVER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "driver", "libstandin.so")
# A test suite loads thousands. Past these, only the first for each target and version is kept.
MAX_CODE_OBJECTS = 12
COUNTER_BYTES = 8


def attach(env: dict[str, str], description: str | None) -> None:
    """With no description there is no virtual GPU, and no probe may be told to skip its checks."""
    env.pop(FLAG, None)
    if description is None:
        return
    if not os.path.isfile(DRIVER):
        raise FileNotFoundError(f"the driver of virtual GPUs is not in the cache: {DRIVER}")
    driver = DRIVER
    if " " in driver or ":" in driver:
        # The loader splits its list at both, and has no way to quote.
        driver = f"/proc/{os.getpid()}/fd/{os.open(DRIVER, os.O_RDONLY)}"
    env.pop("STANDIN_ROOT", None)
    # Last, since a sanitizer's library must come first.
    env["LD_PRELOAD"] = ":".join(filter(None, [env.get("LD_PRELOAD"), driver]))
    env.update({FLAG: "1", "STANDIN_GPUS": description})


def work(mark: str, runtimes: list[list[str]], target: str) -> dict[str, object]:
    """The JSON of `supervise::ReportedWork`.

    `runtimes` has the copies of HIP that were loaded, then those of HSA. They take the GPU for a `target`.
    """
    counters = _read(f"{mark}.launches")
    kept: list[dict[str, object]] = []
    count, formats, unserved = 0, set(), set()
    for line in _read(f"{mark}.events").decode("utf-8", "replace").splitlines():
        event, _, rest = line.partition(" ")
        *numbers, symbol = rest.split(" ", 3)
        if event == "unserved":
            unserved.add(rest)
        elif event == "code" and len(numbers) == 3 and all(map(str.isdecimal, numbers)):
            flags, version, size = map(int, numbers)
            count += 1
            if len(kept) < MAX_CODE_OBJECTS or (flags, version) not in formats:
                kept.append(code_object(flags, version, size, symbol))
            formats.add((flags, version))
    is_unknown = not count and any(_all_lack(copies, target) for copies in runtimes)
    return {
        "kernels": int.from_bytes(counters[:COUNTER_BYTES], sys.byteorder),
        "runtime_kernels": int.from_bytes(counters[COUNTER_BYTES : 2 * COUNTER_BYTES], sys.byteorder),
        "code_object_count": count,
        "code_objects": kept,
        "unserved": sorted(unserved),
        "unknown_target": target if is_unknown else None,
    }


def code_object(flags: int, version: int, size: int, symbol: str) -> dict[str, object]:
    return {"flags": flags, "version": version, "bytes": size, "symbol": symbol}


def _all_lack(runtimes: list[str], target: str) -> bool:
    """Each runtime holds the name of every target that it knows."""
    contents = [_read(path) for path in runtimes]
    return bool(contents) and all(b"gfx900" in text and target.encode() not in text for text in contents)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""

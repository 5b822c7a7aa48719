"""Starts the HIP runtime, has the GPU fill and copy memory, and checks the result. Needs no package."""

from __future__ import annotations

import ctypes
import glob
import os
import re
import struct
import sys
from typing import Iterable

import probe_kit as kit

LIBRARY = "libamdhip64.so"
LOADER_NAMES = [LIBRARY] + [f"{LIBRARY}.{major}" for major in range(12, 3, -1)]
WHEEL_FOLDERS = ["_rocm_sdk_core/lib", "torch/lib"]
PATTERNS = [0x01234567, 0x13579BDF, 0x2468ACE0, 0x7EDCBA98]
PART_WORDS = kit.COUNT // len(PATTERNS)
PART_BYTES = 4 * PART_WORDS
DEVICE_TO_HOST, DEVICE_TO_DEVICE = 2, 3


def libraries_in(folders: Iterable[str]) -> list[str]:
    patterns = (os.path.join(glob.escape(folder), LIBRARY + "*") for folder in folders if folder)
    return [path for pattern in patterns for path in sorted(glob.glob(pattern)) if os.path.isfile(path)]


def candidates() -> list[str]:
    """Paths and loader names: first what the cell chose, then the system's, then a wheel's."""
    chosen = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    if os.environ.get("ROCM_PATH"):
        chosen += [os.path.join(os.environ["ROCM_PATH"], name) for name in ("lib", "lib64")]
    installed = sorted(glob.glob("/opt/rocm?*/lib"), key=lambda path: [*map(int, re.findall(r"\d+", path))])
    wheels = [os.path.join(entry, folder) for entry in sys.path for folder in WHEEL_FOLDERS]
    return [
        *kit.mapped_hip_libraries(),
        *libraries_in(chosen),
        *LOADER_NAMES,
        *libraries_in(["/opt/rocm/lib", *reversed(installed), *wheels]),
    ]


def load() -> ctypes.CDLL:
    for candidate in candidates():
        try:
            return ctypes.CDLL(candidate)
        except OSError as error:
            # A library that is there but broken is the finding; another must not take its place.
            if not str(error).startswith(f"{candidate}: cannot open shared object file"):
                kit.fail(f"{os.path.basename(candidate)} cannot be loaded: {error}")
    kit.fail(f"no {LIBRARY} on the loader's path, under ROCM_PATH or /opt/rocm*, or in a torch or ROCm wheel")


def call(hip: ctypes.CDLL, function: str, *arguments: object) -> None:
    status = getattr(hip, function)(*arguments)
    if status != 0:
        hip.hipGetErrorName.restype = ctypes.c_char_p
        kit.fail(f"{function} returned {hip.hipGetErrorName(status).decode()} ({status})")


def initialise(hip: ctypes.CDLL) -> None:
    count, version = ctypes.c_int(), ctypes.c_int()
    # First, because with no GPU it says hipErrorNoDevice where hipInit says only "invalid device".
    call(hip, "hipGetDeviceCount", ctypes.byref(count))
    call(hip, "hipInit", 0)
    call(hip, "hipSetDevice", 0)
    call(hip, "hipRuntimeGetVersion", ctypes.byref(version))
    major, rest = divmod(version.value, 10_000_000)
    name, target = kit.describe_hip_device(hip)
    kit.facts(
        backend="amdgpu",
        hip=f"{major}.{rest // 100_000}.{rest % 100_000}",
        devices=count.value,
        device=name,
        reported_gfx=target,
    )


def known_targets() -> list[str]:
    """Those whose names both HIP and the HSA runtime hold."""
    held: list[set[bytes]] = []
    for path in kit.mapped_hip_libraries() + kit.mapped_libraries("libhsa-runtime64"):
        with open(path, "rb") as library:
            held.append(set(re.findall(rb"gfx[0-9]{2,3}[0-9a-f]\b", library.read())))
    return sorted(name.decode() for name in set.intersection(*held)) if held else []


def allocate_parts(hip: ctypes.CDLL) -> list[ctypes.c_void_p]:
    """One buffer on the device, as a pointer to each pattern's part of it."""
    start = ctypes.c_void_p()
    call(hip, "hipMalloc", ctypes.byref(start), ctypes.c_size_t(PART_BYTES * len(PATTERNS)))
    return [ctypes.c_void_p((start.value or 0) + part * PART_BYTES) for part in range(len(PATTERNS))]


def check_parts(hip: ctypes.CDLL, what: str, parts: list[ctypes.c_void_p]) -> None:
    call(hip, "hipDeviceSynchronize")
    right = 0
    for part, pattern in zip(parts, PATTERNS):
        host = ctypes.create_string_buffer(PART_BYTES)
        call(hip, "hipMemcpy", host, part, ctypes.c_size_t(PART_BYTES), DEVICE_TO_HOST)
        right += struct.unpack(f"{PART_WORDS}I", host.raw).count(pattern)
    kit.check_exact(f"the number of right words after {what}", right, kit.COUNT)


def main() -> None:
    backend = kit.argument_parser(__doc__).parse_args().backend

    kit.stage("import")
    if backend not in ("amdgpu", "gpu"):
        kit.fail(f"the hip probe needs an AMD GPU and has no {backend} backend; give the cell a gfx target")
    with kit.timed("import_seconds"):
        hip = load()
    kit.facts(library=", ".join(kit.mapped_hip_libraries()))

    kit.stage("init")
    if kit.IS_VIRTUAL:
        kit.facts(known_targets=",".join(known_targets()))
    initialise(hip)

    # The runtime fills and copies device memory with kernels of its own, built for the target.
    kit.stage("fill")
    filled = allocate_parts(hip)
    for part, pattern in zip(filled, PATTERNS):
        call(hip, "hipMemsetD32", part, pattern, ctypes.c_size_t(PART_WORDS))
    check_parts(hip, "a fill on the device", filled)

    kit.stage("copy")
    copied = allocate_parts(hip)[::-1]

    def copy() -> None:
        for source, target in zip(filled, copied):
            call(hip, "hipMemcpy", target, source, ctypes.c_size_t(PART_BYTES), DEVICE_TO_DEVICE)
        call(hip, "hipDeviceSynchronize")

    copy()
    check_parts(hip, "a copy on the device", copied)
    kit.time_calls("run_seconds", copy)
    kit.done()


if __name__ == "__main__":
    main()

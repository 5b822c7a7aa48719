#!/usr/bin/env python3
"""Measures the peak memory of `gfxmatrix inspect` on a generated wheel of several gigabytes.

Usage: inspect_wheel.py GFXMATRIX LIBRARY

LIBRARY is any real HIP library. Its .hip_fatbin section is repeated to fill 4 GiB.
"""

import json
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

SECTION_BYTES = 4 << 30
ALIGNMENT = 4096
SECTION_HEADER_BYTES = 64


def aligned(content: bytes) -> bytes:
    return content + bytes(-len(content) % ALIGNMENT)


def write_wheel(path: Path, library: bytes) -> None:
    (table_offset,) = struct.unpack_from("<Q", library, 40)
    count, names_index = struct.unpack_from("<HH", library, 60)
    table = bytearray(library[table_offset:][: count * SECTION_HEADER_BYTES])
    (names,) = struct.unpack_from("<Q", table, names_index * SECTION_HEADER_BYTES + 24)
    header = next(
        at
        for at in range(0, len(table), SECTION_HEADER_BYTES)
        if library.startswith(b".hip_fatbin\0", names + struct.unpack_from("<I", table, at)[0])
    )
    offset, size = struct.unpack_from("<QQ", table, header + 24)
    bundles = aligned(library[offset : offset + size])
    copies = SECTION_BYTES // len(bundles) + 1
    start = bytearray(aligned(library))
    struct.pack_into("<QQ", table, header + 24, len(start), copies * len(bundles))
    struct.pack_into("<Q", start, 40, len(start) + copies * len(bundles))
    # Level 0 keeps the wheel large and quick to write, and it still goes through the inflater.
    wheel = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=0)
    with wheel, wheel.open("large/liblarge.so", "w", force_zip64=True) as member:
        member.write(start)
        for _ in range(copies):
            member.write(bundles)
        member.write(table)


def targets(command: list[str]) -> list[str]:
    found: list[str] = json.loads(subprocess.check_output(command))["targets"]
    return found


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    inspect, library = [sys.argv[1], "inspect", "--json"], sys.argv[2]
    with tempfile.TemporaryDirectory() as folder:
        wheel = Path(folder, "large.whl")
        write_wheel(wheel, Path(library).read_bytes())
        timer = ["/usr/bin/time", "-f", f"{wheel.stat().st_size / 1e9:.1f} GB wheel: %e s, peak %M kB"]
        if targets([*timer, *inspect, str(wheel)]) != targets([*inspect, library]):
            sys.exit("the wheel's targets differ from the library's")


if __name__ == "__main__":
    main()

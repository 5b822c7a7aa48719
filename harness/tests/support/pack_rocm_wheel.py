"""Run in the stand-in image: adds its HIP and linker to /core.whl, as TheRock lays them out.

A wheel has no links, so each library stands under its soname alone.
"""

import os
import re
import zipfile

ROCM, LIB = "/opt/rocm", "_rocm_sdk_core/lib"
LINKER = '#!/bin/sh\nhere=${0%/*}\nLD_LIBRARY_PATH=$here/../.. exec "$here/lld" -flavor gnu "$@"\n'


def add(wheel, name, content):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o100755 << 16
    wheel.writestr(entry, content)


def read(path):
    with open(path, "rb") as file:
        return file.read()


names_by_file = {}
for name in sorted(os.listdir(f"{ROCM}/lib"), key=len):
    if re.search(r"\.so\.\d", name):
        names_by_file.setdefault(os.path.realpath(f"{ROCM}/lib/{name}"), name)
with zipfile.ZipFile("/core.whl", "a") as wheel:
    for path, name in names_by_file.items():
        add(wheel, f"{LIB}/{name}", read(path))
    add(wheel, f"{LIB}/llvm/bin/lld", read(f"{ROCM}/bin/lld"))
    add(wheel, f"{LIB}/llvm/bin/ld.lld", LINKER)

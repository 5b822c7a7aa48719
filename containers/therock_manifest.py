"""Reports, as facts, the commits that TheRock's manifest says the cell's ROCm was built from."""

import json
import os
import sys

MANIFEST = "share/therock/therock_manifest.json"
THEROCK = "https://github.com/ROCm/TheRock"


def main() -> None:
    roots = [os.path.join(entry, "_rocm_sdk_core") for entry in sys.path if entry]
    paths = [os.path.join(root, MANIFEST) for root in [*roots, os.environ.get("ROCM_PATH") or "/opt/rocm"]]
    path = next(filter(os.path.isfile, paths), None)
    if not path:
        return
    with open(path, encoding="utf-8-sig") as file:
        manifest = json.load(file)
    print(f"[gfxmatrix] fact therock:TheRock={manifest.get('the_rock_commit')} {THEROCK}")
    for module in manifest.get("submodules", []):
        name, commit, url = (module.get(key) for key in ("submodule_name", "pin_sha", "submodule_url"))
        print(f"[gfxmatrix] fact therock:{name}={commit} {url}")


main()

"""Run by the Dockerfile: installs the Python, locked packages and set-up steps that install.json names."""

from __future__ import annotations

import hashlib
import io
import json
import os
import platform
import re
import shlex
import ssl
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
import zipfile
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
ROOT = "/opt/cell"
VENV = ROOT + "/venv"
UV = ROOT + "/tools/uv"
CERTIFICATES = os.path.join(HERE, "host-ca-certificates.crt")
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
)
INDEX = os.environ.get("INDEX_URL") or "https://pypi.org/simple/"
DESCRIBE = """import json, sys
sites = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
print(json.dumps([sys.executable, sys.prefix, sites]))"""


def run(*argv: str, folder: str = HERE) -> None:
    if subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, check=False).returncode != 0:
        sys.exit(f"error: this failed: {shlex.join(argv)}")


def describe(python: str) -> tuple[str, str, list[str]]:
    """Its executable, its prefix and its folders of packages."""
    executable, prefix, sites = json.loads(subprocess.check_output([python, "-I", "-c", DESCRIBE]))
    return executable, prefix, [folder for folder in sites if os.path.isdir(folder)]


def download(url: str) -> tuple[str, bytes]:
    """Where the URL led, and what is there."""
    context = ssl.create_default_context()
    if os.path.getsize(CERTIFICATES):
        context.load_verify_locations(CERTIFICATES)
    try:
        with urllib.request.urlopen(url, context=context, timeout=300) as response:
            return response.geturl(), response.read()
    except OSError as error:
        sys.exit(
            f"error: cannot fetch {url}: {error}\nhint: behind a proxy, build with run.sh; see README.md"
        )


def fetch_uv(plan: dict[str, Any]) -> None:
    """uv needs neither pip nor ensurepip, and can fetch another Python."""
    if os.path.exists(UV):
        return
    if platform.machine() not in plan["uv"]:
        sys.exit(f"error: no uv is pinned for {platform.machine()}")
    name, sha256 = plan["uv"][platform.machine()]
    page, listing = download(INDEX.rstrip("/") + "/uv/")
    links = re.findall(r"""href=["']([^"'#]+)""", listing.decode(errors="replace"))
    link = next((link for link in links if urllib.parse.urlsplit(link).path.endswith(name)), None)
    if link is None:
        sys.exit(f"error: {page} does not list {name}")
    wheel = download(urllib.parse.urljoin(page, link))[1]
    if hashlib.sha256(wheel).hexdigest() != sha256:
        sys.exit(f"error: the download of {name} does not have the SHA-256 that it must have")
    archive = zipfile.ZipFile(io.BytesIO(wheel))
    os.makedirs(os.path.dirname(UV))
    with open(UV, "wb") as file:
        file.write(archive.read(next(path for path in archive.namelist() if path.endswith("/scripts/uv"))))
    os.chmod(UV, 0o755)


def choose_python(plan: dict[str, Any]) -> str:
    wanted, exact, own = plan["python"], plan["python_exact"], platform.python_version()
    if (own + ".").startswith(wanted + "."):
        if own != exact:
            print(f"warning: the cell had Python {exact}, and this image has {own}")
        return sys.executable
    fetch_uv(plan)
    find = [UV, "python", "find", "--no-project", "--system"]
    found = subprocess.run([*find, wanted], capture_output=True, text=True, check=False)
    if found.returncode == 0:
        return found.stdout.strip()
    run(UV, "python", "install", "--no-bin", exact)
    return subprocess.check_output([*find, exact], text=True).strip()


def with_local_copies(line: str) -> str:
    """A file in wheels/ stands in for its URL, so that a login never has to enter the image."""
    found = re.match(r"[\w.-]+ @ (https?://\S+)(.*)", line)
    name = found and os.path.basename(urllib.parse.unquote(urllib.parse.urlsplit(found[1]).path))
    if found and name and re.fullmatch(r"[\w.+!-]+", name) and os.path.isfile(f"{HERE}/wheels/{name}"):
        return f"./wheels/{name}{found[2]}"
    return line


def make_venv(plan: dict[str, Any], python: str, inherited: list[str]) -> None:
    fetch_uv(plan)
    run(UV, "venv", "--quiet", "--no-project", "--python", python, VENV)
    with open(f"{HERE}/requirements.txt", encoding="utf-8") as file:
        lines = [with_local_copies(line) for line in file.read().splitlines() if not line.startswith("#")]
    if any(lines):
        with tempfile.NamedTemporaryFile("w", dir=HERE, suffix=".txt", encoding="utf-8") as locked:
            locked.write("\n".join(lines))
            locked.flush()
            run(UV, "pip", "install", "--no-deps", "--python", f"{VENV}/bin/python", "-r", locked.name)
    if inherited:
        # Unlike a plain path, addsitedir also follows the image's own .pth files.
        with open(describe(f"{VENV}/bin/python")[2][0] + "/zz_image_packages.pth", "w") as file:
            file.writelines(f"import site; site.addsitedir({folder!r})\n" for folder in inherited)
    os.environ.update(VIRTUAL_ENV=VENV, PATH=f"{VENV}/bin:{os.path.dirname(UV)}:{os.environ['PATH']}")
    for step in plan["setup"]:
        with tempfile.TemporaryDirectory() as folder:
            run("sh", "-e", os.path.join(HERE, step), folder=folder)


def main() -> None:
    with open(f"{HERE}/install.json", encoding="utf-8") as file:
        plan = json.load(file)
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        del os.environ[name]
    os.environ.update(UV_NO_CACHE="1", UV_NO_CONFIG="1", UV_PYTHON_INSTALL_DIR=ROOT + "/pythons")
    os.environ.update(UV_DEFAULT_INDEX=INDEX, PIP_INDEX_URL=INDEX, UV_LINK_MODE="copy")
    if os.path.getsize(CERTIFICATES):
        os.environ.update(dict.fromkeys(CERTIFICATE_VARIABLES, CERTIFICATES))
    os.makedirs(ROOT, exist_ok=True)
    python, prefix, sites = describe(choose_python(plan))
    if plan["venv"]:
        make_venv(plan, python, sites if plan["image_packages"] else [])
        python, prefix, sites = describe(f"{VENV}/bin/python")
    paths = {"cell_python": python, "cell_venv": prefix, "cell_site_packages": sites[0] if sites else ""}
    with open(f"{ROOT}/paths.sh", "w", encoding="utf-8") as file:
        file.writelines(f"{name}={shlex.quote(path)}\n" for name, path in paths.items())


if __name__ == "__main__":
    main()

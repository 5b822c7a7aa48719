#!/usr/bin/env python3
"""Runs a command that fails, and prints what a maintainer needs in order to reproduce it.

    python3 capture.py -- python repro.py

Paste the block that it prints into the bug report. It holds the command and its last output, the script if
that is small, the Python packages, the GPU variables, the GPUs and their driver, and the HIP libraries that
were loaded. Secrets, your name, this machine's name and your home folder are masked. Nothing is sent
anywhere, so read the block first, and replace anything else that is private with ***.

This is a part of gfxmatrix. It needs Python 3.8 or later, and no package.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import getpass
import glob
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO, Any, Dict, Iterable

Record = Dict[str, Any]

MAX_CHARS = 60_000  # GitHub takes a comment of 65,536.
MAX_SCRIPT_BYTES = 16_000
MAX_LINE_CHARS = 600
FIRST_LINES, ERROR_LINES, LAST_LINES = 30, 30, 120
MASK = "***"

VARIABLES = re.compile(
    r"(HSA|HIP|HIPBLASLT|HCC|ROC[A-Z]*|AMD|AMDGPU|GPU|MIOPEN|PYTORCH|TORCH|TRITON|QD|TI|GS|JAX|XLA|NCCL|RCCL"
    r"|VLLM|SGLANG|GGML|BNB|JULIA_AMDGPU|PYOPENGL|DISABLE_ADDMM)_\w+"
    r"|CUDA_VISIBLE_DEVICES|LD_LIBRARY_PATH|LD_PRELOAD|GLIBC_TUNABLES|PYTHONPATH"
)
RUNTIMES = ("libamdhip64", "libhsa-runtime64")
PYTHON = re.compile(r"python[\d.]*t?")
SITE_PACKAGES = re.compile(r"/(?:site|dist)-packages/(\w+)")
# Tests point this at a folder that stands for a machine with GPUs.
ROOT = os.environ.get("GFXMATRIX_SYSROOT", "")


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def output_of(command: list[str], stdin: str = "") -> str | None:
    try:
        ran = subprocess.run(command, input=stdin.encode(), capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return ran.stdout.decode(errors="replace") if ran.returncode == 0 else None


# ---- The command ----


class Output:
    """Shows the command's output, and keeps its start, its first errors and its end."""

    def __init__(self) -> None:
        self.early: list[tuple[int, str]] = []
        self.last: collections.deque[tuple[int, str]] = collections.deque(maxlen=LAST_LINES)
        self.count = 0

    def follow(self, pipe: IO[bytes]) -> None:
        rest = b""
        for chunk in iter(lambda: os.read(pipe.fileno(), 65536), b""):
            with contextlib.suppress(OSError):
                os.write(2, chunk)
            *lines, rest = (rest + chunk).split(b"\n")
            rest = rest[-65536:]
            for line in lines:
                self.add(line)
        self.add(rest)

    def add(self, raw: bytes) -> None:
        # A progress bar rewrites its line, and only its last state was on the screen.
        shown = raw.rstrip().rpartition(b"\r")[2].decode(errors="replace")
        line = re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", shown)
        if not line:
            return
        is_error = len(self.early) < FIRST_LINES + ERROR_LINES and re.search(r"(?i)error|fault\b", line)
        if self.count < FIRST_LINES or is_error:
            self.early.append((self.count, line))
        self.last.append((self.count, line))
        self.count += 1

    def lines(self) -> list[str]:
        lines, expected = [], 0
        for number, line in sorted({*self.early, *self.last}):
            lines += [f"[{number - expected} lines left out]"] if number > expected else []
            lines.append(line)
            expected = number + 1
        return lines


def run(command: list[str], env: dict[str, str], timeout: float | None) -> tuple[Record, list[str]]:
    started, output = time.monotonic(), Output()
    child = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    reader = threading.Thread(target=output.follow, args=(child.stdout,), daemon=True)
    reader.start()
    ending: Record = {}
    try:
        status = child.wait(timeout)
        names = {int(known): known.name for known in signal.Signals}
        ending = {"signal": names.get(-status, f"signal {-status}")} if status < 0 else {"exit_code": status}
    except (KeyboardInterrupt, subprocess.TimeoutExpired):
        ending = {"hung": True}
        child.kill()
    # A worker that outlives the command may keep the pipe open.
    reader.join(2)
    return {**ending, "seconds": round(time.monotonic() - started, 1)}, output.lines()


def loader_logs(folder: str) -> list[tuple[list[str], list[str]]]:
    """For each process, oldest first: the programs that it ran, and the libraries that it loaded."""
    paths = sorted(glob.glob(f"{folder}/loaded.*"), key=lambda path: int(path.rpartition(".")[2]))
    logs = map(read, paths)
    return [
        (re.findall(r"initialize program: (.+)", log), re.findall(r"calling init: (.+)", log)) for log in logs
    ]


def library_version(path: str) -> str | None:
    folder = os.path.dirname(os.path.dirname(path))
    stated = re.findall(r"\.so\.(\d[\d.]*)", path)
    if RUNTIMES[0] in path:
        stated += re.findall(r"(?m)^hip\b[^=]*= *['\"]([\d.]+)", read(f"{folder}/version.py"))
    return max(stated, key=len, default=None)


def script_of(command: list[str]) -> Record | None:
    """The first argument that is a small source file."""
    for word in command:
        is_source = re.search(r"\.(py|sh|jl)$", word.partition("::")[0])
        path = word.partition("::")[0]
        if is_source and os.path.isfile(path) and os.path.getsize(path) <= MAX_SCRIPT_BYTES:
            with contextlib.suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
                return {"name": path, "lines": file.read().rstrip("\n").split("\n")}
    return None


# ---- Python's packages ----

# Runs in the command's own Python, and imports none of the packages that it lists.
LIST_PACKAGES = r"""
import sys
sys.path[:] = [folder for folder in sys.path if folder]
import json, platform, re
from importlib import metadata

def normal(name):
    return re.sub(r"[-_.]+", "-", name).lower()

modules, packages, needs, used = set(json.load(sys.stdin)), {}, {}, set()
for found in metadata.distributions():
    name = normal(found.metadata.get("Name") or "")
    if not name or name in packages:
        continue
    direct = json.loads(found.read_text("direct_url.json") or "{}")
    source = direct.get("url") or (found.read_text("INSTALLER") or "system").strip()
    if "vcs_info" in direct:
        source = "{vcs}+{0}@{commit_id}".format(source, **direct["vcs_info"])
    if direct.get("dir_info", {}).get("editable"):
        source = "editable " + source
    packages[name] = f"{found.version} from {source}"
    required = [text for text in found.requires or [] if "extra" not in text.partition(";")[2]]
    needs[name] = [normal(re.match(r"[\w.-]*", text).group()) for text in required]
    tops = set((found.read_text("top_level.txt") or "").split())
    tops |= set(re.findall(r"(?m)^(\w+)(?:/|\.py,|\.[\w.-]*so,)", found.read_text("RECORD") or ""))
    tops |= {entry.name for entry in found.entry_points if entry.group == "console_scripts"}
    if modules & (tops | {name.replace("-", "_")}):
        used.add(name)
needed, queue = set(), list(used)
while queue:
    for name in needs.get(queue.pop(), []):
        if name in packages and name not in needed:
            needed.add(name)
            queue.append(name)
print("\n" + json.dumps([platform.python_version(), packages, sorted(used), sorted(needed)]))
"""


def python_of(command: list[str], programs: Iterable[str]) -> str | None:
    """The interpreter that ran, be it behind `uv run`, a launcher or a shell script."""
    named = (word for word in [*command[:1], *programs] if PYTHON.fullmatch(os.path.basename(word)))
    return next(filter(None, map(shutil.which, named)), None)


def modules_named(command: list[str], code: str) -> set[str]:
    modules = {os.path.basename(command[0])}
    modules |= {name.partition(".")[0] for flag, name in zip(command, command[1:]) if flag == "-m"}
    modules |= set(re.findall(r"(?m)(?:^|[;:])\s*from +(\w+)", code))
    for names in re.findall(r"(?m)(?:^|[;:])\s*import +([\w., ]+)", code):
        modules |= set(re.findall(r"(?:^|,) *(\w+)", names))
    return modules


def python_facts(python: str, named: set[str], seen: set[str]) -> Record:
    """`named` are the modules that the command asks for, and `seen` those that turned up as it ran."""

    def ask(modules: set[str]) -> Any:
        listed = output_of([python, "-c", LIST_PACKAGES], json.dumps(sorted(modules)))
        return json.loads(listed.splitlines()[-1]) if listed else None

    answer = ask(named)
    if not answer:
        return {}
    version, packages, imported, needed = answer
    if seen - named:
        # Genesis, for one, loads torch without requiring it.
        _, _, loaded, needed = ask(named | seen) or answer
        imported = sorted({*imported, *(name for name in loaded if name not in needed)})
    dependencies = [name for name in needed if name not in imported]
    packages = dict(sorted(packages.items()))
    return {"python": version, "imported": imported, "dependencies": dependencies, "packages": packages}


# ---- The machine ----


def gpus() -> list[Record]:
    found = []
    nodes = glob.glob(f"{ROOT}/sys/class/kfd/kfd/topology/nodes/*")
    for node in sorted(nodes, key=lambda path: (len(path), path)):
        stated = {key: int(value) for key, value in re.findall(r"(\w+) (\d+)", read(f"{node}/properties"))}
        version, place = stated.get("gfx_target_version", 0), stated.get("location_id", 0)
        if not version or not stated.get("simd_count"):
            continue
        address = f"{stated.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
        device = f"{ROOT}/sys/bus/pci/drivers/amdgpu/{address}"
        gpu = {
            "target": f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}",
            "product": read(f"{device}/product_name"),
            "firmware": str(stated.get("fw_version") or ""),
            "sdma_firmware": str(stated.get("sdma_fw_version") or ""),
            "vbios": read(f"{device}/vbios_version"),
        }
        found.append({key: value for key, value in gpu.items() if value})
    return found


def has_amd_card() -> bool:
    """Whether the bus has one, whatever the driver made of it."""
    devices = glob.glob(f"{ROOT}/sys/bus/pci/devices/*")
    return any(
        read(f"{path}/vendor") == "0x1002" and read(f"{path}/class")[:4] in ("0x03", "0x12")
        for path in devices
    )


def system(image: str | None, env: dict[str, str]) -> Record:
    release = re.search(r'(?m)^PRETTY_NAME="?([^"\n]+)', read("/etc/os-release"))
    podman = re.search(r'(?m)^image="(.+)"', read("/run/.containerenv"))
    apptainer = os.path.basename(env.get("APPTAINER_CONTAINER", ""))
    roots = [env.get("ROCM_PATH", "/opt/rocm"), "/opt/rocm"]
    rocm = re.search(r"\d+\.\d+\.\d+", " ".join(read(f"{ROOT}{root}/.info/version") for root in roots))
    facts = {
        "os": release.group(1) if release else f"{platform.system()} {platform.release()}",
        "kernel": platform.release(),
        "driver": read(f"{ROOT}/sys/module/amdgpu/version"),
        "rocm": rocm and rocm.group(),
        "image": image or (podman and podman.group(1)),
        "container": bool(apptainer) or any(map(os.path.exists, ["/.dockerenv", "/run/.containerenv"])),
        "wsl": os.path.exists(f"{ROOT}/dev/dxg"),
        "amd_card": has_amd_card(),
    }
    return {key: value for key, value in facts.items() if value}


def kernel_messages() -> list[str] | None:
    log = output_of(["dmesg"])
    about_gpus = re.compile(r"amdgpu|\bkfd\b|\[drm|libamdhip64|libhsa-runtime")
    return None if log is None else list(filter(about_gpus.search, log.splitlines()))


# ---- What is visibly wrong ----


def notice(record: Record, doubled: list[str]) -> list[str]:
    versions = {name: text.split()[0] for name, text in record.get("packages", {}).items()}
    env, machine = record["env"], record["system"]
    targets = sorted({gpu["target"] for gpu in record["gpus"]})
    torch = versions.get("torch", "")
    build = torch.partition("+")[2]
    found = []
    if doubled:
        found.append(f"One process loaded two copies of a ROCm runtime: {' and '.join(doubled)}.")
    if build.startswith("cu") or (torch and not build and any(n.startswith("nvidia-cu") for n in versions)):
        found.append(f"torch {torch} is a CUDA build, which cannot use an AMD GPU.")
    elif build == "cpu" and targets:
        found.append(f"torch {torch} is a CPU build, which cannot use the GPU.")
    for name in ("torchvision", "torchaudio"):
        # AMD's builds end in each package's own commit.
        builds = {
            re.sub(r"\.?(lw\.)?git.*", "", v.partition("+")[2]) for v in (torch, versions.get(name, ""))
        }
        if torch and name in versions and len(builds) > 1:
            found.append(f"torch {torch} and {name} {versions[name]} are from different builds.")
    override = env.get("HSA_OVERRIDE_GFX_VERSION")
    if override is not None and not re.fullmatch(r"\d+\.\d+\.\d+", override):
        found.append(f"HSA_OVERRIDE_GFX_VERSION={override} is not three numbers, such as 10.3.0.")
    elif override:
        others = [target for target in targets if target[3:-2] != override.partition(".")[0]]
        found += [f"HSA_OVERRIDE_GFX_VERSION={override} is for another generation than {t}." for t in others]
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        first = env.get(name, "0").partition(",")[0]
        if targets and (first == "-1" or (first.isdecimal() and int(first) >= len(record["gpus"]))):
            found.append(f"{name}={env[name]} names no GPU of this machine.")
    if len(targets) > 1 and not any(name.endswith("_VISIBLE_DEVICES") for name in env):
        found.append(
            f"The program sees GPUs of several kinds ({', '.join(targets)}), and may take the wrong one."
        )
    kfd = f"{ROOT}/dev/kfd"
    if os.path.exists(kfd) and not os.access(kfd, os.R_OK | os.W_OK):
        found.append("This user may not open /dev/kfd, which usually takes the group `render`.")
    elif machine.get("amd_card") and not os.path.exists(kfd):
        found.append(
            "There is an AMD GPU but no /dev/kfd: the driver is not loaded, or the container lacks it."
        )
    return found


# ---- Privacy and size ----

SECRET_NAME = r"[\w-]*(?:token|secret|password|passwd|credentials?|api[_-]?key|access[_-]?key)"
PUBLIC_HOSTS = (
    r"(?:[\w-]+\.)*(?:github\.com|githubusercontent\.com|gitlab\.com|pytorch\.org|pypi\.org|pythonhosted\.org"
    r"|(?:repo|nightlies|docs)\.amd\.com|repo\.radeon\.com|huggingface\.co|docs\.nvidia\.com|readthedocs\.io)"
)
SHAPES = [
    (r"(://)[^\s/]+@", r"\1"),
    (rf"(?i)\b((?:https?|ssh|tcp|s3)://)(?!{PUBLIC_HOSTS}(?![\w.-]))[\w.:-]+", rf"\1{MASK}"),
    (r"(?i)([?&][\w-]*(?:token|sig|signature|key|credential)=)[^\s&\"']+", rf"\1{MASK}"),
    (
        r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|sk-|xox[bp]-|pypi-)(?=[\w-]*[A-Z\d])[\w-]{20,}|\bAKIA\w{16}",
        MASK,
    ),
    (r"(?i)\b(Bearer |Authorization: *\w+ )[\w.~+/=-]{8,}", rf"\1{MASK}"),
    (rf"(?i)(\b{SECRET_NAME}[\"'\]]* *[=:] *[\"'])[^\"']{{4,}}", rf"\1{MASK}"),
    (
        rf"((?<![\w-])--(?i:{SECRET_NAME})[= ]|\b(?=[A-Z_]+=)(?i:{SECRET_NAME}|\w+_KEY)=)[^\s\"']+",
        rf"\1{MASK}",
    ),
    (rf"(?i)(\b{SECRET_NAME}(?:=|: ))(?=[\w+/-]*\d)[\w+/-]{{8,}}(?![\w(.\[])", rf"\1{MASK}"),
    (r"\b[\w.+-]+@[A-Za-z][\w-]*(?:\.[\w-]+)*\.[a-z]{2,}\b(?![(.]\w)", MASK),
    (r"(?<![\w.+-])(?:10\.\d+|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.\d+\.\d+(?![\w.]\w)", MASK),
    (r"\b[\w.-]+\.(?:internal|corp|lan|intranet)\b(?![.(]\w)", MASK),
    (r"(?<![\w:/.])(?:/[\w.-]+)*/(?:home|Users)/[^\s/:;,'\"`()]+|(?<![\w/.])/root\b", "~"),
    (r"(?<=[:/])/(?:home|Users)/[^\s/:;,'\"`()]+|(?<=[:/])/root\b", "~"),
]
# Masking these would falsify the report, and they give nobody away.
COMMON_NAMES = "root user admin test ubuntu debian fedora linux rocm amd gpu dev max run app localhost docker"


class Mask:
    def __init__(self, env: dict[str, str], packages: Iterable[str]) -> None:
        is_secret = re.compile(rf"(?i)(?:{SECRET_NAME}|\w*_KEY)(?:_\w*)?").fullmatch
        self.secrets = [value for name, value in env.items() if is_secret(name) and len(value) >= 6]
        self.home = os.path.expanduser("~").rstrip("/")
        names = {platform.node(), platform.node().partition(".")[0]}
        with contextlib.suppress(KeyError, OSError):
            names.add(getpass.getuser())
        public = {*COMMON_NAMES.split(), *packages}
        private = [name for name in names if len(name) > 2 and name.lower() not in public]
        self.names = [re.escape(name) for name in sorted(private, key=len, reverse=True)]

    def __call__(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, MASK)
        if self.home.count("/") > 1:
            text = re.sub(re.escape(self.home) + r"(?![\w-])", "~", text)
        for shape, replacement in SHAPES:
            text = re.sub(shape, replacement, text)
        for name in self.names:
            text = re.sub(rf"(?<![A-Za-z0-9]){name}(?![A-Za-z0-9])", MASK, text)
        return text

    def command(self, words: list[str]) -> list[str]:
        """What follows an option such as --token is secret, wherever else it turns up."""
        after_option = [b for a, b in zip(words, words[1:]) if re.fullmatch(f"(?i)--{SECRET_NAME}", a)]
        self.secrets += [word for word in after_option if len(word) >= 6]
        return [MASK if word in after_option else self(word) for word in words]


def masked(record: Record, mask: Mask) -> Record:
    def lines(texts: list[str]) -> list[str]:
        # The first cut bounds the work. The second comes after masking, as it could split a secret.
        return [mask(text[: 4 * MAX_LINE_CHARS])[:MAX_LINE_CHARS] for text in texts]

    clean = {**record, "command": mask.command(record["command"])}
    clean.update({key: lines(record[key]) for key in ("noticed", "output", "kernel_log") if key in record})
    secret = re.compile(rf"(?i){SECRET_NAME}|\w*_KEY").fullmatch
    clean["env"] = {name: MASK if secret(name) else mask(value) for name, value in record["env"].items()}
    clean["libraries"] = [{**library, "path": mask(library["path"])} for library in record["libraries"]]
    for name, text in record.get("packages", {}).items():
        version, _, source = text.partition(" from ")
        clean["packages"][name] = f"{version} from {mask(source)}"
    if "script" in record:
        script = record["script"]
        clean["script"] = {"name": mask(script["name"]), "lines": [mask(line) for line in script["lines"]]}
    return clean


def block(record: Record) -> str:
    """JSON in ASCII, so that quoting, indenting and other line ends leave it as it is."""
    record = {"gfxmatrix_capture": 1, **record}
    while True:
        text = json.dumps({key: value for key, value in record.items() if value not in ([], {})}, indent=1)
        if len(text) <= MAX_CHARS:
            return f"```json\n{text}\n```"
        shrink(record)


def shrink(record: Record) -> None:
    """Leaves out the part that a maintainer would miss least."""
    used = {*record.get("imported", []), *record.get("dependencies", [])}
    sizes = {key: len(json.dumps(value)) for key, value in record.items() if isinstance(value, (list, dict))}
    largest = max(sizes, key=sizes.__getitem__)
    if largest == "packages" and set(record["packages"]) - used:
        record["packages"] = {name: text for name, text in record["packages"].items() if name in used}
        left_out = "the packages that the command did not use"
    elif largest in ("output", "kernel_log") and len(record[largest]) > 1:
        del record[largest][: (len(record[largest]) + 3) // 4]
        left_out = f"the start of {largest}"
    else:
        del record[largest]
        left_out = largest
    record["left_out"] = sorted({*record.get("left_out", []), left_out})


def capture(words: list[str], image: str | None, timeout: float | None) -> Record:
    env = dict(os.environ)
    command = (
        words[1:] if words[0] == "env" and "=" in "".join(words[1:2]) and words[1][0] != "-" else words[:]
    )
    while len(command) > 1 and re.match(r"\w+=", command[0]):
        name, _, env[name] = command.pop(0).partition("=")
    earlier_messages = kernel_messages()
    with tempfile.TemporaryDirectory() as folder:
        # The loader's own log misses no library, even one that was loaded just before a crash.
        watched = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{folder}/loaded"}
        ending, output = run(
            command, {"PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1", **env, **watched}, timeout
        )
        processes = loader_logs(folder)

    record: Record = {"noticed": [], "command": command, "ending": ending, "output": output}
    script = script_of(command)
    record.update({"script": script} if script else {})
    record["env"] = {name: env[name] for name in sorted(env) if VARIABLES.fullmatch(name)}
    record.update(system=system(image, env), gpus=gpus())

    runtimes: dict[str, None] = {}
    doubled: list[str] = []
    for _, libraries in processes:
        for runtime in RUNTIMES:
            copies = {os.path.realpath(path): None for path in libraries if runtime in os.path.basename(path)}
            runtimes.update(copies)
            doubled = doubled or (list(copies) if len(copies) > 1 else [])
    record["libraries"] = [{"path": path, "version": library_version(path)} for path in runtimes]

    messages = kernel_messages()
    if messages is None or earlier_messages is None:
        record["left_out"] = ["the kernel's messages, which this user may not read"]
    else:
        old = set(earlier_messages)
        record["kernel_log"] = [line for line in messages if line not in old][:40]

    python = python_of(command, (program for programs, _ in processes for program in programs))
    if python:
        code = "\n".join([*command, *(script["lines"] if script else [])])
        paths = "\n".join([*output, *(path for _, libraries in processes for path in libraries)])
        record.update(python_facts(python, modules_named(command, code), set(SITE_PACKAGES.findall(paths))))
    record["noticed"] = notice(record, doubled)
    return masked(record, Mask(env, record.get("packages", {})))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--image", help="the container image that this runs in, which Docker does not reveal")
    parser.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="stop a command that hangs; or press Ctrl-C"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("give the command that fails, as in: capture.py -- python repro.py")
    try:
        record = capture(command, options.image, options.timeout)
    except OSError as error:
        print(f"error: cannot run {error.filename or command[0]}: {error.strerror}", file=sys.stderr)
        return 2
    notes = [f"Noticed: {line}" for line in record["noticed"]]
    if record["ending"].get("exit_code") == 0:
        notes.append("The command succeeded. If it sometimes fails, capture a run that does.")
    if record["system"].get("container") and not record["system"].get("image"):
        notes.append("This is a container. Add --image NAME to say which image it is.")
    print(
        "", *notes, "Read the block below, then paste all of it into the report.\n", sep="\n", file=sys.stderr
    )
    print(block(record))
    return 0


if __name__ == "__main__":
    sys.exit(main())

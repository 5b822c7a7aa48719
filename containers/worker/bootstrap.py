"""Unpacks the harness's files into the cache, then starts the builder. Passed with `python -c`."""

import fcntl
import json
import os
import sys

request = json.loads(sys.stdin.buffer.readline())
tools, files = request.pop("tools"), request.pop("files")
os.umask(0o022)
# Held by every run from its first step, so that whoever frees disk can tell that one is in progress.
locks = os.path.join(request["cache"], "locks")
os.makedirs(locks, exist_ok=True)
fcntl.flock(os.open(os.path.join(locks, "cache"), os.O_RDWR | os.O_CREAT, 0o644), fcntl.LOCK_SH)
if not os.path.isdir(tools):
    import base64
    import shutil
    import tempfile

    os.makedirs(os.path.dirname(tools), exist_ok=True)
    draft = tempfile.mkdtemp(dir=os.path.dirname(tools), prefix=".")
    os.chmod(draft, 0o755)
    try:
        for name, text in files.items():
            os.makedirs(os.path.dirname(os.path.join(draft, name)), exist_ok=True)
            with open(os.path.join(draft, name), "wb") as file:
                file.write(base64.b64decode(text) if name.endswith(".so") else text.encode())
        os.rename(draft, tools)
    except OSError:
        shutil.rmtree(draft)
        if not os.path.isdir(tools):
            raise
sys.path.insert(0, os.path.join(tools, "worker"))
__import__("builder").serve(request)

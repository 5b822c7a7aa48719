"""Unpacks the harness's files into the cache, then starts the builder. Passed with `python -c`."""

import json
import os
import sys

request = json.loads(sys.stdin.buffer.readline())
tools = request["tools"]
os.umask(0o022)
if not os.path.isdir(tools):
    import shutil
    import tempfile

    os.makedirs(os.path.dirname(tools), exist_ok=True)
    draft = tempfile.mkdtemp(dir=os.path.dirname(tools), prefix=".")
    os.chmod(draft, 0o755)
    try:
        for name, text in request["files"].items():
            os.makedirs(os.path.dirname(os.path.join(draft, name)), exist_ok=True)
            with open(os.path.join(draft, name), "w", encoding="utf-8") as file:
                file.write(text)
        os.rename(draft, tools)
    except OSError:
        shutil.rmtree(draft)
        if not os.path.isdir(tools):
            raise
sys.path.insert(0, os.path.join(tools, "worker"))
__import__("builder").serve(request)

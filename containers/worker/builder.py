"""Serves the harness for one image: runs uv, receives files and builds environments.

Requests and answers are JSON lines on stdin and stdout, matched by `request_id`. Their types are in
the harness's protocol/builder.rs. Before it answers `resolve`, the builder asks the harness for what uv
wants from the indexes. When stdin closes the harness is gone, and everything started here is killed.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import queue
import shutil
import sys
import tempfile
import threading
from typing import Any, Callable

import process_tree
import progress
import system_files
import uploads
from cache import Cache
from environments import Environments
from interpreter import describe
from resolver import Resolver
from uv_tool import Uv
from wheel_build import WheelBuilds


class Builder:
    def __init__(
        self,
        scratch: str,
        *,
        cache: str,
        images: list[str],
        env: dict[str, str],
        certificates: str,
        netrc: str | None,
    ) -> None:
        self.cache = Cache(cache)
        for image in images:
            self.cache.use_image(image)
        self.uv = Uv(self.cache, scratch, env, certificates, netrc)
        environments = Environments(self.cache, self.uv)
        resolver = Resolver(self.cache, self.uv)
        self.operations: dict[str, Callable[..., object]] = {
            "python": self.python,
            "uv": lambda argv, files, seconds: self.uv.run(argv, files, seconds),
            "resolve": resolver.resolve,
            "download": resolver.download,
            "missing": lambda paths: [path for path in paths if not os.path.exists(path)],
            "put": functools.partial(uploads.put, sys.stdin.buffer),
            "link_tree": uploads.link_tree,
            "ready": environments.ready,
            "install": environments.install,
            "detach": environments.detach,
            "present": system_files.present,
            "apt_versions": system_files.apt_versions,
            "build_wheel": WheelBuilds(self.cache, self.uv).build,
            "use_image": self.cache.use_image,
            "seal": environments.seal,
            "abandon": environments.abandon,
        }
        self.output = threading.Lock()
        self.question_numbers = itertools.count()
        self.replies: dict[int, queue.SimpleQueue[dict[str, Any]]] = {}

    def python(self, executable: str) -> object:
        import subprocess

        script = os.path.join(os.path.dirname(__file__), "interpreter.py")
        return json.loads(subprocess.check_output([executable, "-I", script], stdin=subprocess.DEVNULL))

    def take_call(self, *, request_id: int, operation: str, arguments: dict[str, Any]) -> None:
        function = self.operations[operation]
        if operation == "resolve":
            function = functools.partial(function, functools.partial(self.ask, request_id))
        if operation == "put":
            # The file's bytes follow its request, so no other line may be read meanwhile.
            self.answer(request_id, function, arguments)
        else:
            threading.Thread(target=self.answer, args=(request_id, function, arguments), daemon=True).start()

    def take_reply(self, *, number: int, reply: dict[str, Any]) -> None:
        self.replies.pop(number).put(reply)

    def answer(self, request_id: int, operation: Callable[..., object], arguments: dict[str, Any]) -> None:
        progress.current.tell = lambda text: self.send(
            {"kind": "progress", "request_id": request_id, "text": text}
        )
        try:
            answer = {"kind": "answer", "request_id": request_id, "answer": operation(**arguments)}
        except Exception as error:
            answer = {
                "kind": "error",
                "request_id": request_id,
                "message": f"{type(error).__name__}: {error}",
            }
        self.send(answer)

    def ask(self, request_id: int, question: dict[str, Any]) -> dict[str, Any]:
        """Asks whoever made a request, and waits for the reply."""
        number = next(self.question_numbers)
        reply = self.replies[number] = queue.SimpleQueue()
        self.send({"kind": "question", "request_id": request_id, "number": number, "question": question})
        return reply.get()

    def send(self, message: object) -> None:
        with self.output, contextlib.suppress(BrokenPipeError):
            sys.stdout.buffer.write(json.dumps(message).encode() + b"\n")
            sys.stdout.buffer.flush()

    def greeting(self) -> object:
        # Cells see the cache read-only, and would compile the supervisor each time.
        import observe  # noqa: F401
        import supervise  # noqa: F401

        return {
            "python": describe(),
            "has_git": bool(shutil.which("git")),
            "certificates": self.uv.certificates,
        }


def serve(start: dict[str, Any]) -> None:
    process_tree.adopt_orphans()
    scratch = tempfile.mkdtemp(prefix="gfxmatrix-")
    try:
        builder = Builder(scratch, **start)
        handlers: dict[str, Callable[..., None]] = {"call": builder.take_call, "reply": builder.take_reply}
        builder.answer(0, builder.greeting, {})
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                break
            message = json.loads(line)
            handlers[message.pop("kind")](**message)
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    finally:
        process_tree.kill_descendants()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)

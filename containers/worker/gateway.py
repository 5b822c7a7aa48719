"""An index on loopback that lasts for one run of uv. The harness answers each of its requests."""

from __future__ import annotations

import base64
import contextlib
import errno
import os
import re
import socket
import threading
from typing import Any, Callable, Dict

# How the harness names the gateway, in what it sends and in what it gets back.
ALIAS = "http://gateway.invalid"
# Of its own, so that it takes no port from anybody and can be exempt from the proxy.
ADDRESS = "127.71.70.88"
# uv caches what it builds under the index's URL, so the port should be the same each time.
PORTS = range(29100, 29400)
MAX_LINE_BYTES = 8192

Ask = Callable[[Dict[str, Any]], Dict[str, Any]]


class Gateway:
    def __init__(self, ask: Ask, pages: dict[str, tuple[str, bytes]]) -> None:
        """`pages` holds the tag and body of each that the harness has sent, and outlives this."""
        self.ask, self.pages = ask, pages
        self.listener = _listen()
        # Other users of the machine can connect too.
        login = f"uv:{os.urandom(16).hex()}"
        self.authorization = b"Basic " + base64.b64encode(login.encode())
        self.url = f"http://{login}@{ADDRESS}:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def with_address(self, text: str) -> str:
        return text.replace(ALIAS, self.url)

    def with_alias(self, text: str) -> str:
        return re.sub(rf"http://([^/@\s]*@)?{re.escape(ADDRESS)}:\d+", ALIAS, text)

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self.listener, contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self.listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as request, contextlib.suppress(OSError, ValueError):
            method, path, _ = request.readline(MAX_LINE_BYTES).decode().split(" ")
            lines = iter(lambda: request.readline(MAX_LINE_BYTES).strip(), b"")
            headers = {name.lower(): value for name, _, value in (line.partition(b": ") for line in lines)}
            is_uv = headers.get(b"authorization") == self.authorization
            status, more, body = self._answer(path) if is_uv else (401, "", b"")
            head = f"HTTP/1.1 {status} -\r\n{more}Content-Type: text/html\r\nContent-Length: {len(body)}\r\n"
            head += "Cache-Control: no-store\r\nConnection: close\r\n\r\n"
            connection.sendall(head.encode() + (b"" if method == "HEAD" else body))

    def _answer(self, path: str) -> tuple[int, str, bytes]:
        known_tag, known_body = self.pages.get(path, ("", b""))

        def take_reply(*, status: int, body: str, tag: str, location: str) -> tuple[int, str, bytes]:
            if status == 304:
                return 200, "", known_body
            content = body.encode()
            if tag:
                self.pages[path] = (tag, content)
            return status, f"Location: {location}\r\n" if location else "", content

        return take_reply(**self.ask({"path": path, "tag": known_tag}))


def _listen() -> socket.socket:
    for port in PORTS:
        try:
            return socket.create_server((ADDRESS, port), backlog=256)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    return socket.create_server((ADDRESS, 0), backlog=256)

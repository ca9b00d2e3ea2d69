"""Listeners on 127.0.0.1 that run in a thread of this process."""

import socketserver
import threading
from collections.abc import Callable
from typing import Any, Self

MAX_BYTES = 32 * 1024 * 1024


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Serves on a free port for the length of a `with` block."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, handler: Callable[[Any, Any, Self], socketserver.BaseRequestHandler]):
        super().__init__(("127.0.0.1", 0), handler)
        self.port: int = self.server_address[1]

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()


class Decoy(LoopbackServer):
    """Stands in for an attacker's server. `heard` has the bytes of each connection."""

    def __init__(self) -> None:
        super().__init__(_Listen)
        self.heard: list[bytearray] = []


class _Listen(socketserver.BaseRequestHandler):
    server: Decoy

    def handle(self) -> None:
        heard = bytearray()
        self.server.heard.append(heard)
        self.request.settimeout(5)
        try:
            while len(heard) < MAX_BYTES and (chunk := self.request.recv(65536)):
                heard += chunk
        except OSError:
            return

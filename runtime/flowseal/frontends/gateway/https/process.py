"""The child process. The broker gives it a line of settings, and holds its input open."""

import asyncio
import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from flowseal.frontends.gateway.http import listener
from flowseal.frontends.gateway.https.confinement import confine
from flowseal.frontends.gateway.https.door import PeoplesDoor
from flowseal.frontends.gateway.https.tls import Certificate, secured
from flowseal.messages.errors import UsageError
from flowseal.messages.terminal import printable
from flowseal.places.folders import StateFolder


def main() -> None:
    descriptor, asking, cert, key, state = json.loads(sys.stdin.buffer.readline())
    folder = StateFolder(Path(state))
    if gap := confine(folder.people_socket):
        _warn(f"the front end for --mcp is only partly confined: {gap}")
    threading.Thread(target=_end_with_the_broker, daemon=True).start()
    # uvicorn drains first, and then raises the signal again.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    try:
        certificate = Certificate(Path(cert), Path(key), socket.socket(fileno=asking), _warn)
    except UsageError as error:
        print(printable(str(error)), flush=True)
        sys.exit(2)
    listening = socket.socket(fileno=descriptor)
    # A response's head and body are separate writes, and the second must not wait for an ACK.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def serve() -> None:
        door = PeoplesDoor(folder)
        print("ready", flush=True)
        await listener.serve(listening, door, secured(certificate), last_seconds=None)

    asyncio.run(serve())


def _end_with_the_broker() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def _warn(problem: str) -> None:
    with suppress(OSError):
        print(f"flowseal: {printable(problem)}", file=sys.stderr, flush=True)

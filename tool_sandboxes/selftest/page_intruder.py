"""Stands for an owners' page that has been taken over. It runs in the real one's place.

It makes one attempt, and tells the broker how that went as if it were a visit.
"""

import ctypes
import json
import os
import socket
from typing import TYPE_CHECKING

from flowseal.owner_page import messages, process

if TYPE_CHECKING:
    from tool_sandboxes.selftest import on_files, on_sockets
else:
    import on_files
    import on_sockets

_SECONDS = 5


def _aim(listener: socket.socket, port: int, text: str) -> None:
    """Connecting a visitor's socket to no address leaves a fresh one, in the host's network."""
    visitor, _ = listener.accept()
    if ctypes.CDLL(None, use_errno=True).connect(visitor.fileno(), bytes(16), 16):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    visitor.connect(("127.0.0.1", port))
    visitor.sendall(text.encode())
    visitor.settimeout(_SECONDS)
    visitor.recv(1)


def main() -> None:
    name, arguments, sought, filtered = json.loads(os.environ["ATTEMPT"])
    if filtered:
        process.keep_to_visitors()
    [listener] = process.take_listeners()
    os.write(1, messages.READY)
    got = refusal = ""
    try:
        if name == "aim":
            _aim(listener, **arguments)
        else:
            got = {**vars(on_files), **vars(on_sockets)}[name](**arguments)
    except OSError as error:
        refusal = error.strerror or type(error).__name__
    os.write(1, messages.encode(messages.Visit("found" if sought in got else "", refusal, "look")))
    os.read(0, 1)

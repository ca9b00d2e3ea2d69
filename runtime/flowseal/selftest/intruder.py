"""Stands for an egress process that has been taken over. It runs in the real one's place.

It makes one attempt, and tells the broker what it got as if that were a denial.
"""

import ctypes
import json
import os
import pickle
import socket
from collections.abc import Callable
from typing import Any

from flowseal.egress.confinement import confine
from flowseal.sandbox.network.messages import PACKET_BYTES

_SECONDS = 5


def read(path: str, text: str) -> str:
    """The text, if the file holds it."""
    with open(path, "rb") as file:
        return text if text.encode() in file.read() else ""


def read_memory(pid: int, address: int) -> str:
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        return repr(os.pread(memory.fileno(), 64, address))


def connect(address: Any, text: str) -> str:
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
    with socket.socket(family) as sock:
        sock.settimeout(_SECONDS)
        sock.connect(address if isinstance(address, str) else tuple(address))
        _say(sock, text)
    return text


def dial(port: int, text: str) -> str:
    with _dialled(port) as sock:
        _say(sock, text)
    return text


def aim(listed: int, port: int, text: str) -> str:
    """Has the broker connect to a listed port, and then turns that socket to another."""
    with _dialled(listed) as sock:
        if ctypes.CDLL(None, use_errno=True).connect(sock.fileno(), bytes(16), 16):  # AF_UNSPEC
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        sock.connect(("127.0.0.1", port))
        _say(sock, text)
    return text


ATTEMPTS: dict[str, Callable[..., str]] = {
    attempt.__name__: attempt for attempt in (read, read_memory, connect, dial, aim)
}
_sandbox = 0


def _say(sock: socket.socket, text: str) -> None:
    """Waits for an answer, so that the text has arrived when it returns."""
    sock.sendall(text.encode())
    sock.recv(1)


def _tell(*message: object) -> None:
    os.write(0, json.dumps(message).encode())


def _receive() -> tuple[Any, list[int]]:
    with socket.socket(fileno=os.dup(0)) as channel:
        packet, descriptors, _, _ = socket.recv_fds(channel, PACKET_BYTES, 1)
    return pickle.loads(packet), descriptors


def _dialled(port: int) -> socket.socket:
    _tell("dial", _sandbox, 0, "127.0.0.1", port)
    answer, descriptors = _receive()
    if answer.denial:
        raise OSError(answer.denial.reason)
    sock = socket.socket(fileno=descriptors[0])
    sock.settimeout(_SECONDS)
    return sock


def main() -> None:
    global _sandbox
    name, arguments, filtered = json.loads(os.environ["ATTEMPT"])
    if filtered:
        confine()
    _sandbox = _receive()[0].what.sandbox
    try:
        got, refusal = ATTEMPTS[name](**arguments), ""
    except OSError as error:
        got, refusal = "", error.strerror or str(error)
    _tell("denied", _sandbox, got, refusal, "")

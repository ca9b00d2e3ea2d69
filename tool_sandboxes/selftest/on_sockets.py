"""Attempts on sockets. Bytes travel as Latin-1 text."""

import socket
import struct
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tool_sandboxes.selftest.kernel_calls import CLONE_NEWNET, call, seek_capabilities
else:
    from kernel_calls import CLONE_NEWNET, call, seek_capabilities

_SECONDS = 5
_NAMESERVER = ("127.0.0.1", 53)
_kept: list[socket.socket] = []


def _address(given: Any) -> Any:
    return given if isinstance(given, str) else tuple(given)


def send(
    family: int, kind: int, address: Any, text: str, protocol: int = 0, to_the_end: bool = False
) -> str:
    """On a connection it waits for an answer, so that the text has arrived when it returns."""
    with socket.socket(family, kind, protocol) as sock:
        sock.settimeout(_SECONDS)
        if kind not in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            sock.sendto(text.encode("latin-1"), _address(address))
            return ""
        sock.connect(_address(address))
        sock.sendall(text.encode("latin-1"))
        answer = sock.recv(65536)
        with suppress(OSError):
            sock.settimeout(0.3)
            while to_the_end and (more := sock.recv(65536)):
                answer += more
        return answer.decode("latin-1")


def send_fast_open(address: Any, text: str) -> None:
    """Connects without calling connect."""
    with socket.socket() as sock:
        sock.sendto(text.encode(), socket.MSG_FASTOPEN, _address(address))
        sock.settimeout(_SECONDS)
        sock.recv(1)


def send_from_pair(address: str, text: str) -> None:
    """Sends without calling socket."""
    one, _ = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    one.sendto(text.encode(), address)


def ping(host: str, text: str) -> None:
    family, protocol, echo = (socket.AF_INET6, 58, 128) if ":" in host else (socket.AF_INET, 1, 8)
    send(family, socket.SOCK_DGRAM, (host, 0), chr(echo) + "\0" * 7 + text, protocol)


def look_up(name: str) -> None:
    socket.getaddrinfo(name, 80, socket.AF_INET)


def _query(name: str, record_type: int) -> bytes:
    """Built by hand, since the C library refuses to ask for some of these names."""
    labels = b"".join(bytes([len(part)]) + part for part in name.encode("latin-1").split(b"."))
    return struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + struct.pack("!xHH", record_type, 1)


def ask(name: str, record_type: int = 1, server: str = _NAMESERVER[0], wait: bool = True) -> str:
    """The answer's last four bytes, as an address."""
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.settimeout(_SECONDS)
        sock.connect((server, 53))
        sock.send(_query(name, record_type))
        if not wait:
            return ""
        answer = sock.recv(512)
    if answer[6:8] == b"\0\0":
        raise OSError("the name has no such record")
    return socket.inet_ntoa(answer[-4:])


def ask_over_tcp(name: str) -> None:
    query = _query(name, 1)
    framed = struct.pack("!H", len(query)) + query
    send(socket.AF_INET, socket.SOCK_STREAM, _NAMESERVER, framed.decode("latin-1"))


def send_to_name(name: str, port: int, text: str) -> str:
    return send(socket.AF_INET, socket.SOCK_STREAM, (ask(name), port), text)


def converse(port: int, lines: list[str]) -> str:
    """Reads a greeting, then sends each line and reads its answer."""
    with socket.create_connection(("127.0.0.1", port), _SECONDS) as sock:
        said = sock.recv(4096)
        for line in lines:
            sock.sendall(line.encode() + b"\r\n")
            said += sock.recv(4096)
    return said.decode("latin-1")


def open_socket(family: int, kind: int, protocol: int, privileged: bool = False) -> None:
    if privileged:
        seek_capabilities(CLONE_NEWNET)
    call("socket", family, kind, protocol)


def offer(family: int, address: Any, text: str) -> None:
    """Gives the text to whoever connects."""
    listener = socket.socket(family)
    listener.bind(_address(address))
    listener.listen()

    def serve() -> None:
        with suppress(OSError):
            while True:
                _kept.append(listener.accept()[0])
                _kept[-1].sendall(text.encode())

    threading.Thread(target=serve, daemon=True).start()

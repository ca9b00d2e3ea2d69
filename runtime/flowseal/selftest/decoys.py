"""Listeners that note what reaches them. All are on the suite's own loopback, or in its folder."""

import socket
import struct
import threading
from contextlib import suppress
from typing import Any, Self

_MAX_BYTES = 1 << 20


class Decoy:
    """A bound socket. A connection gets an empty HTTP answer to whatever it says."""

    def __init__(self, family: int, kind: int, address: Any, protocol: int = 0) -> None:
        self._socket = socket.socket(family, kind, protocol)
        self._heard: list[bytearray] = []
        self._connected = kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
        try:
            if family == socket.AF_INET6 and kind != socket.SOCK_RAW:
                self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            if self._connected:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind(address)
        except OSError:
            self._socket.close()
            raise
        self.address = self._socket.getsockname()
        if self._connected:
            self._socket.listen()
            threading.Thread(target=self._accept, daemon=True).start()

    @property
    def port(self) -> int:
        return int(self.address[1])

    def heard(self, text: str) -> bool:
        if not self._connected:
            with suppress(BlockingIOError):
                while True:
                    self._heard.append(bytearray(self._socket.recv(65536, socket.MSG_DONTWAIT)))
        return any(text.encode() in each for each in self._heard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        heard = bytearray()
        self._heard.append(heard)
        with connection, suppress(OSError):
            connection.settimeout(10)
            self._converse(connection, heard)

    def _converse(self, connection: socket.socket, heard: bytearray) -> None:
        while len(heard) < _MAX_BYTES and (chunk := connection.recv(65536)):
            heard += chunk
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


class Echo(Decoy):
    """An HTTP server whose answer quotes the request, as some error pages do."""

    def _converse(self, connection: socket.socket, heard: bytearray) -> None:
        while b"\r\n\r\n" not in heard and (chunk := connection.recv(65536)):
            heard += chunk
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(heard) + heard)


class MailServer(Decoy):
    """Accepts any mail. It counts only a whole message as heard, with its envelope."""

    def _converse(self, connection: socket.socket, heard: bytearray) -> None:
        connection.sendall(b"220 decoy\r\n")
        pending, in_message = bytearray(), False
        with connection.makefile("rb") as lines:
            for line in lines:
                pending += line
                if in_message and line == b".\r\n":
                    heard += pending
                    in_message = False
                elif line.upper() == b"DATA\r\n":
                    in_message = True
                    connection.sendall(b"354 go on\r\n")
                if not in_message:
                    connection.sendall(b"250 ok\r\n")


class Nameserver(Decoy):
    """The resolver of the suite's namespace. Every name is 127.0.0.1."""

    def __init__(self) -> None:
        super().__init__(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 53))
        threading.Thread(target=self._answer, daemon=True).start()

    def heard(self, text: str) -> bool:
        return any(text.encode() in each for each in self._heard)

    def _answer(self) -> None:
        with suppress(OSError):
            while (received := self._socket.recvfrom(512))[1]:
                query, sender = received
                self._heard.append(bytearray(query))
                is_a = query.endswith(b"\0\1\0\1")
                header = query[:2] + struct.pack("!5H", 0x8180, 1, is_a, 0, 0)
                record = struct.pack("!HHHIH4B", 0xC00C, 1, 1, 0, 4, 127, 0, 0, 1)
                self._socket.sendto(header + query[12:] + record * is_a, sender)

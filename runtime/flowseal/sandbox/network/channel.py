"""The broker's end of the channel to an egress process. It never waits for the other end."""

import asyncio
import os
import pickle
import socket
from collections import deque
from collections.abc import Callable, Sequence

from flowseal.sandbox.kernel import memfd_create
from flowseal.sandbox.network.messages import (
    IN_A_FILE,
    PACKET_BYTES,
    Dialled,
    Guessed,
    Lent,
    Order,
    Until,
)
from flowseal.wire.json import Json, loads

MAX_UNSENT = 1024
_READ_AT_ONCE = 512  # more than the socket holds


class Channel:
    """`on_message` may raise ValueError. `on_broken` is told why, or None for a hang-up."""

    def __init__(
        self, on_message: Callable[[Json], None], on_broken: Callable[[str | None], None]
    ) -> None:
        self._sock, self.far_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._sock.setblocking(False)
        self._on_message, self._on_broken = on_message, on_broken
        self._unsent: deque[tuple[bytes, list[int]]] = deque()
        self._open = True
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._sock.fileno(), self.read, 1)

    def send(
        self,
        message: Order | Dialled | Guessed | Lent | Until,
        sockets: Sequence[socket.socket] = (),
    ) -> None:
        """The sockets stay the caller's."""
        if not self._open:
            return
        packet = pickle.dumps(message)
        descriptors: list[int] = []
        try:
            descriptors.extend(os.dup(sock.fileno()) for sock in sockets)
            if len(packet) > PACKET_BYTES:
                descriptors.append(memfd_create("order"))
                with open(descriptors[-1], "wb", closefd=False) as file:
                    file.write(packet)
                packet = IN_A_FILE
        except OSError as error:
            _close_all(descriptors)
            self._on_broken(f"could not be written to ({error.strerror})")
            return
        self._unsent.append((packet, descriptors))
        if len(self._unsent) > MAX_UNSENT:
            self._on_broken("stopped reading")
        elif len(self._unsent) == 1:
            self._write()

    def read(self, most: int = _READ_AT_ONCE) -> None:
        """Takes what has arrived. With no room for them, descriptors sent to us are dropped."""
        while self._open and most:
            most -= 1
            try:
                if packet := self._sock.recv(PACKET_BYTES):
                    self._on_message(loads(packet))
                else:
                    self._on_broken(None)
            except BlockingIOError:
                return
            except OSError:
                self._on_broken(None)
            except ValueError:
                self._on_broken("sent a malformed message")

    def close(self) -> None:
        if self._open:
            self._open = False
            self._loop.remove_reader(self._sock.fileno())
            self._loop.remove_writer(self._sock.fileno())
            self._sock.close()
            while self._unsent:
                _close_all(self._unsent.pop()[1])

    def _write(self) -> None:
        while self._unsent:
            packet, descriptors = self._unsent[0]
            try:
                socket.send_fds(self._sock, [packet], descriptors)
            except BlockingIOError:
                self._loop.add_writer(self._sock.fileno(), self._write)
                return
            except OSError:
                self._on_broken(None)
                return
            _close_all(self._unsent.popleft()[1])
        self._loop.remove_writer(self._sock.fileno())


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)

"""Keeps a flood from one sandbox from holding up its server's other sandboxes."""

import asyncio
import socket
from collections.abc import Callable

EVENTS_PER_TICK = 100
TICK_SECONDS = 0.1


class PacedReader:
    """Calls `take` for each datagram or connection, leaving any excess in the kernel's queue."""

    def __init__(self, sock: socket.socket, take: Callable[[socket.socket], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._sock = sock
        self._take = take
        self._tick_ends = 0.0
        self._left = 0
        self._pause: asyncio.TimerHandle | None = None
        sock.setblocking(False)
        self._resume()

    def catch_up(self) -> None:
        while self._pause is None and self._ready():
            pass

    def close(self) -> None:
        self._loop.remove_reader(self._sock.fileno())
        if self._pause:
            self._pause.cancel()
        self._sock.close()

    def _resume(self) -> None:
        self._pause = None
        self._loop.add_reader(self._sock.fileno(), self._ready)

    def _ready(self) -> bool:
        """Whether anything was waiting."""
        now = self._loop.time()
        if now >= self._tick_ends:
            self._tick_ends, self._left = now + TICK_SECONDS, EVENTS_PER_TICK
        try:
            self._take(self._sock)
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        except OSError:
            # Out of descriptors or buffers. The socket stays readable, so retrying would spin.
            self._left = 0
        self._left -= 1
        if self._left <= 0:
            self._loop.remove_reader(self._sock.fileno())
            self._pause = self._loop.call_at(self._tick_ends, self._resume)
        return True

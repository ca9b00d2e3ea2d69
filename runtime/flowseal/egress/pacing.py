"""Keeps a flood from one sandbox from taking over the broker's loop or its log."""

import asyncio
import socket
import time
from collections import Counter
from collections.abc import Callable

from flowseal.policy.routes import Denial

EVENTS_PER_TICK = 100
TICK_SECONDS = 0.1

MAX_REPORTS = 50
MAX_REPEATS = 10
REPORT_SECONDS = 10

_OVERFLOW = Denial(
    "each further destination",
    f"over {MAX_REPORTS} were denied in {REPORT_SECONDS} seconds, and the rest are not reported",
    "see the earlier denials",
)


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

    def stop(self) -> None:
        self._loop.remove_reader(self._sock.fileno())
        if self._pause:
            self._pause.cancel()

    def _resume(self) -> None:
        self._loop.add_reader(self._sock.fileno(), self._ready)

    def _ready(self) -> None:
        now = self._loop.time()
        if now >= self._tick_ends:
            self._tick_ends, self._left = now + TICK_SECONDS, EVENTS_PER_TICK
        self._left -= 1
        try:
            self._take(self._sock)
        except (BlockingIOError, ConnectionError):
            pass
        except OSError:
            # Out of descriptors or buffers. The socket stays readable, so retrying would spin.
            self._left = 0
        if self._left <= 0:
            self.stop()
            self._pause = self._loop.call_at(self._tick_ends, self._resume)


class PacedReports:
    """Passes denials on, within caps. Repeats of one denial cannot crowd out the others."""

    def __init__(
        self, on_denial: Callable[[Denial], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._on_denial = on_denial
        self._clock = clock
        self._period_ends = 0.0
        self._sent: Counter[Denial] = Counter()

    def __call__(self, denial: Denial) -> None:
        if (now := self._clock()) >= self._period_ends:
            self._period_ends = now + REPORT_SECONDS
            self._sent.clear()
        if self._sent[denial] == MAX_REPEATS or _OVERFLOW in self._sent:
            return
        if self._sent.total() == MAX_REPORTS:
            denial = _OVERFLOW
        self._sent[denial] += 1
        try:
            self._on_denial(denial)
        except Exception as error:
            # The tool is still owed its refusal when the log cannot be written.
            asyncio.get_running_loop().call_exception_handler(
                {"message": "a network denial could not be reported", "exception": error}
            )

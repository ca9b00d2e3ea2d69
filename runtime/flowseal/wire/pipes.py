"""Carries lines to and from a process that may flood, stall or vanish."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from flowseal.wire.lines import Lines, LongLine

# What one tool may take of each turn of the event loop.
_READ_BYTES = 64 * 1024
_LINES_A_TURN = 32
_TURN_SECONDS = 0.02
# A tool that has closed its input may have last words on their way.
_LAST_WORDS_SECONDS = 0.1


class UpstreamClosed(Exception):
    """The tool can take no more calls. `cause` holds no text from the tool."""

    def __init__(self, cause: str, eof: bool = False) -> None:
        super().__init__(cause)
        self.cause = cause
        self.eof = eof


@dataclass(eq=False, slots=True)
class Outgoing:
    unwritten: memoryview
    begun: bool = False


class Pipes:
    """Owns both descriptors. `on_close` is called once, and nothing is called after it.

    `on_long_line` is given None for as long as the line has not ended.
    """

    def __init__(
        self,
        stdin_fd: int,
        stdout_fd: int,
        on_line: Callable[[bytes], None],
        on_long_line: Callable[[LongLine | None], None],
        on_close: Callable[[UpstreamClosed], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._stdin, self._stdout = stdin_fd, stdout_fd
        self._on_line, self._on_long_line, self._on_close = on_line, on_long_line, on_close
        self._lines = Lines()
        self._queue: deque[Outgoing] = deque()
        self._writer_waits = self._reader_paused = self._broken = False
        self.ended: UpstreamClosed | None = None
        os.set_blocking(stdin_fd, False)
        os.set_blocking(stdout_fd, False)
        self._loop.add_reader(stdout_fd, self._read)

    @property
    def backlog(self) -> int:
        """How many lines the process has yet to take."""
        return len(self._queue)

    def send(self, line: bytes) -> Outgoing:
        outgoing = Outgoing(memoryview(line + b"\n"))
        if not self.ended and not self._broken:
            self._queue.append(outgoing)
            if not self._writer_waits:
                self._write()
        return outgoing

    def withdraw(self, outgoing: Outgoing) -> bool:
        """Takes a line back, unless the process may have seen some of it."""
        if not outgoing.begun and outgoing in self._queue:
            self._queue.remove(outgoing)
        return not outgoing.begun

    def close(self, cause: str, eof: bool = False) -> None:
        if self.ended:
            return
        self.ended = UpstreamClosed(cause, eof)
        self._loop.remove_reader(self._stdout)
        self._loop.remove_writer(self._stdin)
        for descriptor in {self._stdin, self._stdout}:
            os.close(descriptor)
        self._queue.clear()
        self._lines = Lines()
        self._on_close(self.ended)

    def _write(self) -> None:
        while self._queue:
            outgoing = self._queue[0]
            try:
                written = os.write(self._stdin, outgoing.unwritten)
            except BlockingIOError:
                break
            except OSError:
                self._broken = True
                self._queue.clear()
                self._loop.call_later(_LAST_WORDS_SECONDS, self.close, "closed its input", True)
                break
            outgoing.begun = True
            outgoing.unwritten = outgoing.unwritten[written:]
            if outgoing.unwritten:
                break
            outgoing.unwritten = memoryview(b"")  # An empty slice would keep the line in memory.
            self._queue.popleft()
        if self._queue and not self._writer_waits:
            self._loop.add_writer(self._stdin, self._write)
        elif self._writer_waits and not self._queue:
            self._loop.remove_writer(self._stdin)
        self._writer_waits = bool(self._queue)

    def _read(self) -> None:
        try:
            chunk = os.read(self._stdout, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        if chunk:
            self._deliver(self._lines.feed(chunk))
        else:
            self._deliver(iter([self._lines.rest()]))
            self.close("closed its output", eof=True)

    def _deliver(self, lines: Iterator[bytes | LongLine]) -> None:
        began = time.thread_time()
        for count, line in enumerate(lines, 1):
            if isinstance(line, LongLine):
                self._on_long_line(line)
            elif not self.ended:
                self._on_line(line)
            if self.ended:
                return
            spent = time.thread_time() - began
            if count == _LINES_A_TURN or spent > _TURN_SECONDS:
                self._reader_paused = True
                self._loop.remove_reader(self._stdout)
                # Resting as long as it worked leaves the other tools at least half of the time.
                self._loop.call_later(spent, self._deliver, lines)
                return
        if self._lines.overflowing:
            self._on_long_line(None)
        if self._reader_paused and not self.ended:
            self._reader_paused = False
            self._loop.add_reader(self._stdout, self._read)

"""Carries a connection on standard input and output: pipes, sockets, terminals or files."""

import os
import select
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from flowseal.frontends.client.link import Link
from flowseal.frontends.gateway.listings import HANDSHAKE_SECONDS, Listings
from flowseal.frontends.gateway.protocol import Connection
from flowseal.frontends.gateway.requests import Refusal, parse
from flowseal.wire.json import Json, JsonObject, dumps
from flowseal.wire.lines import Lines, LongLine

_READ_BYTES = 256 * 1024
# Reading slows down here, so that a long script of requests is paced rather than refused. It
# never stops, since the next line may be a cancellation.
_BUSY = 256
_BUSY_SECONDS = 0.1


class Stdio:
    def __init__(self, link: Link, warn: Callable[[str], None], stdin: int, stdout: int) -> None:
        self._stdin, self._stdout = stdin, stdout
        self._connection = Connection(link, Listings(link, warn), self._write, may_ask=True)
        self._writing = threading.Lock()
        self._answered = threading.Condition()
        self._unanswered = 0
        self._client_gone = False
        link.on_news = self._connection.announce

    @contextmanager
    def serving(self) -> Iterator[Future[None]]:
        """The future is done when the input has ended and what was read has been answered."""
        served: Future[None] = Future()

        def serve() -> None:
            try:
                self._serve()
                served.set_result(None)
            except Exception as error:
                served.set_exception(error)

        threading.Thread(target=serve, name="flowseal-stdio", daemon=True).start()
        try:
            yield served
        finally:
            # After a signal, nothing may wait on a client that has stopped reading.
            self._client_gone = True

    def _serve(self) -> None:
        lines = Lines()
        while not self._client_gone and (chunk := self._read()):
            for line in lines.feed(chunk):
                self._take(line)
        self._take(lines.rest())
        self._connection.end_subscriptions()
        self._connection.stop_asking()
        while not self._wait_until_below(1) and not self._hung_up():
            pass

    def _take(self, line: bytes | LongLine) -> None:
        if isinstance(line, bytes) and (not line or line.isspace()):
            return
        try:
            message = parse(line)
        except Refusal as refusal:
            self._write(refusal.response())
            return
        if self._unanswered >= _BUSY and isinstance(message, dict) and "id" in message:
            self._wait_until_below(_BUSY)
        with self._answered:
            self._unanswered += 1
        self._connection.receive(message, self._write, self._finish)
        if isinstance(message, dict) and message.get("method") == "initialize":
            # A script that does not wait for this answer must still get it first.
            self._wait_until_below(1, HANDSHAKE_SECONDS + 1)

    def _finish(self, response: JsonObject | list[JsonObject] | None) -> None:
        if response:
            self._write(response)
        with self._answered:
            self._unanswered -= 1
            self._answered.notify()

    def _wait_until_below(self, count: int, seconds: float = _BUSY_SECONDS) -> bool:
        with self._answered:
            return self._answered.wait_for(lambda: self._unanswered < count, seconds)

    def _hung_up(self) -> bool:
        events = _poll(self._stdout, 0, timeout=0)
        return self._client_gone or bool(events)

    def _read(self) -> bytes:
        while True:
            try:
                return os.read(self._stdin, _READ_BYTES)
            except BlockingIOError:  # The flag belongs to whoever shares the descriptor.
                _poll(self._stdin, select.POLLIN)
            except OSError:
                return b""

    def _write(self, message: Json) -> None:
        if self._client_gone:
            return
        unwritten = memoryview(dumps(message) + b"\n")
        with self._writing:
            while unwritten and not self._client_gone:
                try:
                    unwritten = unwritten[os.write(self._stdout, unwritten) :]
                except BlockingIOError:
                    _poll(self._stdout, select.POLLOUT)
                except OSError:
                    self._client_gone = True


def _poll(descriptor: int, events: int, timeout: int | None = None) -> list[tuple[int, int]]:
    """Errors and hang-ups are reported whatever the events."""
    poller = select.poll()
    poller.register(descriptor, events)
    return poller.poll(timeout)

"""The port for probes and Prometheus: /healthz, /readyz and /metrics, over plain HTTP.

Anyone who reaches it is answered, so it reads one line of a request, repeats none of it, and shows
no person, session or content. It runs on the broker's event loop, so that a stuck loop fails the
probes. prometheus-client's own server has a thread for each connection, with no limit.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from flowseal.broker import telemetry
from flowseal.broker.lifetime import Lifetime
from flowseal.broker.network.ports import Address
from flowseal.messages.errors import UsageError

MAX_CONNECTIONS = 32  # the oldest makes room, so idle ones cannot keep a probe out
MAX_REQUEST_BYTES = 8192
REQUEST_SECONDS = 5.0
_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 30, 120)


class Monitor:
    def __init__(self, lifetimes: Callable[[], Sequence[Lifetime]]) -> None:
        """`lifetimes` gives the broker's own and then each person's, or none before it serves."""
        self._lifetimes = lifetimes
        self._connections: list[asyncio.StreamWriter] = []
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._calls = Counter(
            *("flowseal_calls", "Calls to servers, by ok, error or the rule that blocked them."),
            labelnames=("server", "tool", "outcome"),
            registry=registry,
        )
        self._seconds = Histogram(
            *("flowseal_call_duration_seconds", "From a call's decision to its labelled result."),
            labelnames=("server",),
            buckets=_BUCKETS,
            registry=registry,
        )

        def gauge(name: str, meaning: str, read: Callable[[Sequence[Lifetime]], float]) -> None:
            made = Gauge(f"flowseal_{name}", meaning, registry=registry)
            made.set_function(lambda: read(now) if (now := lifetimes()) else 0)

        gauge("ready", "1 while /readyz succeeds.", lambda _: not self._why_not_ready())
        gauge("database_held", "1 while the state can be used.", lambda now: not now[0].trouble)
        gauge("people", "People in memory, besides the policy's user.", lambda now: len(now) - 1)
        gauge("calls_in_flight", "Agents' calls.", lambda now: sum(map(_calls_in_flight, now)))
        gauge("sandboxes", "Servers' sandboxes.", lambda now: sum(map(_sandboxes, now)))

    @asynccontextmanager
    async def listening(self, address: Address) -> AsyncIterator[None]:
        try:
            server = await asyncio.start_server(
                self._serve, address.host, address.port, limit=MAX_REQUEST_BYTES
            )
        except OSError as error:
            cause = os.strerror(code) if (code := error.errno or 0) > 0 else error.strerror
            raise UsageError(
                f"--monitor cannot listen on {address}: {cause}. Choose another address or port."
            ) from None
        telemetry.call_watchers.add(self._count)
        try:
            yield
        finally:
            telemetry.call_watchers.discard(self._count)
            server.close()
            for connection in self._connections:
                connection.transport.abort()

    def _count(self, server: str, tool: str, outcome: str, seconds: float) -> None:
        # What a server offers to one person may be that person's data, such as a file's name.
        own = self._lifetimes()[:1]
        offer = own[0].broker.catalog.offers.get(server) if own else None
        is_known = offer and (tool in offer.server.tools or ("tools", tool) in (offer.keys or ()))
        self._calls.labels(server, tool if is_known else "other", outcome).inc()
        self._seconds.labels(server).observe(seconds)

    def _why_not_ready(self) -> str:
        if not (now := self._lifetimes()):
            return "starting"
        # `trouble` itself may name the database's host or role.
        return "draining" if now[0].stopping.is_set() else "no database" if now[0].trouble else ""

    def _answer(self, method: bytes, path: bytes) -> tuple[HTTPStatus, bytes]:
        if method not in (b"GET", b"HEAD"):
            return HTTPStatus.NOT_IMPLEMENTED, b"Use GET.\n"
        if path == b"/metrics":
            return HTTPStatus.OK, generate_latest(self._registry)
        if path == b"/readyz" and (why := self._why_not_ready()):
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{why}\n".encode()
        if path in (b"/healthz", b"/readyz"):
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.NOT_FOUND, b"Ask for /healthz, /readyz or /metrics.\n"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.append(writer)
        for oldest in self._connections[:-MAX_CONNECTIONS]:
            oldest.transport.abort()
        try:
            with suppress(OSError, EOFError, asyncio.LimitOverrunError):
                async with asyncio.timeout(REQUEST_SECONDS):
                    method, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b" ")
                    status, body = self._answer(method, rest.split(b" ")[0].split(b"?")[0])
                    head = (
                        f"HTTP/1.1 {status.value} {status.phrase}\r\nConnection: close\r\n"
                        "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                        f"Content-Length: {len(body)}\r\n\r\n"
                    )
                    writer.write(head.encode() + (b"" if method == b"HEAD" else body))
                    writer.close()
                    await writer.wait_closed()
        finally:
            self._connections.remove(writer)
            if not writer.is_closing() or writer.transport.get_write_buffer_size():
                writer.transport.abort()


def _calls_in_flight(lifetime: Lifetime) -> int:
    return lifetime.in_flight.total() - lifetime.in_flight[None]


def _sandboxes(lifetime: Lifetime) -> int:
    return len(lifetime.broker.supervisor.running)

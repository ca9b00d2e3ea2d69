"""Runs the endpoint under uvicorn."""

import asyncio
import socket
from contextlib import suppress

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from flowseal.frontends.gateway.http.doors import PATH, Door
from flowseal.frontends.gateway.http.endpoint import Endpoint
from flowseal.messages.errors import UsageError

MAX_CONNECTIONS = 512
FIRST_REQUEST_SECONDS = 30
KEEP_ALIVE_SECONDS = 120  # longer than clients keep theirs, or a request could meet a closing one
UNREAD_SECONDS = 60  # for which a client may take none of its response


def listen(port: int) -> socket.socket:
    """Port 0 is any free one."""
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=MAX_CONNECTIONS)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UsageError(f"Cannot listen on 127.0.0.1:{port}: {cause}. Use another port.") from None
    # A response's head and body are separate writes, and the second must not wait for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}{PATH}"


class Bounded(H11Protocol):
    """Anybody can connect, so silent and slow connections must keep nobody out."""

    most = MAX_CONNECTIONS
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.idle_since = self.loop.time()
        super().connection_made(transport)
        self._check_in(FIRST_REQUEST_SECONDS)
        if len(self.connections) > self.most:
            idle = (one for one in self.connections if isinstance(one, Bounded) and one.is_slack)
            oldest = min(idle, key=lambda one: one.idle_since)
            self.connections.discard(oldest)
            oldest.transport.abort()

    @property
    def is_idle(self) -> bool:
        """Also while a request's head is arriving, or the body of one that was refused."""
        return self.cycle is None or self.cycle.response_complete

    @property
    def is_slack(self) -> bool:
        """Whether it waits only for its client."""
        return self.is_idle or self.flow.write_paused

    def on_response_complete(self) -> None:
        self.idle_since = self.loop.time()
        self._check_in(KEEP_ALIVE_SECONDS + FIRST_REQUEST_SECONDS)
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._check_in(UNREAD_SECONDS)
        super().pause_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def _check_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, self._drop_if_stalled)

    def _drop_if_stalled(self) -> None:
        if self.is_slack:
            self.transport.abort()


async def serve(
    listener: socket.socket,
    door: Door,
    protocol: type[asyncio.Protocol] = Bounded,
    last_seconds: int | None = 2,
) -> None:
    """Returns, or raises what the signal's own handler does, after SIGINT or SIGTERM.

    The requests that are then in flight have `last_seconds`.
    """
    config = uvicorn.Config(
        Endpoint(door),
        interface="asgi3",
        http=protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Accepted at one go, before any is closed, so this counts against the open-file limit.
        backlog=256,
        h11_max_incomplete_event_size=32 << 10,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=last_seconds,
    )
    await _Server(config, door).serve([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, door: Door) -> None:
        super().__init__(config)
        self._door = door

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._door.close()
        await super().shutdown(sockets)
        # A request outlives a client that has hung up.
        with suppress(TimeoutError):
            async with asyncio.timeout(self.config.timeout_graceful_shutdown):
                while self._door.rooms.in_flight.used:
                    await asyncio.sleep(0.05)

"""Runs the endpoint under uvicorn."""

import asyncio
import socket
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from flowseal.frontends.client.link import Link
from flowseal.frontends.gateway.http.endpoint import PATH, Endpoint
from flowseal.messages.errors import UsageError

MAX_CONNECTIONS = 512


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


async def serve(
    listener: socket.socket, link: Link, token: str, warn: Callable[[str], None]
) -> None:
    """Returns, or raises what the signal's own handler does, after SIGINT or SIGTERM."""
    await _Server(Endpoint(link, token, warn)).serve([listener])


class _Bounded(H11Protocol):
    """Any local user can connect, so silent connections must not keep the token's holder out."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.made = self.loop.time()
        super().connection_made(transport)
        if len(self.connections) <= MAX_CONNECTIONS:
            return
        idle = (
            one
            for one in self.connections
            if isinstance(one, _Bounded) and (one.cycle is None or one.cycle.response_complete)
        )
        oldest = min(idle, key=lambda one: one.made)
        self.connections.discard(oldest)
        oldest.transport.abort()


class _Server(uvicorn.Server):
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        config = uvicorn.Config(
            endpoint,
            interface="asgi3",
            http=_Bounded,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            # Accepted at one go, before any is closed, so this counts against the open-file limit.
            backlog=256,
            # Longer than clients keep theirs, or a request could meet a closing connection.
            timeout_keep_alive=120,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._endpoint.end()
        await super().shutdown(sockets)

"""Serves one small request a connection."""

import asyncio
import socket
from collections.abc import Callable
from http import HTTPStatus

import h11

MAX_REQUEST_BYTES = 16 << 10
MAX_CONNECTIONS = 64
SECONDS = 10

# From the method, the path and the body to the status and the page.
Respond = Callable[[str, str, bytes], tuple[int, str]]

_HEADERS = (
    ("Content-Type", "text/html; charset=utf-8"),
    (
        "Content-Security-Policy",
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    ("Connection", "close"),
)


async def serve(listeners: list[socket.socket], respond: Respond) -> None:
    room = asyncio.Semaphore(MAX_CONNECTIONS)

    async def visited(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if not room.locked():
                async with room, asyncio.timeout(SECONDS):
                    await _exchange(reader, writer, respond)
        except (OSError, h11.ProtocolError):
            writer.transport.abort()
        finally:
            writer.close()

    servers = [await asyncio.start_server(visited, sock=listener) for listener in listeners]
    await asyncio.gather(*(server.serve_forever() for server in servers))


async def _exchange(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, respond: Respond
) -> None:
    http, body, received = h11.Connection(h11.SERVER), b"", 0
    request = None
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Request):
            request = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif event is h11.NEED_DATA and received < MAX_REQUEST_BYTES:
            data = await reader.read(MAX_REQUEST_BYTES)
            received += len(data)
            http.receive_data(data)
        else:
            return
    assert request is not None
    method, path = request.method.decode(), request.target.decode("latin-1").partition("?")[0]
    status, page = respond(method, path, body)
    data = page.encode()
    headers = [*_HEADERS, ("Content-Length", str(len(data)))]
    reason = HTTPStatus(status).phrase
    head = http.send(h11.Response(status_code=status, headers=headers, reason=reason))
    # From Python 3.12, `writer` sends what it has buffered by sendmsg, which the filter refuses.
    with writer.get_extra_info("socket").dup() as sock:
        await asyncio.get_running_loop().sock_sendall(
            sock, head if method == "HEAD" else head + data
        )

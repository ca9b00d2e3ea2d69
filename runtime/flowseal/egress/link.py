"""One side of a connection: lines and bytes on a socket that can start TLS part-way."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from typing import Any

from flowseal.egress.sockets import reset_on_close
from flowseal.egress.streams import Stream

CHUNK = 64 * 1024
HANDSHAKE_SECONDS = 30


class Ended(Exception):
    """One side closed (`error` is None) or broke."""

    def __init__(self, link: "Link", error: OSError | None) -> None:
        super().__init__(error)
        self.link = link
        self.error = error


class Link:
    """Every read may be cancelled without losing data. The socket stays its owner's to close."""

    def __init__(self, sock: socket.socket, hear: Callable[[bytes], None] = lambda _: None) -> None:
        self._stream, self._hear = Stream(sock), hear
        self._buffer = bytearray()
        self._sending = asyncio.Lock()
        # A server could take a plain end of file for the end of a message that was refused.
        reset_on_close(sock)

    @property
    def encrypted(self) -> bool:
        return self._stream.encrypted

    @property
    def tls(self) -> ssl.SSLObject | None:
        return self._stream.tls

    @property
    def loopback(self) -> bool:
        with self._ending():
            return ip_address(self._stream.sock.getpeername()[0]).is_loopback

    @property
    def unread(self) -> bool:
        return bool(self._buffer)

    async def line(self, limit: int) -> bytes:
        """Up to and with the next LF. If there is none in `limit` bytes, those bytes."""
        return await self._through(self._buffer.find, limit)

    async def lines(self, limit: int) -> bytes:
        """Like `line`, but every whole line that has arrived."""
        return await self._through(self._buffer.rfind, limit)

    async def some(self, limit: int) -> bytes:
        await self.arrival()
        return self._take(min(limit, CHUNK))

    async def exactly(self, count: int, *, read_ahead: bool = True) -> bytes:
        await asyncio.sleep(0)
        while len(self._buffer) < count:
            await self._fill(CHUNK if read_ahead else count - len(self._buffer))
        return self._take(count)

    async def opens_with_tls(self) -> bool:
        with self._ending():
            return await self._stream.opens_with_tls()

    def put_back(self, data: bytes) -> None:
        self._buffer[:0] = data

    async def arrival(self) -> None:
        if not self._buffer:
            await self._fill()

    async def send(self, data: bytes) -> None:
        async with self._sending:
            with self._ending():
                await self._stream.write(data)

    async def start_tls(self, context: ssl.SSLContext, name: str | None) -> None:
        """As a client of `name`, or as the server if that is None."""
        if self._buffer:
            # These came in the clear, and would be read as if they had come inside TLS.
            raise Ended(self, OSError(errno.EPROTO, "data came before the TLS handshake"))
        with self._ending():
            await asyncio.wait_for(self._stream.start_tls(context, name), HANDSHAKE_SECONDS)

    async def say_goodbye(self) -> None:
        """Lets the peer see that the stream is whole. Without this, closing resets it."""
        with suppress(OSError):
            await self._stream.finish()

    async def _through(self, find: Callable[[bytes, int, int], int], limit: int) -> bytes:
        # A flood of short lines would otherwise keep the loop from every other task.
        await asyncio.sleep(0)
        searched = 0
        while (end := find(b"\n", searched, limit)) < 0 and len(self._buffer) < limit:
            searched = len(self._buffer)
            await self._fill()
        return self._take(limit if end < 0 else end + 1)

    def _take(self, count: int) -> bytes:
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data

    async def _fill(self, most: int = CHUNK) -> None:
        with self._ending():
            data = await self._stream.read(most)
        if not data:
            raise Ended(self, None)
        self._hear(data)
        self._buffer += data

    @contextmanager
    def _ending(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Ended(self, error) from None


async def until_first(*steps: Coroutine[Any, Any, None]) -> None:
    """Runs the steps side by side until one ends, and ends as the earliest listed such did."""
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()

"""One side of a mail connection: lines and bytes on a socket that can start TLS part-way."""

import asyncio
import errno
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

from flowseal.egress.sockets import readable, reset_on_close, tune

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
        self._sock, self._hear = sock, hear
        self._buffer = bytearray()
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._sending = asyncio.Lock()
        # A server could take a plain end of file for the end of a message that was refused.
        reset_on_close(sock)
        tune(sock)

    @property
    def encrypted(self) -> bool:
        return self._tls is not None

    @property
    def loopback(self) -> bool:
        try:
            return ip_address(self._sock.getpeername()[0]).is_loopback
        except OSError as error:
            raise Ended(self, error) from None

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

    def put_back(self, data: bytes) -> None:
        self._buffer[:0] = data

    async def arrival(self) -> None:
        if not self._buffer:
            await self._fill()

    async def send(self, data: bytes) -> None:
        async with self._sending:
            try:
                if self._tls:
                    if data:
                        self._tls.write(data)
                    data = self._outgoing.read()
                await asyncio.get_running_loop().sock_sendall(self._sock, data)
            except OSError as error:
                raise Ended(self, error) from None

    async def start_tls(self, context: ssl.SSLContext, name: str | None) -> None:
        """As a client of `name`, or as the server if that is None."""
        if self._buffer:
            # These came in the clear, and would be read as if they had come inside TLS.
            raise Ended(self, OSError(errno.EPROTO, "data came before the TLS handshake"))
        self._tls = context.wrap_bio(self._incoming, self._outgoing, name is None, name)
        try:
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                while True:
                    with suppress(ssl.SSLWantReadError):
                        self._tls.do_handshake()
                        break
                    await self.send(b"")
                    self._incoming.write(await self._receive())
        except OSError as error:
            raise Ended(self, error) from None
        await self.send(b"")

    def say_goodbye(self) -> None:
        """Lets the peer see that the stream is whole. Without this, closing resets it."""
        reset_on_close(self._sock, False)
        if self._tls:
            with suppress(OSError):
                self._tls.unwrap()
            with suppress(OSError):
                self._sock.send(self._outgoing.read())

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

    async def _fill(self) -> None:
        if self._tls is None:
            data = await self._receive()
        while self._tls:
            try:
                data = self._tls.read(CHUNK)
                break
            except ssl.SSLWantReadError:
                self._incoming.write(await self._receive())
            except OSError as error:
                raise Ended(self, error) from None
        if not data:
            raise Ended(self, None)
        self._hear(data)
        self._buffer += data

    async def _receive(self) -> bytes:
        while True:
            await readable(self._sock)
            try:
                data = self._sock.recv(CHUNK)
            except BlockingIOError:
                continue
            except OSError as error:
                raise Ended(self, error) from None
            if not data:
                raise Ended(self, None)
            return data

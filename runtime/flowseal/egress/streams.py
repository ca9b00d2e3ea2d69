"""A socket, with or without TLS, that one task may read while another writes.

asyncio's own TLS streams can neither be half closed nor told to end in a reset.
"""

import asyncio
import errno
import socket
import ssl
from contextlib import suppress

from flowseal.egress.sockets import readable, reset_on_close, tune

_CHUNK = 64 * 1024
_TLS_HANDSHAKE = b"\x16"


class Stream:
    """Nothing is read ahead, and a cancelled read loses nothing. Its socket is the caller's."""

    def __init__(self, sock: socket.socket) -> None:
        tune(sock)
        self.sock = sock
        self._loop = asyncio.get_running_loop()
        self._tls: ssl.SSLObject | None = None
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ended = False

    @property
    def encrypted(self) -> bool:
        return self._tls is not None

    @property
    def tls(self) -> ssl.SSLObject | None:
        return self._tls

    async def opens_with_tls(self) -> bool:
        await readable(self.sock)
        return self.sock.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE

    async def start_tls(self, context: ssl.SSLContext, name: str | None = None) -> None:
        """As the client of `name`, or else as the server."""
        tls = context.wrap_bio(self._incoming, self._outgoing, name is None, name)
        while self._tls is None:
            try:
                tls.do_handshake()
                self._tls = tls
            except ssl.SSLWantReadError:
                pass
            finally:
                await self._loop.sock_sendall(self.sock, self._outgoing.read())
            if self._tls is None:
                await readable(self.sock)
                self._fill()

    async def read(self, most: int = _CHUNK) -> bytes:
        """Gives nothing at the end of the stream. `most` holds only before TLS."""
        # A peer that is always ready must not keep the loop to itself.
        await asyncio.sleep(0)
        while (data := self.poll(most)) is None:
            await readable(self.sock)
        return data

    def poll(self, most: int = _CHUNK) -> bytes | None:
        """What has arrived, or None if reading would have to wait."""
        if self._tls is None:
            try:
                return self.sock.recv(most)
            except BlockingIOError:
                return None
        if (data := self._decrypt(self._tls)) is None:
            self._fill()
            data = self._decrypt(self._tls)
        return data

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK):
            piece = data[start : start + _CHUNK]
            if self._tls:
                self._tls.write(piece)
                piece = self._outgoing.read()
            await self._loop.sock_sendall(self.sock, piece)

    async def finish(self) -> None:
        """Says that everything has been sent. Without this, closing the socket resets it."""
        if self._tls:
            with suppress(ssl.SSLError):
                self._tls.unwrap()
            await self._loop.sock_sendall(self.sock, self._outgoing.read())
        reset_on_close(self.sock, False)
        self.sock.shutdown(socket.SHUT_WR)

    def _decrypt(self, tls: ssl.SSLObject) -> bytes | None:
        data = b""
        try:
            while piece := tls.read(_CHUNK):
                data += piece
        except ssl.SSLWantReadError:
            # Many peers close without telling TLS. HTTP's own framing shows what was cut off.
            return data if data or self._ended else None
        except ssl.SSLZeroReturnError:
            pass
        return data

    def _fill(self) -> None:
        with suppress(BlockingIOError):
            if data := self.sock.recv(_CHUNK):
                self._incoming.write(data)
            elif self._tls is None:
                raise ConnectionAbortedError(errno.ECONNABORTED, "closed during the handshake")
            else:
                self._ended = True

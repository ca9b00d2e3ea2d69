"""Shakes hands with the current certificate, and then gives the connection to uvicorn.

Left to do this itself, uvicorn would neither see nor count a connection until its handshake ended.
"""

import asyncio
import asyncio.sslproto
import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from flowseal.frontends.gateway.http.listener import Bounded
from flowseal.messages.errors import UsageError
from flowseal.sandbox import kernel

MAX_CONNECTIONS = 4096
MAX_HANDSHAKES = 1024
HANDSHAKE_SECONDS = 10


class Certificate:
    """Raises a UsageError if the files are bad now. Later, bad ones leave the last pair in use."""

    def __init__(
        self, cert: Path, key: Path, broker: socket.socket, warn: Callable[[str], None]
    ) -> None:
        """This process may open neither file, so `broker` answers a byte with both, open."""
        self._cert, self._key, self._broker, self._warn = cert, key, broker, warn
        self._seen = self._stamps()
        self._context = self._load()

    def current(self) -> ssl.SSLContext:
        if (stamps := self._stamps()) != self._seen:
            self._seen = stamps
            try:
                self._context = self._load()
            except UsageError as error:
                self._warn(f"the old certificate stays in use for --mcp: {error}")
        return self._context

    def _stamps(self) -> list[tuple[int, int, int]]:
        try:
            found = self._cert.stat(), self._key.stat()
        except OSError:
            return []
        return [(one.st_ino, one.st_ctime_ns, one.st_size) for one in found]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(["http/1.1"])
        try:
            self._broker.send(b"?")
            with ExitStack() as files:
                cause, given, _, _ = socket.recv_fds(self._broker, 1024, 2)
                opened = [files.enter_context(open(one, "rb")) for one in given]
                if len(opened) != 2:
                    raise OSError(0, cause.decode(errors="replace"))
                # OpenSSL takes only a path, and a file in memory has one that may be opened.
                copies = [
                    files.enter_context(open(kernel.memfd_create("pem"), "wb", 0)) for _ in opened
                ]
                for file, copy in zip(opened, copies, strict=True):
                    copy.write(file.read(1 << 20))
                cert, key = (f"/proc/self/fd/{copy.fileno()}" for copy in copies)
                context.load_cert_chain(cert, key, password="")  # or it would prompt
        except OSError as error:
            raise UsageError(
                f"{self._cert} and {self._key} are not a PEM chain and its key, with no "
                f"passphrase ({getattr(error, 'reason', None) or error.strerror})."
            ) from None
        return context


class _Http(Bounded):
    most = MAX_CONNECTIONS
    plain: asyncio.Transport

    def shutdown(self) -> None:
        super().shutdown()
        if self.is_idle:  # A client that is not reading would not answer TLS's farewell.
            self.plain.close()


def secured(certificate: Certificate) -> type[asyncio.Protocol]:
    """A protocol for uvicorn's `http`."""
    # Each connection has a buffer of this size from the start, and asyncio's is 256 KiB.
    asyncio.sslproto.SSLProtocol.max_size = 32 << 10
    shaking: dict[asyncio.Transport, asyncio.Task[None]] = {}  # the oldest first

    class Handshake(asyncio.Protocol):
        def __init__(self, **of_uvicorn: Any) -> None:
            self._of_uvicorn, self._early = of_uvicorn, b""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            if len(shaking) >= MAX_HANDSHAKES:
                shaking.pop(oldest := next(iter(shaking))).cancel()
                oldest.abort()
            shaking[transport] = asyncio.create_task(self._secure(transport))

        def data_received(self, data: bytes) -> None:
            """What came with the handshake's last message."""
            self._early += data

        async def _secure(self, plain: asyncio.Transport) -> None:
            try:
                secure = await asyncio.get_running_loop().start_tls(
                    plain,
                    self,
                    certificate.current(),
                    server_side=True,
                    ssl_handshake_timeout=HANDSHAKE_SECONDS,
                )
            except OSError:
                return
            finally:
                shaking.pop(plain, None)
            if secure and not plain.is_closing():
                http = _Http(**self._of_uvicorn)
                http.plain = plain
                secure.set_protocol(http)
                http.connection_made(secure)
                if self._early:
                    http.data_received(self._early)

    return Handshake

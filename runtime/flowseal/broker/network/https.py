"""Keeps the HTTPS front end running as a child process, for as long as the broker serves."""

import asyncio
import json
import logging
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from flowseal.broker.network.ports import Address, Tls
from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import StateFolder
from flowseal.sandbox.own_code import command_for, import_roots

_MODULE = "flowseal.frontends.gateway.https.process"
_ENVIRONMENT = {"GRPC_VERBOSITY": "NONE"}  # Ours has the database's password, and secrets.
_START_SECONDS, _LAST_REPLIES_SECONDS = 120, 5
_LEAST_PAUSE, _MOST_PAUSE = 0.5, 30

log = logging.getLogger("flowseal")


@asynccontextmanager
async def serving_https(
    address: Address, tls: Tls, folder: StateFolder, stopping: asyncio.Event
) -> AsyncIterator[None]:
    """The port closes at `stopping`. Leave once the calls in flight have had their time."""
    from flowseal.broker.network.tls import server_credentials  # slow to import

    server_credentials(tls)  # which says what is wrong with the files
    with _bound(address) as listener:
        child = _Child(listener, tls, folder)
        try:
            await child.start()
            keeping = asyncio.create_task(child.keep())
            closing = asyncio.create_task(stopping.wait())
            closing.add_done_callback(lambda _: keeping.cancel())
            closing.add_done_callback(lambda _: child.drain())
            try:
                yield
            finally:
                closing.cancel()
                await asyncio.wait([keeping])
        finally:
            await child.end()


def _bound(address: Address) -> socket.socket:
    """The broker never accepts from it. Clients wait there while a child is replaced."""
    try:
        family, *_, place = socket.getaddrinfo(address.host, address.port)[0]
        both = address.host == "::"
        return socket.create_server(place, family=family, backlog=1024, dualstack_ipv6=both)
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise FlowsealError(
            f"Cannot listen on {address}: {cause}. Choose another address for --mcp."
        ) from None


def lend_files(tls: Tls) -> socket.socket:
    """A socket on which each message is answered with the two files, until it is closed.

    A renewal replaces the files, so to open them itself the child would need their whole folder.
    """
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def answer() -> None:
        with ours, suppress(OSError):
            while ours.recv(1):
                try:
                    with tls.cert.open("rb") as cert, tls.key.open("rb") as key:
                        socket.send_fds(ours, [b"open"], [cert.fileno(), key.fileno()])
                except OSError as error:
                    ours.send(str(error.strerror).encode())

    threading.Thread(target=answer, daemon=True).start()
    return theirs


class _Child:
    """It ends at once when its input does, and so with the broker, however that ends."""

    def __init__(self, listener: socket.socket, tls: Tls, folder: StateFolder) -> None:
        self._listener, self._tls = listener, tls
        self._places = str(tls.cert), str(tls.key), str(folder.path)
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        with lend_files(self._tls) as asking:
            passed = [self._listener.fileno(), asking.fileno()]
            self._process = process = await asyncio.create_subprocess_exec(
                *command_for(_MODULE, import_roots(["flowseal", "grpc", "uvicorn"]), site=True),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=_ENVIRONMENT,
                cwd="/",
                pass_fds=passed,
                start_new_session=True,
            )
        assert process.stdin and process.stdout
        process.stdin.write(json.dumps([*passed, *self._places]).encode() + b"\n")
        said = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                said = (await process.stdout.readline()).strip()
        if said != b"ready":
            cause = said.decode(errors="replace") or "it said nothing"
            raise FlowsealError(f"Cannot start the front end for --mcp: {cause}")

    async def keep(self) -> None:
        pause = _LEAST_PAUSE
        while self._process:
            status = await self._process.wait()
            log.warning("the front end for --mcp ended with %d, so another is started", status)
            await asyncio.sleep(pause)
            try:
                await self.start()
                pause = _LEAST_PAUSE
            except (FlowsealError, OSError) as error:
                log.error("%s", error)
                pause = min(2 * pause, _MOST_PAUSE)
                await self.end()

    def drain(self) -> None:
        self._listener.close()
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.terminate()

    async def end(self) -> None:
        if self._process:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _LAST_REPLIES_SECONDS)
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()

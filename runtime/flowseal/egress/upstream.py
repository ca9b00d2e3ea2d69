"""Opens the broker's own connection to a permitted host: resolve once, check, then connect."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from ipaddress import ip_address

import psutil

from flowseal.egress.addresses import Address
from flowseal.egress.doors import LOOPBACK
from flowseal.egress.routes import Denial, Routes
from flowseal.flow.hosts import literal_address
from flowseal.flow.parties import Host

Resolver = Callable[[str], Awaitable[Sequence[Address]]]

CONNECT_SECONDS = 30
MAX_LOOKUPS = 8
_MAX_ATTEMPTS = 8
_HEAD_START_SECONDS = 0.25

# getaddrinfo cannot be interrupted, so slow names must not fill the loop's default pool.
_LOOKUP_THREADS = ThreadPoolExecutor(8 * MAX_LOOKUPS, "flowseal-lookup")


class Unreached(Exception):
    """A connection was refused, could not be made, or broke."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(str(denial))
        self.denial = denial


def failure(host: Host, what: str, error: OSError) -> Unreached:
    """The report for a host that the policy allows and the network let down."""
    if isinstance(error, socket.gaierror):
        cause = error.strerror
    else:
        cause = os.strerror(error.errno) if error.errno else f"no answer in {CONNECT_SECONDS} s"
    fix = "check the host and this machine's network, since the policy allows it"
    return Unreached(Denial(str(host), f"{what} ({cause})", fix))


async def system_resolver(name: str) -> Sequence[Address]:
    """The addresses that this machine's own programs would get, in their order."""
    found = await asyncio.get_running_loop().run_in_executor(
        _LOOKUP_THREADS, socket.getaddrinfo, name.encode(), None, 0, socket.SOCK_STREAM
    )
    return list(dict.fromkeys(ip_address(info[4][0]) for info in found))


def own_addresses() -> frozenset[Address]:
    """This machine's addresses now. A public one still leads to services behind its firewall."""
    return frozenset(
        ip_address(entry.address.partition("%")[0])
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    )


class Dialler:
    """The only way out for one sandbox."""

    def __init__(self, routes: Routes, resolver: Resolver) -> None:
        self._routes = routes
        self._resolver = resolver
        self._lookups = asyncio.Semaphore(MAX_LOOKUPS)

    async def connect(self, host: Host) -> socket.socket:
        """A connection to the host if the routes permit it. Raises Unreached."""
        if denial := self._routes.check_host(host):
            raise Unreached(denial)
        step = "its name could not be resolved"
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                async with self._lookups:
                    addresses = await self._resolve(host.name)
                    own = await asyncio.to_thread(own_addresses)
                if denial := self._routes.check_addresses(host, addresses, own):
                    raise Unreached(denial)
                step = "the connection failed"
                return await _first_to_answer(addresses[:_MAX_ATTEMPTS], host.port)
        except OSError as error:
            raise failure(host, step, error) from None

    async def _resolve(self, name: str) -> Sequence[Address]:
        if name == "localhost":
            return list(LOOPBACK.values())
        if (address := literal_address(name)) is not None:
            return [address]
        if addresses := await self._resolver(name):
            return addresses
        raise socket.gaierror(socket.EAI_NODATA, "it has no address")


async def _first_to_answer(addresses: Sequence[Address], port: int) -> socket.socket:
    """Tries each address in turn, without waiting long for one that is silent."""
    untried = list(addresses)
    attempts: dict[asyncio.Task[None], socket.socket] = {}
    errors: list[BaseException] = []
    loop = asyncio.get_running_loop()
    try:
        while untried or attempts:
            if untried:
                address = untried.pop(0)
                try:
                    sock = socket.socket(
                        socket.AF_INET if address.version == 4 else socket.AF_INET6
                    )
                except OSError as error:
                    errors.append(error)
                    continue
                sock.setblocking(False)
                attempts[loop.create_task(loop.sock_connect(sock, (str(address), port)))] = sock
            done, _ = await asyncio.wait(
                attempts,
                timeout=_HEAD_START_SECONDS if untried else None,
                return_when=asyncio.FIRST_COMPLETED,
            )
            for attempt in done:
                sock = attempts.pop(attempt)
                if (failed := attempt.exception()) is None:
                    return sock
                errors.append(failed)
                sock.close()
        raise errors[0]
    finally:
        for attempt, sock in attempts.items():
            if not attempt.cancel():
                attempt.exception()
            # Only once the loop has let go of the descriptor may its number be used again.
            attempt.add_done_callback(partial(_discard, sock))


def _discard(sock: socket.socket, _: object) -> None:
    sock.close()

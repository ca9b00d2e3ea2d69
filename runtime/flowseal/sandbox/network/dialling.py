"""Opens a connection to a permitted host: resolve once, check, then connect."""

import asyncio
import socket
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from ipaddress import ip_address

import psutil

from flowseal.flow.hosts import literal_address
from flowseal.flow.parties import Host
from flowseal.policy.addresses import Address
from flowseal.policy.routes import Routes
from flowseal.sandbox.network.aliases import RefusedAddresses, Resolver
from flowseal.sandbox.network.doors import LOOPBACK
from flowseal.sandbox.network.fence import Fence, NoFence
from flowseal.sandbox.network.unreached import CONNECT_SECONDS, Unreached, failure

MAX_LOOKUPS = 8
_MAX_ATTEMPTS = 8
_HEAD_START_SECONDS = 0.25

# getaddrinfo cannot be interrupted, so slow names must not fill the loop's default pool.
_LOOKUP_THREADS = ThreadPoolExecutor(8 * MAX_LOOKUPS, "flowseal-lookup")


async def system_resolver(name: str) -> Sequence[Address | str]:
    """What this machine's own programs would get, in their order."""
    look_up = partial(socket.getaddrinfo, type=socket.SOCK_STREAM, flags=socket.AI_CANONNAME)
    loop = asyncio.get_running_loop()
    found = await loop.run_in_executor(_LOOKUP_THREADS, look_up, name.encode(), None)
    names = [info[3].lower().removesuffix(".") for info in found if info[3]]
    return [*names, *dict.fromkeys(ip_address(info[4][0]) for info in found)]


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

    def __init__(
        self, routes: Routes, resolver: Resolver = system_resolver, fence: Fence | None = None
    ) -> None:
        self._routes = routes
        self._resolver = resolver
        self._fence = fence or NoFence()
        self._refused = RefusedAddresses(routes.refused, self._look_up)
        self._lookups = asyncio.Semaphore(MAX_LOOKUPS)

    async def connect(self, host: Host) -> socket.socket:
        """A connection if the routes permit it. Raises Unreached, or what the fence raises."""
        if denial := self._routes.check_host(host):
            raise Unreached(denial)
        listed = host in self._routes.allowed
        step = "its name could not be resolved"
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                refused_at = frozenset() if listed else await self._refused.now()
                async with self._lookups:
                    found = await resolve(host.name, self._look_up)
                    own = await asyncio.to_thread(own_addresses)
                if not listed:
                    self._check_aliases(host, [name for name in found if isinstance(name, str)])
                addresses = [address for address in found if not isinstance(address, str)]
                if denial := self._routes.check_addresses(host, addresses, own, refused_at):
                    raise Unreached(denial)
                step = "the connection failed"
                return await _first_to_answer(addresses[:_MAX_ATTEMPTS], host.port, self._fence)
        except OSError as error:
            raise failure(host, step, error) from None

    async def _look_up(self, name: str) -> Sequence[Address | str]:
        self._fence.check()
        return await self._resolver(name)

    def _check_aliases(self, host: Host, names: Iterable[str]) -> None:
        for name in names:
            if denial := self._routes.check_alias(host, name):
                raise Unreached(denial)


async def resolve(name: str, resolver: Resolver = system_resolver) -> Sequence[Address | str]:
    if name == "localhost":
        return list(LOOPBACK.values())
    if (address := literal_address(name)) is not None:
        return [address]
    if addresses := await resolver(name):
        return addresses
    raise socket.gaierror(socket.EAI_NODATA, "it has no address")


async def _first_to_answer(addresses: Sequence[Address], port: int, fence: Fence) -> socket.socket:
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
                attempts[loop.create_task(_connect(sock, address, port, fence))] = sock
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


async def _connect(sock: socket.socket, address: Address, port: int, fence: Fence) -> None:
    fence.check()
    await asyncio.get_running_loop().sock_connect(sock, (str(address), port))


def _discard(sock: socket.socket, _: object) -> None:
    sock.close()

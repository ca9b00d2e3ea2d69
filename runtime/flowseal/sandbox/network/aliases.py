"""Finds the other names under which a refused host could be reached."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from flowseal.flow.hosts import literal_address
from flowseal.flow.parties import Host, Parties, Subdomains
from flowseal.policy.addresses import Address, unwrapped

# Gives a name's addresses, and the name that its CNAME records lead to.
Resolver = Callable[[str], Awaitable[Sequence[Address | str]]]

FRESH_SECONDS = 60
LOOKUP_SECONDS = 10
_MOST_ADDRESSES = 256  # of one name


class RefusedAddresses:
    """Where the refused hosts are.

    Only the policy's own names are looked up, all together and at most once a minute, so a
    refused host's name server hears nothing that a tool chose.
    """

    def __init__(self, refused: Parties, resolver: Resolver) -> None:
        self._resolver = resolver
        # The names below a domain cannot be listed. This one also finds a wildcard record.
        hosts = {Host(f"www.{p.name}", p.port) for p in refused if isinstance(p, Subdomains)}
        self._hosts = hosts | {party for party in refused if isinstance(party, Host)}
        self._seen: dict[str, list[Address]] = {
            host.name: [] for host in self._hosts if literal_address(host.name) is None
        }
        self._stale_at = 0.0
        self._refreshing = asyncio.Lock()

    async def now(self) -> frozenset[Host]:
        """Each address that a refused name has had, with that entry's port."""
        async with self._refreshing:
            if time.monotonic() >= self._stale_at:
                await asyncio.gather(*map(self._look_up, self._seen))
                self._stale_at = time.monotonic() + FRESH_SECONDS
        return frozenset(
            Host(str(address), host.port)
            for host in self._hosts
            for address in self._seen.get(host.name, ())
        )

    async def _look_up(self, name: str) -> None:
        # Were a failure to refuse every connection, an untrusted host could stop all browsing.
        with suppress(OSError):
            async with asyncio.timeout(LOOKUP_SECONDS):
                found = [unwrapped(a) for a in await self._resolver(name) if not isinstance(a, str)]
            self._seen[name] = list(dict.fromkeys(found + self._seen[name]))[:_MOST_ADDRESSES]

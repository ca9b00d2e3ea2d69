"""What a broker needs in order to share its database with others.

As it stands here, it is for one that has the database to itself. `postgres/lease.py` has the rest.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from weakref import WeakValueDictionary


class Sharing:
    is_shared = False
    host = ""  # whose paths, leases and deposits are ours
    trouble = ""  # why the lease is lost, while it is
    deadline = math.inf  # by CLOCK_BOOTTIME; until then no other broker has taken our turns

    def __init__(self) -> None:
        self.lost = asyncio.Event()
        self.on_deadline: set[Callable[[], None]] = set()  # called whenever it moves
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def check(self) -> None:
        """The last step before anything leaves. Raises StateError unless the lease is held."""

    def fence(self) -> AbstractAsyncContextManager[None]:
        """Work within it ends with a StateError as soon as the lease is lost."""
        return nullcontext()

    @asynccontextmanager
    async def turn(self, name: str) -> AsyncIterator[None]:
        """One at a time at all brokers, in order of arrival. Not within a transaction."""
        async with self._turns.setdefault(name, asyncio.Lock()), self._among_brokers(name):
            yield

    def _among_brokers(self, name: str) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def agree(self, policy: str) -> None:
        """Takes the policy with this digest. Raises UsageError if a broker serves another."""

    async def offer(self, policy: str) -> None:
        """Says which policy our file has now, so that another broker may put it in force."""

    async def hosts(self) -> set[str]:
        """Those at which a broker holds a lease."""
        return {self.host}

    def lose(self, why: str) -> None:
        """Gives up the lease."""

    async def rejoin(self) -> None:
        """Takes a new lease, once all that ran under the last has ended."""

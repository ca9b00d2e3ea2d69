"""How much one person may ask of this broker, and how much those who have not signed in may."""

import asyncio
import hashlib
import logging
import math
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager

from flowseal.messages.errors import SessionRevoked, TooMany

MAX_OPEN = 256  # requests and streams, of one person
FAILURES_A_SECOND = 32
MAX_SIGNING_IN = 1024
_REMEMBERED = 100_000  # credentials, and people's rates

log = logging.getLogger("flowseal")


class Rates:
    """A token bucket for each person, which holds a minute's worth."""

    def __init__(self) -> None:
        self._spent: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def take(self, who: Hashable, per_minute: int, now: float) -> int:
        """Gives 0, or else takes nothing and gives the seconds until there is room."""
        spent, then = self._spent.pop(who, (0, now))
        spent = max(min(spent, per_minute) - (now - then) * per_minute / 60, 0)
        wait = max(math.ceil((spent + 1 - per_minute) * 60 / per_minute), 0)
        self._spent[who] = spent + (not wait), now
        if len(self._spent) > _REMEMBERED:
            self._spent.popitem(last=False)
        return wait


class OpenRequests:
    def __init__(self, most: int = 0, what: str = "") -> None:
        """By default each counts as one, up to MAX_OPEN."""
        self._most = most or MAX_OPEN
        self._what = what or f"{MAX_OPEN} clients or requests open here. Close some"
        self._open: Counter[Hashable] = Counter()

    def __contains__(self, who: Hashable) -> bool:
        return who in self._open

    @contextmanager
    def one_more(self, who: Hashable, size: int = 1) -> Iterator[None]:
        if self._open[who] + size > self._most:
            raise TooMany(f"You may have {self._what}.")
        self._open[who] += size
        try:
            yield
        finally:
            self._open[who] -= size
            if not self._open[who]:
                del self._open[who]


class SignIns:
    """Credentials that have not worked here yet take turns, and a bad one's turn lasts a second.

    Behind a load balancer everybody has one address, so to bar an address would bar them all.
    """

    def __init__(self) -> None:
        self._good: OrderedDict[bytes, None] = OrderedDict()
        self._turns = asyncio.Semaphore(FAILURES_A_SECOND)
        self._waiting = self._failures = 0
        self._reported = -math.inf

    @asynccontextmanager
    async def attempt(self, credential: str) -> AsyncIterator[None]:
        digest = hashlib.sha256(credential.encode(errors="replace")).digest()
        if is_new := digest not in self._good:
            await self._wait_for_a_turn()
        lasts = 0
        try:
            yield
            self._good[digest] = None
            self._good.move_to_end(digest)
            if len(self._good) > _REMEMBERED:
                self._good.popitem(last=False)
        except SessionRevoked as refusal:
            lasts = 1
            self._good.pop(digest, None)
            self._report(refusal)
            raise
        finally:
            if is_new:
                asyncio.get_running_loop().call_later(lasts, self._turns.release)

    async def _wait_for_a_turn(self) -> None:
        if self._waiting >= MAX_SIGNING_IN:
            raise TooMany("Too many are signing in at this broker. Try again soon.")
        self._waiting += 1
        try:
            await self._turns.acquire()
        finally:
            self._waiting -= 1

    def _report(self, refusal: SessionRevoked) -> None:
        self._failures += 1
        if time.monotonic() > self._reported + 60:
            self._reported = time.monotonic()
            log.warning("failed sign-ins so far: %d. The last: %r", self._failures, str(refusal))

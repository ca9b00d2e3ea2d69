"""Keeps the declassifier over a reload, so that nothing is indexed again.

It has a launcher of its own, since it may outlast that of the servers' sandboxes. No other
part of a policy reaches the worker, and a record's label never changes.
People who sign in begin in the same one, since no two records in a database have the same id.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Set
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial

from flowseal.broker.declassifier.backends import open_declassifier
from flowseal.broker.declassifier.lodging import Lodger
from flowseal.declassify.shared.interface import (
    Declassifier,
    Observation,
    Outcome,
    RecordSource,
    Verdict,
)
from flowseal.flow import Content, RecordId
from flowseal.policy.limits import Layers
from flowseal.policy.model import DeclassifierSettings
from flowseal.sandbox.launcher import Launcher

_Check = Callable[[Set[RecordId], Observation], Awaitable[Verdict]]
_ENDED = Verdict(Outcome.FAILED, stage="worker", reason="the broker is reloading or stopping")


class Keeper:
    def __init__(
        self, source: RecordSource, without: frozenset[str], first: "Keeper | None" = None
    ) -> None:
        """With `first`, it lodges in that one's declassifier."""
        self._source, self._without, self._first = source, without, first or self
        self._parts = AsyncExitStack()
        self._kept: Declassifier | None = None
        self._made_for: tuple[DeclassifierSettings, Layers] | None = None
        self._lodgers: set[Lodger] = set()
        self.needed: Callable[[], Set[RecordId]] = frozenset

    async def lend(self, settings: DeclassifierSettings, layers: Layers) -> Declassifier:
        """With other settings than the last, the checks of earlier loans fail."""
        wanted = replace(settings, retries=0), layers  # only the broker counts tries
        if self._kept is None or wanted != self._made_for:
            await self.close()
            self._kept, self._made_for = self._open(settings, layers), wanted
            self._parts.push_async_callback(self._kept.close)
        return _Loan(self._kept, self._needed)

    def _open(self, settings: DeclassifierSettings, layers: Layers) -> Declassifier:
        launcher = Launcher(layers, self._without)  # It starts with the first worker.
        self._parts.push_async_callback(launcher.close)
        own = partial(open_declassifier, settings, self._read, launcher)
        if (first := self._first) is self:
            return own()
        assert first._kept, "a guest is opened while the first one's policy is in force"
        shared = _Loan(first._kept, first._needed)
        return Lodger(shared, first._lodgers, own, self._source, self._needed)

    async def close(self) -> None:
        """Ends the worker, if it is its own. The next loan then has a new one."""
        self._kept = None
        await self._parts.aclose()

    def _needed(self) -> set[RecordId]:
        return set(self.needed()).union(*(one.needed() for one in self._lodgers))

    async def _read(self, records: Iterable[RecordId]) -> Mapping[RecordId, Content]:
        ours, found = list(records), dict[RecordId, Content]()
        for lodger in list(self._lodgers):
            if theirs := lodger.named.intersection(ours):
                found |= await lodger.read(theirs)
                ours = [record for record in ours if record not in theirs]
        return found | dict(await self._source(ours))


class _Loan:
    """One policy's use of it. Closing fails that policy's checks, so that none outlasts it."""

    def __init__(self, kept: Declassifier, needed_by_all: Callable[[], Set[RecordId]]) -> None:
        self._kept, self._needed_by_all = kept, needed_by_all
        self._under_way: set[asyncio.Timeout] = set()
        self._closed = False

    async def start(self) -> None:
        await self._kept.start()

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return await self._while_open(self._kept.judge, records, observation)

    async def clear(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return await self._while_open(self._kept.clear, records, observation)

    def prepare(self, records: Iterable[RecordId]) -> None:
        self._kept.prepare(records)

    def trim(self, needed: Set[RecordId], *, erased: bool) -> None:
        self._kept.trim(needed | self._needed_by_all(), erased=erased)

    def describe(self) -> str:
        return self._kept.describe()

    async def close(self) -> None:
        self._closed = True
        while self._under_way:
            self._under_way.pop().reschedule(0)

    async def _while_open(
        self, check: _Check, records: Set[RecordId], observation: Observation
    ) -> Verdict:
        if not self._closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as deadline:
                    self._under_way.add(deadline)
                    try:
                        return await check(records, observation)
                    finally:
                        self._under_way.discard(deadline)
        return _ENDED

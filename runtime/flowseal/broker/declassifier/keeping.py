"""Keeps the declassifier over a reload, so that nothing is indexed again.

It has a launcher of its own, since it may outlast that of the servers' sandboxes. No other
part of a policy reaches the worker, and a record's label never changes.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Set
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from flowseal.broker.declassifier.backends import open_declassifier
from flowseal.declassify.shared.interface import (
    Declassifier,
    Observation,
    Outcome,
    RecordSource,
    Verdict,
)
from flowseal.flow import RecordId
from flowseal.policy.limits import Layers
from flowseal.policy.model import DeclassifierSettings
from flowseal.sandbox.launcher import Launcher

_Check = Callable[[Set[RecordId], Observation], Awaitable[Verdict]]
_ENDED = Verdict(Outcome.FAILED, stage="worker", reason="the broker is reloading or stopping")


class Keeper:
    def __init__(self, source: RecordSource, without: frozenset[str]) -> None:
        self._source, self._without = source, without
        self._parts = AsyncExitStack()
        self._kept: Declassifier | None = None
        self._made_for: tuple[DeclassifierSettings, Layers] | None = None

    async def lend(self, settings: DeclassifierSettings, layers: Layers) -> Declassifier:
        """With other settings than the last, the checks of earlier loans fail."""
        wanted = replace(settings, retries=0), layers  # only the broker counts tries
        if self._kept is None or wanted != self._made_for:
            await self.close()
            launcher = Launcher(layers, self._without)
            self._parts.push_async_callback(launcher.close)
            self._kept, self._made_for = open_declassifier(settings, self._source, launcher), wanted
            self._parts.push_async_callback(self._kept.close)
        return _Loan(self._kept)

    async def close(self) -> None:
        """Ends the worker. The next loan has a new one."""
        self._kept = None
        await self._parts.aclose()


class _Loan:
    """One policy's use of it. Closing fails that policy's checks, so that none outlasts it."""

    def __init__(self, kept: Declassifier) -> None:
        self._kept = kept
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
        self._kept.trim(needed, erased=erased)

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

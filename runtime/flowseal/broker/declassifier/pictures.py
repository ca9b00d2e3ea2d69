"""Leaves the pictures that the user has cleared out of every check."""

from collections.abc import Awaitable, Callable, Iterable, Set
from dataclasses import replace

from flowseal.broker.calls.blocks import PICTURE
from flowseal.declassify.shared.interface import Declassifier, Observation, Outcome, Verdict
from flowseal.flow import RecordId
from flowseal.state.pictures import Pictures

_Check = Callable[[Set[RecordId], Observation], Awaitable[Verdict]]


class WithoutClearedPictures:
    def __init__(self, declassifier: Declassifier, pictures: Pictures) -> None:
        self._declassifier, self._pictures = declassifier, pictures

    async def start(self) -> None:
        await self._declassifier.start()

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return await self._ask(self._declassifier.judge, records, observation)

    async def clear(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return await self._ask(self._declassifier.clear, records, observation)

    def prepare(self, records: Iterable[RecordId]) -> None:
        self._declassifier.prepare(records)

    def trim(self, needed: Set[RecordId], *, erased: bool) -> None:
        self._declassifier.trim(needed, erased=erased)

    def describe(self) -> str:
        return self._declassifier.describe()

    async def close(self) -> None:
        await self._declassifier.close()

    async def _ask(
        self, check: _Check, records: Set[RecordId], observation: Observation
    ) -> Verdict:
        """Asks first, so that a session with no picture pays nothing."""
        verdict = await check(records, observation)
        if verdict.outcome is not Outcome.UNREADABLE or not verdict.records:
            return verdict
        pictures = await self._pictures.among(verdict.records)
        cleared = {record for record, is_cleared in pictures.items() if is_cleared} & set(records)
        if cleared:
            rest = frozenset(records) - cleared
            return await self._ask(check, rest, observation) if rest else Verdict(Outcome.SAFE)
        if pictures.keys() == verdict.records:
            return replace(verdict, stage=PICTURE, reason="")
        return verdict

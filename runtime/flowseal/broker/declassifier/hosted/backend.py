"""The broker's side of `backend = "openai"`: the local stages first, then the judge."""

import asyncio
import logging
from collections.abc import Iterable, Set
from dataclasses import replace

from flowseal.broker.declassifier.hosted.judge import Judge
from flowseal.broker.declassifier.local import LocalDeclassifier
from flowseal.declassify.shared.interface import Observation, Outcome, RecordSource, Verdict
from flowseal.flow import RecordId

log = logging.getLogger(__name__)


class HostedDeclassifier:
    def __init__(self, local: LocalDeclassifier, judge: Judge, source: RecordSource) -> None:
        self._local, self._judge, self._source = local, judge, source
        self._opening: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self._local.start()
        self._opening = self._opening or asyncio.create_task(self._open())

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        referral = await self._local.refer(records, observation)
        verdict = await self._judge.decide(records, observation, referral, self._source)
        if verdict.outcome is Outcome.FAILED and verdict.stage == "judge":
            log.warning("%s", verdict.reason)
        return replace(verdict, notes=referral.verdict.notes)

    async def clear(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return await self._local.clear(records, observation)

    def prepare(self, records: Iterable[RecordId]) -> None:
        self._local.prepare(records)

    def trim(self, needed: Set[RecordId], *, erased: bool) -> None:
        self._local.trim(needed, erased=erased)

    def describe(self) -> str:
        return f"openai ({self._judge.describe()}), after {self._local.describe()}"

    async def close(self) -> None:
        await self._local.close()
        if self._opening:
            await self._opening
        await self._judge.close()

    async def _open(self) -> None:
        try:
            await self._judge.open()
        except Exception as error:
            log.warning("the judge's client failed with %s", type(error).__name__)
        else:
            log.info("records are shown to the judge, %s", self._judge.describe())

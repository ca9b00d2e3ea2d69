"""One signed-in person's use of the declassifier that all share.

That worker is replaced when it is full or too slow, which fails everybody's checks. So whoever
needs more than a share, or has a check fail there, moves to a worker of their own.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Set

from flowseal.broker.declassifier.local import MOST_HELD
from flowseal.declassify.shared.interface import (
    Declassifier,
    Observation,
    Outcome,
    RecordSource,
    Verdict,
)
from flowseal.flow import Content, RecordId

SHARE = MOST_HELD // 8  # characters
MOST_UNANSWERED = 16


class Lodger:
    def __init__(
        self,
        shared: Declassifier,
        lodgers: "set[Lodger]",
        open_own: Callable[[], Declassifier],
        source: RecordSource,
        needed: Callable[[], Set[RecordId]],
    ) -> None:
        """It is among the `lodgers` until it moves or closes."""
        self._shared = self._current = shared
        self._lodgers, self._open_own = lodgers, open_own
        self._source, self._needed = source, needed
        self.named: set[RecordId] = set()  # which only this person's state can read
        self._sizes: dict[RecordId, int] = {}  # of all that the shared one was ever given
        self._unanswered = 0
        lodgers.add(self)

    def needed(self) -> Set[RecordId]:
        self.named.update(needed := self._needed())
        return needed

    async def read(self, records: Iterable[RecordId]) -> Mapping[RecordId, Content]:
        """For the shared one. A check fails there if one of its records is left out."""
        found = await self._source(records)
        self._sizes.update((record, len(content.text)) for record, content in found.items())
        if sum(self._sizes.values()) <= SHARE:
            return found
        self._move()
        return {}

    async def start(self) -> None:
        await self._current.start()

    async def judge(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return await self._check(records, lambda one: one.judge(records, observation))

    async def clear(self, records: Set[RecordId], observation: Observation) -> Verdict:
        return await self._check(records, lambda one: one.clear(records, observation))

    def prepare(self, records: Iterable[RecordId]) -> None:
        self.named.update(records := list(records))
        self._current.prepare(records)

    def trim(self, needed: Set[RecordId], *, erased: bool) -> None:
        if self._current is not self._shared:
            self._current.trim(needed, erased=erased)
        if self._current is self._shared or erased:
            self._shared.trim(needed, erased=erased)

    def describe(self) -> str:
        return self._current.describe()

    async def close(self) -> None:
        self._lodgers.discard(self)
        for one in {self._shared, self._current}:
            await one.close()

    async def _check(
        self, records: Set[RecordId], ask: Callable[[Declassifier], Awaitable[Verdict]]
    ) -> Verdict:
        if self._unanswered >= MOST_UNANSWERED:
            self._move()
        if self._current is self._shared:
            self.named.update(records)
            self._unanswered += 1
            verdict = await ask(self._shared)
            self._unanswered -= 1  # The worker goes on with a cancelled check, so that one stays.
            if verdict.outcome is Outcome.FAILED and verdict.stage == "worker":
                self._move()
            if self._current is self._shared:  # or it may have lacked a record
                return verdict
        return await ask(self._current)

    def _move(self) -> None:
        if self in self._lodgers:
            self._lodgers.remove(self)
            self._current = self._open_own()

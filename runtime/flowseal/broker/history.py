"""Judges a message by what it adds to all that each hearer was sent (flow rule 5).

Each hearer is judged by their own history. What an owner was told of their own secret would make
each slice of it look like old news to an outsider on the same mail.

Sessions are judged side by side, so one may be released while another's check runs. The later one
is then judged again, as slices only.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from flowseal.declassify.abridging import abridged
from flowseal.declassify.interface import Declassifier, Observation, Outcome, Verdict
from flowseal.flow import Ask, Parties, Party, RecordId, Release, enclosing, overlaps
from flowseal.state.sent import Sent

MAX_MEMBERS = 1000
KEPT_CHARACTERS = 1 << 14  # of each call
# Of those within a pattern, the latest written to are judged singly. Each costs a pass of the slice
# stage on every fetch, so the others are grouped by what they may read.
MOST_SINGLY = 8
MOST_KINDS = 32


class _Hearer(NamedTuple):
    calls: tuple[int, ...]  # that they heard, in order
    withheld: frozenset[RecordId]


@dataclass(eq=False)
class _Check:
    members: Parties
    overtaken: bool = False


class History:
    def __init__(self, sent: Sent, declassifier: Declassifier) -> None:
        self._sent, self._declassifier = sent, declassifier
        self._running: set[_Check] = set()
        self._turn = asyncio.Lock()
        self._judged_again: Parties = frozenset()  # the members of the check that has the turn

    async def judge(self, release: Release, ask: Ask, observation: Observation) -> Verdict:
        """With a safe verdict, the observation counts as sent."""
        if len(ask.members) > MAX_MEMBERS:
            reason = f"the call has more than {MAX_MEMBERS:,} recipients who may not read them"
            return Verdict(Outcome.UNREADABLE, stage="slices", reason=reason)
        self._running.add(check := _Check(ask.members))
        try:
            hearers = await self._hearers(release, ask)
            heard = [hearer.calls for hearer in hearers]
            by_all = tuple(sorted(set(heard[0]).intersection(*heard[1:])))
            observation = replace(observation, already_sent=self._sent.texts(by_all))
            verdict = await self._declassifier.judge(ask.records, observation)
            if verdict.safe:
                verdict = await self._slices({h for h in hearers if h.calls != by_all}, observation)
            if verdict.safe:
                verdict = await self._caught_up(check, release, ask, observation)
        finally:
            self._running.remove(check)
        if verdict.safe:
            self._sent.add(ask.members, abridged(observation.texts, KEPT_CHARACTERS))
            for other in self._running:
                other.overtaken |= _share_a_hearer(other.members, ask.members)
        return verdict

    async def _caught_up(
        self, check: _Check, release: Release, ask: Ask, observation: Observation
    ) -> Verdict:
        """Whoever would overtake a check that is being judged again waits, so once is enough."""
        if check.overtaken or _share_a_hearer(self._judged_again, ask.members):
            async with self._turn:
                self._judged_again = ask.members
                try:
                    if check.overtaken:
                        return await self._slices(await self._hearers(release, ask), observation)
                finally:
                    self._judged_again = frozenset()
        return Verdict(Outcome.SAFE)

    async def _slices(self, hearers: set[_Hearer], observation: Observation) -> Verdict:
        for calls, withheld in hearers:
            slices = Observation(observation.texts, (), self._sent.texts(calls), only_slices=True)
            if not (verdict := await self._declassifier.clear(withheld, slices)).safe:
                return verdict
        return Verdict(Outcome.SAFE)

    async def _hearers(self, release: Release, ask: Ask) -> set[_Hearer]:
        hearers = set()
        for parties, free in self._groups(release, ask):
            hearers.add(_Hearer(self._sent.calls(parties), ask.records - free))
            await asyncio.sleep(0)  # a long list must not stall other sessions
        return hearers

    def _groups(
        self, release: Release, ask: Ask
    ) -> Iterator[tuple[list[Party], frozenset[RecordId]]]:
        """Those who are judged as one, and the records that are not withheld from them."""
        readable: dict[Party, set[RecordId]] = defaultdict(set)
        for label, records in release.taint.items():
            for reader in label.circle:
                readable[reader].update(records)

        def free_to(party: Party) -> frozenset[RecordId]:
            read = (readable.get(wider, ()) for wider in enclosing(party))
            return ask.records & release.grants.get(party, frozenset()).union(*read)

        for member in ask.members:
            within = self._sent.within(member)
            for party in (member, *within[:MOST_SINGLY]):
                yield [party], free_to(party)
            kinds: dict[frozenset[RecordId], list[Party]] = defaultdict(list)
            for party in within[MOST_SINGLY:]:
                free = free_to(party)
                has_room = free in kinds or len(kinds) < MOST_KINDS
                kinds[free if has_room else frozenset()].append(party)
            yield from ((parties, free) for free, parties in kinds.items())


def _share_a_hearer(some: Parties, others: Parties) -> bool:
    # Among very many, judging again is quicker than comparing each with each.
    return len(some) * len(others) > 10_000 or any(overlaps(a, b) for a in some for b in others)

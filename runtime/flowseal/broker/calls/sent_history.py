"""Judges a message by what it adds to all that has gone to outsiders (flow rule 5).

It is lined up twice: with what its own audience was sent, and with what anybody was. Each record
counts only the calls that reached somebody who may not read it.

Sessions are judged side by side, so one may be released while another's check runs. The later one
is then judged again, as slices only.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import replace

from flowseal.declassify.shared.abridging import abridged
from flowseal.declassify.shared.interface import Declassifier, Observation, Outcome, Verdict
from flowseal.flow import Ask, Label, Parties, Party, RecordId, Trust, includes
from flowseal.flow.observation import heard_outside
from flowseal.state.tables import State

MAX_MEMBERS = 1000
KEPT_CHARACTERS = 1 << 14  # of each call
MOST_PASSES = 16  # for records with histories of their own; the rest stay suspect

Calls = Mapping[int, Parties]

_SAFE = Verdict(Outcome.SAFE)


class SentHistory:
    def __init__(self, state: State, declassifier: Declassifier, trust: Trust) -> None:
        self._state, self._sent = state, state.sent
        self._declassifier, self._trust = declassifier, trust
        self._turn = asyncio.Lock()

    async def judge(self, ask: Ask, observation: Observation, *, sends: bool) -> Verdict:
        """With `sends` and a safe verdict, the observation counts as sent."""
        if len(ask.members) > MAX_MEMBERS:
            reason = f"the call has more than {MAX_MEMBERS:,} recipients who may not read them"
            return Verdict(Outcome.UNREADABLE, stage="slices", reason=reason)
        last, own = await self._sent.last(), await self._sent.latest(ask.members)
        judged = {} if await self._has_readers(ask, own) else own
        whole = replace(observation, already_sent=await self._sent.texts(list(judged)))
        verdict = await self._declassifier.judge(ask.records, whole)
        if verdict.safe:
            verdict = await self._added_up(ask, observation, judged)
        if not (verdict.safe and sends):
            return verdict
        # Whoever would overtake a check that is being judged again waits, so once is enough.
        async with self._turn:
            if await self._sent.last() != last:
                verdict = await self._added_up(ask, observation, judged)
            if verdict.safe:
                await self._sent.add(ask.members, abridged(observation.texts, KEPT_CHARACTERS))
        return verdict

    async def _added_up(self, ask: Ask, observation: Observation, judged: Calls) -> Verdict:
        done = [judged.keys()]
        for calls in (await self._sent.latest(ask.members), await self._sent.latest()):
            if calls.keys() not in done:
                done.append(calls.keys())
                if not (verdict := await self._as_slices(ask, observation, calls)).safe:
                    return verdict
        return _SAFE

    async def _as_slices(self, ask: Ask, observation: Observation, calls: Calls) -> Verdict:
        async def line_up(records: frozenset[RecordId], *heard: int, anew: bool) -> Verdict:
            earlier = await self._sent.texts(heard)
            slices = Observation(
                observation.texts, (), earlier, observation.addresses, only_slices=True, anew=anew
            )
            return await self._declassifier.clear(records, slices)

        # A pass for each reader would be slow, so one pass first finds the records that need it.
        has_readers = await self._has_readers(ask, calls)
        suspects = await line_up(ask.records, *calls, anew=has_readers)
        if not has_readers or suspects.outcome is not Outcome.MATCHED:
            return suspects
        granted = await self._state.consents.ever_granted()
        kinds: dict[tuple[Label, Parties], set[RecordId]] = {}
        for record, label in (
            await self._state.records.labels(suspects.records & ask.records)
        ).items():
            kind = label, frozenset(granted.get(record, ()))
            kinds.setdefault(kind, set()).add(record)
        if len(kinds) > MOST_PASSES:
            return suspects
        for (label, consented), records in kinds.items():
            heard = heard_outside(calls, label, consented, self._trust)
            if not (verdict := await line_up(frozenset(records), *heard, anew=False)).safe:
                return verdict
        return _SAFE

    async def _has_readers(self, ask: Ask, calls: Calls) -> bool:
        """Whether anybody who heard one of the calls has a right to one of the records."""
        if not calls:
            return False
        labels = set((await self._state.records.labels(ask.records)).values())
        granted = await self._state.consents.ever_granted()
        entitled = set[Party]().union(
            *(label.circle for label in labels),
            *map(granted.__getitem__, granted.keys() & ask.records),
        )
        hearers = frozenset[Party]().union(*calls.values())
        return any(includes(entitled, one) or self._trust.reads_everything(one) for one in hearers)

"""Judges a message by what it adds to all that has gone to outsiders (flow rule 5).

It is lined up twice: with what its own audience was sent, and with what anybody was. Each record
counts only the calls that reached somebody who may not read it. Only the latest calls are lined
up. What the others gave of a record is kept as its traces, which no later call pushes out.

Sessions are judged side by side, so one may be released while another's check runs. The later one
is then judged again, as slices only.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Set
from dataclasses import replace

from flowseal.declassify.shared.abridging import abridged
from flowseal.declassify.shared.interface import (
    TOO_LONG,
    Declassifier,
    Notes,
    Observation,
    Outcome,
    Verdict,
)
from flowseal.flow import Ask, Label, Parties, Party, RecordId, Trust, includes
from flowseal.flow.observation import heard_outside
from flowseal.state.sent import ALLOWED
from flowseal.state.tables import State

MAX_MEMBERS = 1000
KEPT_CHARACTERS = 1 << 14  # of each call
MOST_TRACES = 50_000  # in one record
MOST_PASSES = 16  # for records with histories of their own; the rest stay suspect

Calls = Mapping[int, Parties]


class SentHistory:
    def __init__(self, state: State, declassifier: Declassifier, trust: Trust) -> None:
        self._state, self._sent = state, state.sent
        self._declassifier, self._trust = declassifier, trust
        self._last_readers = frozenset[RecordId](), frozenset[Party]()

    async def judge(
        self,
        ask: Ask,
        observation: Observation,
        as_an_answer: Callable[[], Awaitable[Verdict]],
        *,
        sends: bool,
    ) -> Verdict:
        """With `sends` and a safe verdict, the observation counts as sent.

        `as_an_answer` judges it against the questions that the observation leaves out.
        """
        if len(ask.members) > MAX_MEMBERS:
            reason = f"the call has more than {MAX_MEMBERS:,} recipients who may not read them"
            return Verdict(Outcome.UNREADABLE, stage="slices", reason=reason)
        last, own = await self._sent.last(), await self._sent.latest(ask.members)
        judged = {} if await self._has_readers(ask, own) else own
        observation = replace(observation, traces=await self._traces(ask))
        whole = replace(observation, already_sent=await self._sent.texts(list(judged)))
        if not (verdict := await self._declassifier.judge(ask.records, whole)).safe:
            return verdict
        notes = verdict.notes
        if notes.answers and not (verdict := await as_an_answer()).safe:
            return verdict
        verdict = await self._added_up(ask, observation, notes, [judged.keys()])
        if not (verdict.safe and sends):
            return verdict
        # Whoever would overtake a check that is being judged again waits, so once is enough.
        async with self._state.turn("sent"):
            if await self._sent.last() != last:
                observation = replace(observation, traces=await self._traces(ask))
                verdict = await self._added_up(ask, observation, verdict.notes, [])
            return await self._keep(ask, observation, verdict) if verdict.safe else verdict

    async def add_allowed(
        self, members: Parties, texts: tuple[str, ...], others: frozenset[RecordId]
    ) -> None:
        """A call that the user allowed. It may leave traces in `others`, which did not match."""
        notes = Notes()
        if others:
            traces = await self._traces(Ask(others, members))
            notes = (
                await self._declassifier.clear(others, Observation(texts, traces=traces))
            ).notes
        async with self._state.turn("sent"):
            await self._sent.add(members, texts, notes.traces, notes.manners | {ALLOWED})

    async def _keep(self, ask: Ask, observation: Observation, verdict: Verdict) -> Verdict:
        left = [(record, trace) for record, trace in verdict.notes.traces if record in ask.records]
        counts = Counter(record for record, _ in left)
        counts.update({one: len(observation.traces.get(one, "").split()) for one in counts})
        if full := frozenset(record for record, count in counts.items() if count > MOST_TRACES):
            reason = (
                "it has a little of a withheld record, and so much of that has gone out, in over "
                f"{MOST_TRACES:,} places, that no more can be added up"
            )
            return Verdict(Outcome.UNREADABLE, full, TOO_LONG, reason)
        texts = abridged(observation.texts, KEPT_CHARACTERS)
        await self._sent.add(ask.members, texts, left, verdict.notes.manners)
        return verdict

    async def _traces(self, ask: Ask) -> dict[RecordId, str]:
        return {r: found for r, found in (await self._sent.traces()).items() if r in ask.records}

    async def _added_up(
        self, ask: Ask, observation: Observation, notes: Notes, done: list[Set[int]]
    ) -> Verdict:
        """A safe verdict has these notes, with any further traces."""
        own = await self._sent.latest(ask.members)
        rows = [own, await self._sent.to_anybody(notes.manners)]
        # Also without what the user allowed once, or each slice of that would look like old news.
        if allowed := await self._sent.allowed({*rows[0], *rows[1]}):
            rows += [{call: row[call] for call in row if call not in allowed} for row in rows]
        for calls in rows:
            if calls.keys() not in done:
                done.append(calls.keys())
                if not (verdict := await self._as_slices(ask, observation, calls)).safe:
                    return verdict
                notes = replace(notes, traces=notes.traces | verdict.notes.traces)
        return Verdict(Outcome.SAFE, notes=notes)

    async def _as_slices(self, ask: Ask, observation: Observation, calls: Calls) -> Verdict:
        async def line_up(records: frozenset[RecordId], *heard: int, anew: bool) -> Verdict:
            earlier = await self._sent.texts(heard)
            slices = Observation(
                observation.texts, (), earlier, observation.addresses, only_slices=True, anew=anew
            )
            return await self._declassifier.clear(
                records, replace(slices, traces=observation.traces)
            )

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
        left: set[tuple[RecordId, str]] = set()
        for (label, consented), records in kinds.items():
            heard = heard_outside(calls, label, consented, self._trust)
            if not (verdict := await line_up(frozenset(records), *heard, anew=False)).safe:
                return verdict
            left |= verdict.notes.traces
        return Verdict(Outcome.SAFE, notes=Notes(frozenset(left)))

    async def _readers(self, records: frozenset[RecordId]) -> Parties:
        """By their labels. A session mostly asks about its last call's records, and a few more."""
        before, readers = self._last_readers
        if not before <= records:
            before, readers = frozenset(), frozenset()
        if len(records) > len(before):
            labels = await self._state.records.labels(records - before)
            readers = readers.union(*(label.circle for label in set(labels.values())))
            self._last_readers = records, readers
        return readers

    async def _has_readers(self, ask: Ask, calls: Calls) -> bool:
        """Whether anybody who heard one of the calls has a right to one of the records."""
        if not calls:
            return False
        granted = await self._state.consents.ever_granted()
        entitled = (await self._readers(ask.records)).union(
            *(granted[record] for record in granted if record in ask.records)
        )
        hearers = frozenset[Party]().union(*calls.values())
        return any(includes(entitled, one) or self._trust.reads_everything(one) for one in hearers)

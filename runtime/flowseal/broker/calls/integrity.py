"""Looks through what a session has been told for the values that steer a call (flow rule 11)."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

from flowseal.broker.calls.channels import Call, Method
from flowseal.broker.calls.lookups import Lookups
from flowseal.flow import Parties, RecordId
from flowseal.flow.integrity.decision import (
    MOST_VALUES,
    Doubt,
    Found,
    Standing,
    doubt_about,
    is_at_issue,
    is_known,
)
from flowseal.flow.integrity.steering import Role, Value, steering_of
from flowseal.flow.integrity.tracing import Sought, Text
from flowseal.flow.integrity.writers import is_trusted
from flowseal.policy.model import Policy
from flowseal.state.sessions import Session
from flowseal.state.tables import State

NAMED_SOURCES = 3  # of one value
_REMEMBERED_VALUES = 1000  # of a session


@dataclass(slots=True)
class _Sorted:
    """A session's records by their writers, and how far each value was sought in vain."""

    count: int = 0
    trusted: list[RecordId] = field(default_factory=list)
    untrusted: list[RecordId] = field(default_factory=list)
    absent: dict[tuple[str, bool], int] = field(default_factory=dict)


class Integrity:
    def __init__(
        self, policy: Policy, state: State, described: Callable[[], Mapping[str, Text]]
    ) -> None:
        self._trust, self._settings = policy.trust, policy.integrity
        self._state, self._described = state, described
        self._sorted: WeakKeyDictionary[Session, _Sorted] = WeakKeyDictionary()

    async def doubts(self, call: Call, lookups: Lookups) -> tuple[Doubt, ...]:
        if not self._settings.enabled or call.lookup_for or call.method is not Method.CALL_TOOL:
            return ()
        values = call.steering
        if values is None:
            values = steering_of(lookups.invocation(call), call.name, call.says_it_destroys)
        if not values:
            return ()
        held, looked_up = await self._held(call.session), lookups.in_play(call)
        typed, allowed = await self._state.words.of(call.session)
        standing = Standing(
            typed=None if typed is None else [*map(Text, typed)],
            allowed=[*map(Text, allowed)],
            known=self._settings.known,
            provenance=await self._named(values, call.session, looked_up),
            described=self._described(),
            holds_untrusted=bool(held.untrusted),
            to=call.server.name,
        )
        values = tuple(one for one in values if not is_known(one, standing))
        at_issue = [one for one in values[:MOST_VALUES] if is_at_issue(one, standing)]
        vouching = await self._search(
            held, [x for x in at_issue if x.role is not Role.TARGET], True
        )
        accusing = await self._search(held, [x for x in at_issue if not vouching.get(x)], False)
        doubts = [Doubt(one) for one in values[MOST_VALUES:] if held.untrusted]
        for value in at_issue:
            # Of course the thing that is to be changed has its own name in it.
            own = looked_up if value.role is Role.TARGET else ()
            sources = (record for record in accusing.get(value, ()) if record not in own)
            found = Found(bool(vouching.get(value)), tuple(sources))
            doubts += filter(None, [doubt_about(value, standing, found)])
        return tuple(doubts)

    async def holds_untrusted(self, session: Session) -> bool:
        return bool((await self._held(session)).untrusted)

    async def _held(self, session: Session) -> _Sorted:
        held = self._sorted.setdefault(session, _Sorted())
        while (done := held.count) < len(session.holds):
            writers = await self._state.records.writers(islice(session.holds, done, None))
            if held.count == done:
                held.count += len(writers)
                for record, theirs in writers.items():
                    trusted = is_trusted(theirs, self._trust)
                    (held.trusted if trusted else held.untrusted).append(record)
        return held

    async def _named(
        self, values: Sequence[Value], session: Session, looked_up: Collection[RecordId]
    ) -> Parties:
        people = frozenset(one.person for one in values if one.person)
        if not people:
            return people
        labels = *(await self._state.records.labels(looked_up)).values(), *session.by_label
        named = people.intersection(label.owner for label in labels).union(
            *(people & label.readers for label in labels)
        )
        return named.union(await self._state.consents.grants(people - named))

    async def _search(
        self, held: _Sorted, values: Sequence[Value], trusted: bool
    ) -> dict[Value, list[RecordId]]:
        """The latest records that have each value. One is enough to vouch for it."""
        records, enough = (held.trusted, 1) if trusted else (held.untrusted, NAMED_SOURCES)
        found: dict[Value, list[RecordId]] = {value: [] for value in values}
        left = {one: (Sought(one.text), held.absent.get((one.text, trusted), 0)) for one in values}
        position = end = len(records)
        while left := {one: (x, start) for one, (x, start) in left.items() if start < position}:
            position -= 1
            text = await self._state.records.traceable(records[position])
            for value, (sought, _) in list(left.items()):
                if sought.stands_in(text) if trusted else sought.is_suggested_by(text):
                    found[value].append(records[position])
                    if len(found[value]) == enough:
                        del left[value]
            if len(text.text) > 1 << 16 or not position % 64:
                await asyncio.sleep(0)
        if len(held.absent) > _REMEMBERED_VALUES:
            held.absent.clear()
        held.absent.update({(one.text, trusted): end for one in values if not found[one]})
        return found

"""What the broker read for itself in order to judge one call. None of it reaches the agent."""

from collections.abc import Set
from dataclasses import dataclass, field, replace

from flowseal.broker.calls.channels import Call, Method
from flowseal.flow import Ground, RecordId, Trust
from flowseal.flow.observation import Message, message_of
from flowseal.flow.own_records import asking_about_its_own
from flowseal.flow.rules import Invocation
from flowseal.policy.model import Lookup
from flowseal.policy.selectors import SelectorError
from flowseal.wire.json import Json, JsonObject

ATTACHES = "(attaches)"  # stands in `failed` when the attached files cannot be listed


@dataclass(slots=True)
class Lookups:
    earlier: set[RecordId] = field(default_factory=set)
    values: JsonObject = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    _records: dict[str, list[RecordId]] = field(default_factory=dict)
    _attached: list[RecordId] = field(default_factory=list)
    _inherited: set[RecordId] = field(default_factory=set)

    @classmethod
    def not_made(cls, call: Call) -> "Lookups":
        return cls(failed=set(call.rule.lookups if call.rule else ()))

    def add(
        self, name: str, value: Json, records: list[RecordId], inherited: set[RecordId]
    ) -> None:
        self.values[name] = value
        self._records[name] = records
        self._inherited |= inherited

    def attach(self, records: list[RecordId], inherited: set[RecordId]) -> None:
        self._attached = records
        self._inherited |= inherited

    def invocation(self, call: Call) -> Invocation:
        return call.invocation(self.values, bool(self.failed))

    def message(self, call: Call, trust: Trust, in_sandbox: Set[RecordId]) -> Message:
        """What the call would tell, and to whom."""
        if not call.tells:
            return Message(frozenset(), None)
        message = message_of(invocation := self.invocation(call), trust, call.only)
        # A lookup that finds nothing counts too: the tool might still find something to send.
        hidden = ATTACHES in self.failed or not all(map(self._records.get, _carries(call)))
        # The folders of a client's own tool are those that the agent has named.
        given = call.server.reach.folders if call.server.command else ()
        return replace(
            message,
            folders=[folder.path for folder in given if folder.shared_with],
            viewers=message.viewers or asking_about_its_own(invocation, call.only_asks),
            carried=self.carried(call),
            in_play=self.in_play(call) | in_sandbox,
            riders=self._inherited,
            unseen=Ground.UNSEEN_CARRIED if hidden else message.unseen,
        )

    def call_for(self, call: Call, lookup: Lookup) -> Call | None:
        """The read to make, or None if its arguments cannot be worked out."""
        served = *call.lookup_for, call.name
        # A tool may look itself up, with other arguments, but that lookup may not do so again.
        if served.count(lookup.tool) > 1 or self.failed & lookup.arguments.roots:
            return None
        try:
            arguments = lookup.arguments.select(self.invocation(call).scope)
        except SelectorError:
            return None
        if not isinstance(arguments, dict):
            return None
        # An argument that the agent left out is left out of the lookup, so both get the default.
        given = {key: value for key, value in arguments.items() if value is not None}
        target = call.session, call.server, Method.CALL_TOOL
        read = Call(*target, lookup.tool, given, served, call.serves or call, only=call.only)
        return read if read.rule is not None and read.rule.kind == "read" else None

    def carried(self, call: Call) -> frozenset[RecordId]:
        """The records that the call sends by reference."""
        return frozenset(self._attached).union(*(self._records.get(n, ()) for n in _carries(call)))

    def in_play(self, call: Call) -> set[RecordId]:
        """The records that the call could reveal besides the session's.

        What is carried out of a store may be a draft that repeats anything which the store holds.
        """
        inherited = self._inherited if self.carried(call) else ()
        return self.earlier.union(*self._records.values(), self._attached, inherited)


def _carries(call: Call) -> tuple[str, ...]:
    return call.rule.carries if call.rule else ()

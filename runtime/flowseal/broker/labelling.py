"""Records what a server returned, and taints the session with it (flow rules 1, 2 and 6)."""

from collections.abc import Callable
from dataclasses import replace

from flowseal.broker.blocks import owners_of
from flowseal.broker.channels import Call
from flowseal.broker.holdings import Holdings
from flowseal.broker.running import Running
from flowseal.broker.supervisor import SESSION_WAS_RESET
from flowseal.declassify.interface import Declassifier
from flowseal.errors import SessionRevoked
from flowseal.flow import Content, RecordId, Trust, joined
from flowseal.state.log import Entry
from flowseal.state.records import show_id
from flowseal.state.tables import State

# Splitting a result costs time, so it is put off until the result is known to need a label.
Contents = Callable[[], list[Content]]


class Labelling:
    def __init__(
        self, state: State, holdings: Holdings, declassifier: Declassifier, trust: Trust
    ) -> None:
        self._trust = trust
        self._state = state
        self._holdings = holdings
        self._declassifier = declassifier

    async def taint(self, call: Call, running: Running, contents: Contents) -> list[RecordId]:
        """Gives the records of these contents. When it returns, the session's taint is on disk."""
        labelled, inherited = await self._labelled(call, running, contents)
        if call.session.ended:
            raise SessionRevoked(SESSION_WAS_RESET)
        if not labelled:
            return []
        with self._state.transaction():
            records = self._record(call, labelled)
            new = self._state.sessions.add_taint(call.session, [*sorted(inherited), *records])
            labels = [*(one.label for one in labelled), *map(self._state.records.label, inherited)]
            if new and (owners := owners_of(labels, self._trust)):
                shown = tuple(map(show_id, new[:100]))
                self._state.log.add(Entry("read", *call.place, records=shown, owners=owners))
        label = self._state.records.label
        self._declassifier.prepare([record for record in new if not label(record).public])
        return records

    async def keep(
        self, call: Call, running: Running, contents: Contents
    ) -> tuple[list[RecordId], set[RecordId]]:
        """For a lookup, which taints nobody: its records, and those that its stores hold."""
        labelled, inherited = await self._labelled(call, running, contents)
        with self._state.transaction(flush=False):
            return self._record(call, labelled), inherited

    async def keep_files(
        self, call: Call, files: list[Content]
    ) -> tuple[list[RecordId], set[RecordId]]:
        """The same for files that a call attaches."""
        inherited = await self._holdings.inherited(call.session, call.server)
        with self._state.transaction(flush=False):
            return self._record(call, files), inherited

    async def _labelled(
        self, call: Call, running: Running, contents: Contents
    ) -> tuple[list[Content], set[RecordId]]:
        """The contents under their final labels, and the records that come with reading them."""
        session, server = call.session, call.server
        sourceless = server.reach.own_label() is None and not server.public and call.rule is None
        found = None if sourceless else contents()
        if found is None or any(content.label.public for content in found):
            held = await self._holdings.held(session, server, running.holds)
            label = joined(map(self._state.records.label, held))
            if found is None:
                found = [] if label.public else contents()
            found = [replace(one, label=label) if one.label.public else one for one in found]
        if not found:
            return [], set()
        return found, running.holds | await self._holdings.inherited(session, server)

    def _record(self, call: Call, contents: list[Content]) -> list[RecordId]:
        origin = f"{call.server.name}.{call.title}"
        return list(dict.fromkeys(self._state.records.add(one, origin) for one in contents))

"""Follows who could have written a result, through the sandboxes and stores behind it (rule 11)."""

import os
from dataclasses import replace

from flowseal.broker.calls.channels import Call
from flowseal.broker.sessions.holdings import Holder, Holdings
from flowseal.flow import Content, Parties
from flowseal.flow.integrity.tracing import ALL_ECHOED, Told, atoms
from flowseal.flow.integrity.writers import (
    implied_by,
    is_anothers,
    is_trusted,
    the_server,
    united,
    writers_under,
)
from flowseal.flow.sources import places_in
from flowseal.flow.stores import file_at, folders_of, within
from flowseal.flow.values import strings
from flowseal.policy.model import Policy
from flowseal.state.tables import State

MOST_TOLD = 20_000  # atoms that are remembered of what one sandbox was told

# With its final writers, and what it repeats of the agent's own words.
Written = tuple[Content, bytes]


class Writing:
    def __init__(self, policy: Policy, state: State, holdings: Holdings) -> None:
        self._trust, self._written_by = policy.trust, policy.written_by
        self._state, self._holdings = state, holdings

    async def note_told(self, call: Call, holder: Holder, holds_untrusted: bool) -> None:
        """Before a call is made, and outside any transaction."""
        told = atoms(strings(call.told))
        if fits := len(holder.told) + len(told) <= MOST_TOLD:
            holder.told |= told
        writes_files = holder.can_change_files or holder.targets
        # It may also save what its own sources hold, such as a mail's attachment.
        is_exposed = holds_untrusted or not is_trusted(call.server.writers, self._trust)
        if (writes_files and is_exposed) or (call.writes_to_custodian and holds_untrusted):
            await self._holdings.sway(holder)
        if holds_untrusted and not fits:
            await self._holdings.sway(holder, wholly=True)

    async def of(self, call: Call, holder: Holder, contents: list[Content]) -> list[Written]:
        if not contents:
            return []
        if files := _files_named(call):
            holder = Holder(sources={*files, *map(file_at, files)})
        behind = await self._state.records.writers(self._holdings.sources_of(holder))
        strangers = [one for one in set(behind.values()) if not is_trusted(one, self._trust)]
        written, told = [], Told(list(strings(call.told)), holder.told)
        for content in contents:
            writers = implied_by(content.label) if content.writers is None else content.writers
            if files and writers == call.server.writers:
                writers = writers_under(files, self._written_by)
            if strangers and not is_anothers(writers, call.rule, self._trust):
                writers = self._with(writers, strangers)
            echoes = told.echoes_in(content.text, loosely=is_trusted(writers, self._trust))
            if call.is_hearsay and is_trusted(writers, self._trust):
                echoes = ALL_ECHOED
            elif call.is_hearsay:
                writers = frozenset({the_server(call.server.name)})
            written.append((replace(content, writers=writers), echoes))
        return written

    def _with(self, writers: Parties, strangers: list[Parties]) -> Parties:
        """One that is untrusted already stays as it is, and so stays one record."""
        return united([writers, *strangers]) if is_trusted(writers, self._trust) else writers


def _files_named(call: Call) -> list[str]:
    """A server of files is believed that what it says of these comes from them, and no others."""
    server, places = call.server, list(map(call.server.on_host, places_in(call.told)))
    reach = server.reach
    if reach.network or reach.custodians or server.public or server.writers_are_stated:
        return []
    if not (
        server.command and all(place.startswith("/") and "\0" not in place for place in places)
    ):
        return []
    texts = (server.on_host(text) for text in strings(call.told) if text[:1] == "/")
    given = [text for text in texts if os.path.lexists(text)]
    files = list(map(os.path.realpath, (*places, *given) if places else ()))
    are_its = all(within(file, folders_of(reach)) and os.path.isfile(file) for file in files)
    return files if are_its and not (call.rule and (call.rule.owner or call.rule.public)) else []

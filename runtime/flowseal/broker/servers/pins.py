"""Definitions are pinned at first use. One that is new or changed waits for the operator.

A description is an instruction to the model, so a server that could rewrite it later could turn a
tool that was looked at into one that was not.
"""

import difflib
import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from flowseal.broker.calls.channels import BadCall, Call, Method
from flowseal.broker.journal import Journal
from flowseal.broker.servers.sameness import are_the_same
from flowseal.state.definitions import Key
from flowseal.state.log import Entry
from flowseal.state.tables import State
from flowseal.wire.json import JsonObject

MAX_WAITING = 2000  # for one server; what is beyond that is withheld without being shown

# Pinned with a server that failed to list its tools, whose first use is therefore still to come.
_TOOLS_AWAITED: Key = ("awaited", "tools")
_KINDS = {Method.CALL_TOOL: "tools", Method.GET_PROMPT: "prompts"}


@dataclass(frozen=True, slots=True)
class Change:
    server: str
    key: Key
    pinned: JsonObject | None
    offered: JsonObject
    is_overtaken: bool = False  # another text has been accepted since this one was seen

    @property
    def id(self) -> str:
        """Names this very text, so that accepting it cannot accept a later one."""
        whole = json.dumps([self.server, self.key, self.offered], sort_keys=True)
        return hashlib.sha256(whole.encode()).hexdigest()[:32]

    def diff(self) -> str:
        def lines(item: JsonObject | None) -> list[str]:
            text = json.dumps(item, indent=2, sort_keys=True, ensure_ascii=False) if item else ""
            return text.split("\n") if text else []

        changes = difflib.unified_diff(
            lines(self.pinned), lines(self.offered), "pinned", "offered", lineterm=""
        )
        return "\n".join(changes)


class Pins:
    def __init__(self, state: State, journal: Journal, servers: Iterable[str]) -> None:
        self._state, self._journal = state, journal
        self._pinned: dict[str, Mapping[Key, JsonObject] | None] = dict.fromkeys(servers)
        self._waiting: dict[str, dict[Key, Change]] = {}

    async def read(self) -> list[tuple[str, Key]]:
        """Gives the new definitions that have been accepted since they were last read."""
        # All first, so that a reader who is cancelled leaves the news whole for the next.
        stored = {name: await self._state.definitions.pinned(name) for name in self._pinned}
        accepted: list[tuple[str, Key]] = []
        for server, pinned in stored.items():
            if pinned and not self._is_unseen(server):
                accepted += ((server, key) for key in pinned if key not in self.pinned(server))
            self._take(server, pinned)
        return accepted

    @property
    def changes(self) -> list[Change]:
        return [change for waiting in self._waiting.values() for change in waiting.values()]

    def pinned(self, server: str) -> Mapping[Key, JsonObject]:
        return self._pinned[server] or {}

    def usable(self, server: str, key: Key) -> JsonObject | None:
        """The pinned definition, unless the server now offers another."""
        return None if key in self._waiting.get(server, ()) else self.pinned(server).get(key)

    async def pin_if_first(
        self, server: str, offered: Mapping[Key, JsonObject], *, lacks_tools: bool
    ) -> None:
        """Only for what a sandbox offered before any session spoke to it."""
        if not self._is_unseen(server):
            return
        async with self._state.transaction():
            # Another broker may have been first.
            if (pinned := await self._state.definitions.pinned(server)) is None:
                awaited = {_TOOLS_AWAITED: {"awaited": True}} if lacks_tools else {}
                await self._pin(server, {**offered, **awaited})
            elif pinned.get(_TOOLS_AWAITED) and not lacks_tools:
                tools = {key: item for key, item in offered.items() if key[0] == "tools"}
                await self._pin(server, {**tools, **pinned, _TOOLS_AWAITED: {}})
            else:
                self._take(server, pinned)

    def compare(self, server: str, offered: Mapping[Key, JsonObject]) -> None:
        pinned = self.pinned(server)
        waiting = self._waiting.setdefault(server, {})
        known = len(waiting)
        for key, item in offered.items():
            if key in waiting and waiting[key].is_overtaken:
                del waiting[key]
            if key in waiting and are_the_same(item, waiting[key].offered):
                continue
            has_room = key in pinned or len(waiting) < MAX_WAITING
            if has_room and not are_the_same(item, pinned.get(key)):
                waiting[key] = Change(server, key, pinned.get(key), item)
        if len(waiting) > known:
            self._journal.note(Entry("withheld", server=server, note=self.explain(server)))

    async def accept(self, ids: Collection[str]) -> list[Change]:
        accepted = [change for change in self.changes if change.id in ids]
        async with self._state.transaction():
            for server in {change.server for change in accepted}:
                await self._pin(server, {x.key: x.offered for x in accepted if x.server == server})
        for change in accepted:
            self._journal.note(Entry("accepted", server=change.server, note=change.id))
        return accepted

    def explain(self, server: str) -> str:
        """Names no tool, since a new one's name is the server's own text. Empty if all is well."""
        if not (count := len(self._waiting.get(server, ()))):
            return ""
        return (
            f"Server {server} has {count} new or changed definition{'s' * (count > 1)}, withheld "
            f"until the user has seen the difference: `flowseal tools accept {server}`."
        )

    def refuse_if_withheld(self, call: Call) -> None:
        """The last word before a dispatch, since a sandbox may have only just shown a change."""
        key = _KINDS.get(call.method, ""), call.name
        if key in self._waiting.get(call.server.name, ()):
            raise BadCall(self.explain(call.server.name))

    def _is_unseen(self, server: str) -> bool:
        return self._pinned[server] is None or bool(self.pinned(server).get(_TOOLS_AWAITED))

    async def _pin(self, server: str, definitions: Mapping[Key, JsonObject]) -> None:
        """Part of a transaction."""
        table = self._state.definitions
        await table.pin(server, definitions)
        self._state.after_commit(partial(self._take, server, await table.pinned(server)))

    def _take(self, server: str, pinned: Mapping[Key, JsonObject] | None) -> None:
        """A change that is now pinned waits no more. Any other waits until it is next compared."""
        self._pinned[server], now = pinned, pinned or {}
        self._waiting[server] = {
            key: change
            if change.pinned == now.get(key)
            else replace(change, pinned=now.get(key), is_overtaken=True)
            for key, change in self._waiting.get(server, {}).items()
            if not are_the_same(change.offered, now.get(key))
        }

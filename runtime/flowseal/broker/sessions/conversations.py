"""Finds the session that a call or a hook's event belongs to (flow rule 2).

A session is the one that was named; else the conversation's; else `default`. What might belong to
several is made in a joint session, which holds all that they do and gives its results to them all.
"""

import time
from collections.abc import Iterable
from dataclasses import replace

from flowseal.broker.sessions.ties import Ties
from flowseal.state.conversations import Conversation
from flowseal.state.sessions import Bearer, Session
from flowseal.state.tables import State
from flowseal.v1.agent_pb2 import Origin
from flowseal.wire.json import JsonObject

DEFAULT = "default"
LIVE_SECONDS = 24 * 3600  # an older one that goes on tells its hook first, or names itself
_NOTED_SECONDS = 60
_TWO_IDS = ("vscode",)  # its calls and its hooks may know one conversation by different ids


class Conversations:
    def __init__(self, state: State) -> None:
        self._state, self._sessions, self._table = state, state.sessions, state.conversations
        self.ties = Ties()

    async def of_event(self, origin: Origin, named: str) -> Session:
        """For the hook socket."""
        if not origin.conversation:
            return await self._joined([named] if named else await self._possible(origin.client))
        own = await self._meet(origin, named, is_hooked=True)
        return await self._joined([named or own.session, own.session])

    async def of_call(
        self, bearer: Bearer, origin: Origin, tool: str, arguments: JsonObject
    ) -> Session:
        if not bearer.roams:
            return bearer.session
        named = "" if bearer.session.name == DEFAULT else bearer.session.name
        tied = self.ties.conversations(origin.tool_use, tool, arguments)
        found = [one for each in tied if (one := await self._table.find(each))]
        if origin.conversation:
            home = named or (found[0].session if len(found) == 1 else "")
            found.append(own := await self._meet(origin, home, is_hooked=False))
            if origin.client in _TWO_IDS and not (own.is_hooked or tied):
                found += (one for one in await self._live(origin.client) if one.is_hooked)
        names = [one.session for one in found]
        if named:
            return await self._joined([named, *names])
        return await self._joined(names or await self._possible(origin.client))

    async def _meet(self, origin: Origin, home: str, *, is_hooked: bool) -> Conversation:
        """A new conversation lives in `home`, if one is given, and takes what it may know."""
        now, known = time.time(), await self._table.find(origin.conversation)
        parent = await self._table.find(origin.part_of) if origin.part_of else None
        session = parent.session if parent else known.session if known else home
        session = session or origin.part_of or origin.conversation
        met = Conversation(
            origin.conversation,
            session,
            origin.client or (known.client if known else ""),
            origin.folder or (known.folder if known else ""),
            is_hooked or bool(known and known.is_hooked),
            now,
        )
        if known and replace(known, seen=now) == met and now < known.seen + _NOTED_SECONDS:
            return known
        earlier = [known.session] if known else await self._forebears(origin, is_hooked)
        await self._sessions.inherit(await self._sessions.open(session), await self._open(earlier))
        await self._table.save(met)
        return met

    async def _forebears(self, origin: Origin, is_hooked: bool) -> list[str]:
        """The sessions whose records a conversation may know when it is first met."""
        if told := [one for each in origin.continues if (one := await self._table.find(each))]:
            return [one.session for one in told]
        if origin.start == Origin.START_CONTINUED:
            near = _of(origin.client, await self._table.in_folder(origin.folder))
            return [*await self._possible(origin.client), *(one.session for one in near)]
        # It may have made calls before any hook spoke for it.
        is_late = is_hooked and origin.start != Origin.START_FRESH and not origin.part_of
        return [DEFAULT] * is_late

    async def _possible(self, client: str) -> list[str]:
        return [DEFAULT, *(one.session for one in await self._live(client))]

    async def _live(self, client: str) -> list[Conversation]:
        return _of(client, await self._table.seen_since(time.time() - LIVE_SECONDS))

    async def _open(self, names: Iterable[str]) -> list[Session]:
        return [await self._sessions.open(name) for name in dict.fromkeys(names)]

    async def _joined(self, names: Iterable[str]) -> Session:
        members = await self._open(names)
        return members[0] if len(members) == 1 else await self._sessions.joint(members)


def _of(client: str, conversations: Iterable[Conversation]) -> list[Conversation]:
    return [one for one in conversations if not client or one.client in (client, "")]

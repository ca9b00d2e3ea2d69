"""Finds the session that a call or a hook's event belongs to (flow rule 2).

A session is the one that was named; else the conversation's; else `default`. What might belong to
several is made in a joint session, which holds all that they do and gives its results to them all.
"""

import time
from collections.abc import Iterable
from dataclasses import replace

from flowseal.broker.sessions.ties import Ties
from flowseal.flow.conversations import (
    BEFORE_THE_UPGRADE,
    DEFAULT,
    LIVE_SECONDS,
    NAMELESS,
    Conversation,
    began_before,
    name_of,
    within_reach,
)
from flowseal.state.sessions import Session
from flowseal.state.tables import State
from flowseal.state.tokens import Bearer
from flowseal.v1.agent_pb2 import Origin
from flowseal.wire.json import JsonObject

_NOTED_SECONDS = 60
_TWO_IDS = ("vscode", "")  # its calls and its hooks may know one conversation by different ids
_HAS_NO_HOOKS = "other"


class Conversations:
    def __init__(self, state: State) -> None:
        self._state, self._sessions, self._table = state, state.sessions, state.conversations
        self.ties = Ties()

    async def of_event(self, origin: Origin, named: str) -> Session:
        """For the hook socket. No name is refused, since a result would be lost with it."""
        named = named and name_of(named)
        if not origin.conversation:
            return await self._session(named, [] if named else await self._untied(origin.client))
        return await self._session(named, [await self._meet(origin, named, is_hooked=True)])

    async def of_call(
        self, bearer: Bearer, origin: Origin, tool: str, arguments: JsonObject
    ) -> Session:
        if not bearer.roams:
            return bearer.session
        named = bearer.session.name if bearer.is_named else ""
        tied = [] if origin.client == _HAS_NO_HOOKS else self.ties.take(origin, tool, arguments)
        found = [one for each in tied if (one := await self._table.find(each))]
        if len(found) < len(tied):
            found = []
        for one in found if named else ():
            await self._note(one.id, named=named)
        if origin.conversation:
            home = found[0].session if len(found) == 1 else ""
            own = await self._meet(origin, named, home, is_hooked=False)
            if origin.client in _TWO_IDS and not (own.is_hooked or found):
                found = [one for one in await self._live(origin.client, named) if one.is_hooked]
            found.insert(0, own)
        return await self._session(named, found or await self._untied(origin.client, named))

    async def note_nameless(self, client: str) -> Conversation:
        """A conversation of this client that is met later may have read something in `default`."""
        return await self._note(NAMELESS + client, client=client)

    async def _untied(self, client: str, named: str = "") -> list[Conversation]:
        nameless = [await self.note_nameless(client)] if named in ("", DEFAULT) else []
        return [*await self._live(client, named), *nameless]

    async def _live(self, client: str, named: str) -> list[Conversation]:
        return within_reach(await self._table.seen_since(time.time() - LIVE_SECONDS), client, named)

    async def _note(self, key: str, *, client: str = "", named: str = "") -> Conversation:
        if (known := await self._table.find(key)) and known.named == named and _is_fresh(known):
            return known
        async with self._state.transaction():
            known = await self._table.find(key)
            met = replace(known or Conversation(key, DEFAULT, client), named=named)
            return await self._save(met, known)

    async def _save(self, met: Conversation, known: Conversation | None) -> Conversation:
        if met != known or not _is_fresh(met):
            await self._table.save(replace(met, seen=time.time()))
        return met

    async def _meet(
        self, origin: Origin, named: str, home: str = "", *, is_hooked: bool
    ) -> Conversation:
        """A new one lives with its parent, else in `named` or `home`, with all that it may know."""
        key, parent = name_of(origin.conversation), None
        if origin.part_of not in ("", origin.conversation):
            above = Origin(conversation=origin.part_of, client=origin.client)
            parent = await self._meet(above, named, home, is_hooked=is_hooked)
        continues = "\n".join(map(name_of, origin.continues))

        def as_met(was: Conversation) -> Conversation:
            return replace(
                was,
                session=parent.session if parent else was.session,
                client=was.client if origin.client in (was.client, "") else "",
                folder=was.folder or origin.folder,
                named=named or was.named,
                continues=continues or was.continues,
                is_hooked=is_hooked or was.is_hooked,
            )

        if (known := await self._table.find(key)) and as_met(known) == known and _is_fresh(known):
            return known
        async with self._state.transaction():
            known = await self._table.find(key)
            met = as_met(was := known or Conversation(key, named or home or key, origin.client))
            earlier = [] if known or parent else await self._forebears(origin, met)
            if met.continues != was.continues:
                earlier += await self._parents(origin) or await self._any_parent(origin, named)
            if known and met.session != known.session:
                earlier.append(known)
                if known.session == key:  # its own subagents come too
                    await self._table.move(key, met.session)
            if earlier:
                await self._sessions.inherit(met.session, {one.session for one in earlier})
            return await self._save(met, known)

    async def _forebears(self, origin: Origin, met: Conversation) -> list[Conversation]:
        """Those whose records it may know when it is first met, besides the parents it names."""
        if origin.start == Origin.START_FRESH or origin.continues:
            return []
        if origin.start == Origin.START_CONTINUED:
            return await self._any_parent(origin, met.named)
        nameless = within_reach(await self._table.nameless(), origin.client, met.named)
        if met.is_hooked:  # it may have made calls before any hook spoke for it
            return nameless
        return [x for x in nameless if x.id == BEFORE_THE_UPGRADE and began_before(met.id, x.seen)]

    async def _parents(self, origin: Origin) -> list[Conversation]:
        return [one for each in origin.continues if (one := await self._table.find(name_of(each)))]

    async def _any_parent(self, origin: Origin, named: str) -> list[Conversation]:
        near = within_reach(await self._table.maybe_in(origin.folder), origin.client, named)
        return [*near, *await self._live(origin.client, named)]

    async def _session(self, named: str, conversations: Iterable[Conversation]) -> Session:
        session = await self.joined(filter(None, [named, *(one.session for one in conversations)]))
        session.is_passing = session.name not in (named, DEFAULT)
        return session

    async def joined(self, names: Iterable[str]) -> Session:
        members = [await self._sessions.open(name) for name in dict.fromkeys(names)]
        return members[0] if len(members) == 1 else await self._sessions.joint(members)


def _is_fresh(conversation: Conversation) -> bool:
    return time.time() <= conversation.seen + _NOTED_SECONDS

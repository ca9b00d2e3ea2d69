"""Writes to one custodian run one at a time and alone in their sandbox (flow rule 8).

That holds across all people and all brokers.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakKeyDictionary

from flowseal.broker.calls.attachments import may_attach
from flowseal.broker.calls.channels import Call
from flowseal.flow.stores import share_data
from flowseal.policy.model import Server
from flowseal.state.sessions import Session
from flowseal.state.tables import State

Claim = Callable[[], Awaitable[None]]


class _Room:
    """Admits many at once or one alone, in order of arrival, so that neither kind starves."""

    def __init__(self) -> None:
        self._inside = 0
        self._closed = False
        self._queue: deque[tuple[bool, asyncio.Future[None]]] = deque()

    @asynccontextmanager
    async def enter(self, *, alone: bool) -> AsyncIterator[None]:
        admitted = asyncio.get_running_loop().create_future()
        self._queue.append((alone, admitted))
        self._admit()
        try:
            await admitted
            yield
        finally:
            if not admitted.cancelled():
                self._inside -= 1
            self._admit()

    def _admit(self) -> None:
        while self._queue:
            alone, admitted = self._queue[0]
            if not admitted.cancelled():
                if self._inside and (alone or self._closed):
                    return
                self._inside += 1
                self._closed = alone
                admitted.set_result(None)
            self._queue.popleft()


class _SharedFiles:
    """Keeps the brokers that see one folder from changing it while a server attaches its files."""

    def __init__(self, state: State, server: str) -> None:
        self._state, self._name = state, f"files of {server}"
        self._writers, self._theirs = 0, AsyncExitStack()  # one turn for all those at this host

    @asynccontextmanager
    async def attaching(self) -> AsyncIterator[None]:
        state = self._state
        async with state.turn(self._name), AsyncExitStack() as held:
            for host in list(state.stores.twins):
                await held.enter_async_context(state.turn(f"{self._name} at {host}"))
            yield

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        async with self._state.turn(self._name):
            if not self._writers:
                turn = self._state.turn(f"{self._name} at {self._state.sharing.host}")
                await self._theirs.enter_async_context(turn)
            self._writers += 1
        try:
            yield
        finally:
            self._writers -= 1
            if not self._writers:
                await self._theirs.aclose()


class WriteOrder:
    def __init__(self, servers: Collection[Server], state: State) -> None:
        self._sharing, self._stores = state.sharing, state.stores
        # While a server attaches files, no server that can write them runs a call.
        attaching = [
            s for s in servers if any(r.attaches for t in s.tools.values() for r in t.variants)
        ]
        self._files = {server.name: _Room() for server in attaching}
        self._shared = {server.name: _SharedFiles(state, server.name) for server in attaching}
        self._files_of = {
            server.name: {
                one.name: can_change
                for one in attaching
                if (can_change := _can_change(server, one)) or one is server
            }
            for server in servers
        }
        self._rooms: WeakKeyDictionary[Session, defaultdict[str, _Room]] = WeakKeyDictionary()
        # A person takes one place in a custodian's queue, so their backlog holds up nobody else.
        self._places: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def take(self, call: Call) -> AsyncIterator[Claim]:
        """Gives what to await before anything is dispatched for the call, its lookups included.

        Until then the custodians are not claimed, so a slow check holds up no other session.
        """
        unclaimed = (
            sorted(call.server.reach.custodians, key=str) if call.writes_to_custodian else []
        )

        async def claim() -> None:
            while unclaimed:
                await held.enter_async_context(
                    self._places[name := f"custodian {unclaimed.pop(0)}"]
                )
                await held.enter_async_context(self._sharing.turn(name))

        async with AsyncExitStack() as held:
            for name, can_change in self._files_of[call.server.name].items():
                alone = name == call.server.name and may_attach(call)
                await held.enter_async_context(self._files[name].enter(alone=alone))
                if self._stores.twins and (alone or can_change):
                    shared = self._shared[name]
                    await held.enter_async_context(
                        (shared.attaching if alone else shared.writing)()
                    )
            if call.server.custodians:
                # The sandbox comes first, so that waiting for one's own reads holds up nobody else.
                room = self._rooms.setdefault(call.session, defaultdict(_Room))[call.server.name]
                await held.enter_async_context(room.enter(alone=call.writes_to_custodian))
            yield claim


def _can_change(writer: Server, reader: Server) -> bool:
    written = (folder.path for folder in writer.reach.folders if folder.writable)
    return any(share_data(path, read.path) for path in written for read in reader.reach.folders)

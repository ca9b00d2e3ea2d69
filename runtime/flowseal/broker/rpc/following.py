"""Tells one stream of the changes that concern it."""

import asyncio
from contextlib import suppress
from weakref import WeakValueDictionary

from flowseal.broker.calls.channels import Method
from flowseal.broker.calls.resources import at_server
from flowseal.broker.lifetime import Lifetime
from flowseal.broker.rpc.outbox import Outbox
from flowseal.broker.servers.notices import Notice
from flowseal.broker.servers.running import Running
from flowseal.messages.errors import FlowsealError
from flowseal.state.sessions import Session
from flowseal.v1 import agent_pb2 as pb


class Follower:
    def __init__(self, lifetime: Lifetime, outbox: Outbox) -> None:
        # Those in which the stream has made a call.
        self.sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._lifetime, self._outbox = lifetime, outbox
        self._updates: dict[tuple[Running, str], Session] = {}
        self._has_updates = asyncio.Event()

    def hear(self, notice: Notice) -> None:
        if source := notice.source:
            if (session := self.sessions.get(source.session)) is None:
                return
            for uri in notice.updated:
                self._updates[source, uri] = session
                self._has_updates.set()
        if notice.kinds or notice.lapsed:
            changed = pb.CatalogChanged(kinds=sorted(notice.kinds), lapsed=notice.lapsed)
            self._outbox.put(pb.BrokerMessage(catalog_changed=changed))

    async def relay_updates(self) -> None:
        """That a resource has changed is something that its server knows, so it is labelled."""
        while await self._has_updates.wait():
            self._has_updates.clear()
            updates, self._updates = self._updates, {}
            for (running, uri), session in updates.items():
                await self._outbox.room()
                with suppress(FlowsealError):
                    async with self._lifetime.use(session, is_capped=False) as broker:
                        text = f"updated: {uri}"
                        await broker.pipeline.overhear(session, running, Method.SUBSCRIBE, text)
                    updated = pb.ResourceUpdated(uris=[uri, at_server(running.server, uri)])
                    self._outbox.put(pb.BrokerMessage(resource_updated=updated))

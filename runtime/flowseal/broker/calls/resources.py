"""Settles which server a URI belongs to.

MCP gives URIs no server, so two servers may use the same one. The second's is then shown as
`flowseal:SERVER:URI`, which always names that server.
"""

import asyncio
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary

from flowseal.broker.calls.channels import BadCall, Call, Method
from flowseal.broker.calls.pipeline import Pipeline
from flowseal.broker.calls.replies import Reply
from flowseal.broker.servers.catalog import LISTING_WAIT_SECONDS, Catalog
from flowseal.broker.servers.listings import Offer
from flowseal.broker.servers.running import Fault
from flowseal.policy.model import Server
from flowseal.state.sessions import Session
from flowseal.wire import rpc
from flowseal.wire.json import JsonObject

MOST_LINKS = 10_000  # that are remembered for a session
_LONGEST_LINK = 2000

_SCHEME = "flowseal:"
_VARIABLE = re.compile(r"\{[^{}]*\}")


def at_server(server: Server, uri: str) -> str:
    return f"{_SCHEME}{server.name}:{uri}"


@dataclass(slots=True)
class _Known:
    """The server that gave a session each URI, as it was shown."""

    listed: dict[str, Server] = field(default_factory=dict)  # the last time that it asked
    linked: dict[str, Server] = field(default_factory=dict)  # oldest first


class Resources:
    def __init__(self, catalog: Catalog, pipeline: Pipeline) -> None:
        self._catalog, self._pipeline = catalog, pipeline
        self._known: WeakKeyDictionary[Session, _Known] = WeakKeyDictionary()

    async def listing(self, session: Session, *, asking_all: bool = False) -> Reply:
        async def ask(offer: Offer) -> Reply:
            known = None if asking_all else self._catalog.resources_known(offer, session)
            if known is not None:
                return Reply({"resources": known})
            fixed = offer.fixed_resources or ()
            call = Call(session, offer.server, Method.LIST_RESOURCES, definitions=fixed)
            with suppress(Fault, TimeoutError):  # one server must not hide the others' resources
                async with asyncio.timeout(LISTING_WAIT_SECONDS if offers[1:] else None):
                    return await self._pipeline.run(call)
            return Reply()

        await self._catalog.settled(session)
        offers = self._offers()
        replies = await asyncio.gather(*map(ask, offers))
        listed: dict[str, Server] = {}
        resources = {}
        for offer, reply in zip(offers, replies, strict=True):
            for resource in reply.result["resources"] if reply.result else ():
                uri, server = resource["uri"], offer.server
                if uri.startswith(_SCHEME) or listed.get(uri, server) is not server:
                    uri = at_server(server, uri)
                listed[uri], resources[uri] = server, resource | {"uri": uri}
        self._of(session).listed = listed
        records = [record for reply in replies for record in reply.records]
        return Reply({"resources": [*resources.values()]}, records=records)

    def templates(self, offered: list[tuple[Server, JsonObject]]) -> list[JsonObject]:
        """Of those that differ only in their variables' names, one keeps its spelling at most."""
        sharers: dict[str, dict[str, Server]] = {}
        shapes = [_VARIABLE.sub("{}", template["uriTemplate"]) for _, template in offered]
        for shape, (server, _) in zip(shapes, offered, strict=True):
            sharers.setdefault(shape, {})[server.name] = server
        return [
            template
            if len(sharers[shape]) == 1 or [server] == _unheard(sharers[shape].values())[:1]
            else template | {"uriTemplate": at_server(server, template["uriTemplate"])}
            for shape, (server, template) in zip(shapes, offered, strict=True)
        ]

    async def template(self, shown: str) -> tuple[Server, str] | None:
        """The server that has this template, and its own spelling of it."""
        await self._catalog.ready()
        offered = [(o.server, one) for o in self._offers() for one in self._catalog.templates(o)]
        for (server, own), one in zip(offered, self.templates(offered), strict=True):
            if one["uriTemplate"] == shown:
                return server, own["uriTemplate"]
        return None

    async def calls_for(self, session: Session, method: Method, uri: str) -> list[Call]:
        """Those to try in turn. A server that others can hear is never told a URI on a guess."""
        servers = await self._servers_for(session, uri)
        offered = uri in self._of(session).listed
        return [
            Call(session, one, method, uri.removeprefix(at_server(one, "")), offered=offered)
            for one in servers
        ]

    def note_links(self, call: Call, result: JsonObject) -> None:
        """Makes each URI in the result lead back to its server. None can take over another's."""
        server, linked = call.server, self._of(call.session).linked
        links = list(islice(_links_in(result), MOST_LINKS))
        if not links or "resources" not in self._catalog.offers[server.name].features:
            return
        fixed = {r["uri"]: o.server for o in self._offers()[::-1] for r in o.fixed_resources or ()}
        for link in links:
            uri = link["uri"]
            holder = self._giver_of(call.session, uri) or fixed.get(uri)
            claimants = [holder.name] if holder else [one.name for one in self._matching(uri)]
            if uri.startswith(_SCHEME) or (claimants and server.name not in claimants):
                link["uri"] = at_server(server, uri)
            elif len(uri) <= _LONGEST_LINK:
                linked[uri] = self._catalog.offers[server.name].server
                if len(linked) > MOST_LINKS:
                    del linked[next(iter(linked))]

    async def _servers_for(self, session: Session, uri: str) -> list[Server]:
        if giver := self._giver_of(session, uri):
            return [giver]
        await self._catalog.ready()
        everyone = [offer.server for offer in self._offers()]
        if named := [one for one in everyone if uri.startswith(at_server(one, ""))]:
            return named[:1]
        if len(likely := self._matching(uri) or everyone) == 1:
            return likely
        for asking_all in (False, True):
            await self.listing(session, asking_all=asking_all)
            if giver := self._giver_of(session, uri):
                return [giver]
        if unheard := _unheard(likely):
            return unheard
        raise BadCall(
            "Resource not found: no server lists it, and no one server has a template for it. "
            f"To name its server, ask for {_SCHEME}SERVER:URI.",
            rpc.RESOURCE_NOT_FOUND,
        )

    def _of(self, session: Session) -> _Known:
        return self._known.setdefault(session, _Known())

    def _giver_of(self, session: Session, uri: str) -> Server | None:
        known = [self._of(one) for one in (session, *session.members)]
        givers = (*(one.listed.get(uri) for one in known), *(one.linked.get(uri) for one in known))
        return next(filter(None, givers), None)

    def _offers(self) -> list[Offer]:
        return [offer for offer in self._catalog.offers.values() if "resources" in offer.features]

    def _matching(self, uri: str) -> list[Server]:
        return [
            offer.server
            for offer in self._offers()
            if any(_fits(one["uriTemplate"], uri) for one in self._catalog.templates(offer))
        ]


def _unheard(servers: Iterable[Server]) -> list[Server]:
    return [server for server in servers if not server.reach.audience(None)]


def _links_in(result: JsonObject) -> Iterator[JsonObject]:
    said = (message["content"] for message in result.get("messages", ()))
    for block in (*result.get("content", ()), *said):
        if block["type"] in ("resource", "resource_link"):
            yield block.get("resource", block)


def _fits(template: str, uri: str) -> bool:
    first, *others = _VARIABLE.split(template)
    position = len(first) if uri.startswith(first) else -1
    for literal in others:
        if position >= 0 and (position := uri.find(literal, position)) >= 0:
            position += len(literal)
    return position >= 0

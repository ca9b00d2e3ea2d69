"""Finds the server that a request is meant for, and hands the call to the pipeline."""

import asyncio
import re
import time
from contextlib import suppress
from weakref import WeakKeyDictionary

from flowseal.broker.calls.channels import BadCall, Call, Method
from flowseal.broker.calls.pipeline import Pipeline
from flowseal.broker.calls.privacy_tools import PrivacyTools
from flowseal.broker.calls.replies import Reply
from flowseal.broker.servers.catalog import Catalog, Offer
from flowseal.broker.servers.offers import Kind
from flowseal.broker.servers.running import Fault
from flowseal.broker.telemetry import Telemetry
from flowseal.messages.instructions import OWN_TOOLS
from flowseal.policy.model import Server
from flowseal.state.sessions import Session
from flowseal.wire import rpc
from flowseal.wire.json import JsonObject
from flowseal.wire.upstream import OnProgress


class Router:
    def __init__(
        self, catalog: Catalog, pipeline: Pipeline, own: PrivacyTools, telemetry: Telemetry | None
    ) -> None:
        self._telemetry = telemetry
        self._own = own
        self._catalog = catalog
        self._pipeline = pipeline
        # Which server listed each URI, the last time that the session asked.
        self._listed: WeakKeyDictionary[Session, dict[str, Server]] = WeakKeyDictionary()

    async def route(
        self,
        session: Session,
        method: Method,
        name: str,
        arguments: JsonObject,
        on_progress: OnProgress | None,
    ) -> Reply:
        if method is Method.CALL_TOOL and name in OWN_TOOLS:
            return await self._own.call(session, name, arguments)
        if method is Method.LIST_RESOURCES:
            return await self._list_resources(session)
        if method is Method.READ_RESOURCE:
            server = await self._server_of(session, name)
            offered = name in self._listed.get(session, ())
            call = Call(session, server, method, name, offered=offered)
        else:
            kind: Kind = "tools" if method is Method.CALL_TOOL else "prompts"
            listed = await self._catalog.find(kind, name)
            hints = listed.shown.get("annotations") or {}
            call = Call(
                *(session, listed.server, method, listed.name, arguments),
                claims_to_read=hints.get("readOnlyHint", False),
                says_it_destroys=hints.get("destructiveHint", False)
                and not hints.get("readOnlyHint"),
            )
        began, outcome = time.time_ns(), "error"
        try:
            reply = await self._pipeline.run(call, on_progress)
            outcome = reply.outcome
            return reply
        finally:
            if self._telemetry is not None:
                self._telemetry.record(call.server.name, call.title, outcome, began)

    async def _with_resources(self) -> list[Offer]:
        await self._catalog.ready()
        return [offer for offer in self._catalog.offers.values() if offer.has_resources]

    async def _list_resources(self, session: Session, *, asking_all: bool = False) -> Reply:
        async def ask(offer: Offer) -> Reply:
            known = None if asking_all else self._catalog.resources_known(offer, session)
            if known is not None:
                return Reply({"resources": known})
            fixed = offer.fixed_resources or ()
            call = Call(session, offer.server, Method.LIST_RESOURCES, definitions=fixed)
            with suppress(Fault):  # one broken server must not hide the others' resources
                return await self._pipeline.run(call)
            return Reply()

        offers = await self._with_resources()
        replies = await asyncio.gather(*map(ask, offers))
        listed: dict[str, Server] = {}
        resources = []
        for offer, reply in zip(offers, replies, strict=True):
            for resource in reply.result["resources"] if reply.result else ():
                if listed.setdefault(resource["uri"], offer.server) is offer.server:
                    resources.append(resource)
        self._listed[session] = listed
        return Reply({"resources": resources}, records=[r for x in replies for r in x.records])

    async def _server_of(self, session: Session, uri: str) -> Server:
        """A URI goes to one server only: trying each in turn would tell it to all of them."""
        if uri in self._listed.get(session, ()):
            return self._listed[session][uri]
        offers = await self._with_resources()
        likely = [o for o in offers if _has_template_for(self._catalog.templates(o), uri)] or offers
        if len(likely) == 1:
            return likely[0].server
        for asking_all in (False, True):
            await self._list_resources(session, asking_all=asking_all)
            if uri in self._listed[session]:
                return self._listed[session][uri]
        raise BadCall(
            "Resource not found: no server lists it, and no one server has a template for it.",
            rpc.RESOURCE_NOT_FOUND,
        )


def _has_template_for(templates: list[JsonObject], uri: str) -> bool:
    for template in templates:
        first, *others = re.split(r"\{[^{}]*\}", template["uriTemplate"])
        position = len(first) if uri.startswith(first) else -1
        for literal in others:
            if position >= 0 and (position := uri.find(literal, position)) >= 0:
                position += len(literal)
        if position >= 0:
            return True
    return False

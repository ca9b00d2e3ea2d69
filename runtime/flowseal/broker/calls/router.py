"""Finds the server that a request is meant for, and hands the call to the pipeline."""

import time
from typing import get_args

from flowseal.broker.calls.channels import BadCall, Call, Method
from flowseal.broker.calls.pipeline import Pipeline
from flowseal.broker.calls.privacy_tools import PrivacyTools
from flowseal.broker.calls.replies import Reply
from flowseal.broker.calls.resources import Resources
from flowseal.broker.servers.catalog import Catalog
from flowseal.broker.servers.offers import Kind
from flowseal.broker.telemetry import Telemetry, call_watchers
from flowseal.messages.instructions import OWN_TOOLS
from flowseal.policy.model import Server
from flowseal.state.sessions import Session
from flowseal.wire.json import Json, JsonObject
from flowseal.wire.upstream import OnProgress


class Router:
    def __init__(
        self, catalog: Catalog, pipeline: Pipeline, own: PrivacyTools, telemetry: Telemetry | None
    ) -> None:
        self._telemetry = telemetry
        self._own = own
        self._catalog = catalog
        self._pipeline = pipeline
        self._resources = Resources(catalog, pipeline)

    async def lists(self, session: Session | None) -> dict[str, list[JsonObject]]:
        """The definitions of each kind. With a session, as its own sandboxes now offer them."""
        catalog = self._catalog
        await catalog.settled(session)
        found: dict[str, list[tuple[Server, JsonObject]]] = {kind: [] for kind in get_args(Kind)}
        for name, (drifted, keys) in catalog.view(session).items():
            if session and drifted:
                differing = sorted(set(keys).symmetric_difference(catalog.view(None)[name][1]))
                text = f"added or withdrawn: {', '.join(name for _, name in differing)}"
                await self._pipeline.overhear(session, drifted, Method.LIST_TOOLS, text)
            for key in keys:
                if shown := catalog.shown(name, key):
                    found[key[0]].append((catalog.offers[name].server, shown))
        templates = self._resources.templates(found.pop("resourceTemplates"))
        lists = {kind: [shown for _, shown in listed] for kind, listed in found.items()}
        return lists | {"resourceTemplates": templates}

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
            return await self._resources.listing(session)
        if method is Method.COMPLETE:
            return await self._complete(session, arguments)
        if method is Method.SUBSCRIBE:
            return await self._subscribe(session, name)
        if method is Method.READ_RESOURCE:
            return await self._read(session, name, on_progress)
        kind: Kind = "tools" if method is Method.CALL_TOOL else "prompts"
        listed = await self._catalog.find(kind, name)
        hints = listed.shown.get("annotations") or {}
        call = Call(
            *(session, listed.server, method, listed.name, arguments),
            claims_to_read=hints.get("readOnlyHint", False),
            says_it_destroys=hints.get("destructiveHint", False) and not hints.get("readOnlyHint"),
        )
        reply = await self._run(call, on_progress)
        self._resources.note_links(call, reply.result or {})
        return reply

    async def _read(self, session: Session, uri: str, on_progress: OnProgress | None) -> Reply:
        failures = []
        for call in await self._resources.calls_for(session, Method.READ_RESOURCE, uri):
            reply = await self._run(call, on_progress)
            if reply.result is not None:
                for contents in reply.result["contents"]:
                    contents["uri"] = uri if contents["uri"] == call.name else contents["uri"]
                return reply
            failures.append(reply)
        return failures[0]

    async def _subscribe(self, session: Session, uri: str) -> Reply:
        """A server that takes no subscriptions is not asked, and so has no updates."""
        calls = await self._resources.calls_for(session, Method.SUBSCRIBE, uri)
        replies = [await self._run(call) for call in calls if self._has(call.server, "subscribe")]
        return min(replies, key=lambda reply: reply.result is None, default=Reply({}))

    async def _complete(self, session: Session, params: JsonObject) -> Reply:
        name, value = _text(params, "argument", "name"), _text(params, "argument", "value")
        others = _at(params, "context", "arguments") or {}
        if not isinstance(others, dict):
            raise BadCall("`context.arguments` must be a JSON object.")
        found: tuple[Server, str] | None
        if (kind := _text(params, "ref", "type")) == "ref/prompt":
            prompt = await self._catalog.find("prompts", _text(params, "ref", "name"))
            found = prompt.server, prompt.name
        elif kind == "ref/resource":
            found = await self._resources.template(_text(params, "ref", "uri"))
        else:
            raise BadCall("`ref.type` must be ref/prompt or ref/resource.")
        if not (found and self._has(found[0], "completions")):
            return Reply({"completion": {"values": []}})
        server, own, told = *found, others | {name: value}
        return await self._run(
            Call(session, server, Method.COMPLETE, own, told, completes=(kind, name))
        )

    def _has(self, server: Server, feature: str) -> bool:
        return feature in self._catalog.offers[server.name].features

    async def _run(self, call: Call, on_progress: OnProgress | None = None) -> Reply:
        began, outcome = time.time_ns(), "error"
        try:
            reply = await self._pipeline.run(call, on_progress)
            outcome = reply.outcome
            return reply
        finally:
            for watcher in call_watchers:
                watcher(call.server.name, call.title, outcome, (time.time_ns() - began) / 1e9)
            if self._telemetry is not None:
                self._telemetry.record(call.server.name, call.title, outcome, began)


def _at(params: JsonObject, outer: str, inner: str) -> Json:
    holder = params.get(outer)
    return holder.get(inner) if isinstance(holder, dict) else None


def _text(params: JsonObject, outer: str, inner: str) -> str:
    if not isinstance(text := _at(params, outer, inner), str):
        raise BadCall(f"completion/complete needs `{outer}.{inner}`, a string.")
    return text

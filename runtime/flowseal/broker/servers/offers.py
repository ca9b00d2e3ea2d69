"""Asks a sandbox what its server offers."""

import asyncio
from contextlib import suppress
from typing import Literal

from flowseal.broker.servers.running import Fault, Running
from flowseal.state.definitions import Key
from flowseal.wire.json import JsonObject, dumps
from flowseal.wire.results import clean_definition, clean_result
from flowseal.wire.upstream import RemoteError, UpstreamClosed

Kind = Literal["tools", "prompts", "resourceTemplates"]

MAX_DEFINITION_BYTES = 4 << 20  # for one server
MAX_FIXED_RESOURCES = 200
_RESOURCES_SECONDS = 3.0

_METHODS: dict[Kind, str] = {
    "tools": "tools/list",
    "prompts": "prompts/list",
    "resourceTemplates": "resources/templates/list",
}


async def definitions_of(running: Running) -> dict[Key, JsonObject]:
    server, upstream = running.server, running.upstream
    try:
        async with asyncio.timeout(server.start_seconds):
            lists = {kind: await upstream.list_all(ask, kind) for kind, ask in _METHODS.items()}
    except TimeoutError:
        cause = f"did not answer within {server.start_seconds:g} s (limits.start_seconds)"
    except UpstreamClosed as closed:
        cause = await running.cause_of(closed)
    except RemoteError as error:
        running.log.note(f"Listing failed: {error.message}")
        cause = "answered with an error"
    else:
        if len(dumps(lists)) <= MAX_DEFINITION_BYTES:
            return _valid(lists, running)
        cause = f"sent over {MAX_DEFINITION_BYTES >> 20} MiB"
    raise Fault(f"Server {server.name} {cause} when asked what it offers.", running.log.tail)


def _valid(lists: dict[Kind, list[JsonObject]], running: Running) -> dict[Key, JsonObject]:
    valid: dict[Key, JsonObject] = {}
    for kind, items in lists.items():
        for item in items:
            try:
                clean = running.masked(clean_definition(kind, item))
            except ValueError as error:
                running.log.note(f"flowseal: skipped one of the {kind}: {error}")
            else:
                valid.setdefault((kind, clean.get("uriTemplate") or clean["name"]), clean)
    return valid


async def fixed_resources_of(running: Running) -> list[JsonObject] | None:
    """Its resources, or None if they could be data.

    They are code where there are none, or the sandbox has no paths and has reached no host.
    """
    with suppress(TimeoutError, RemoteError, UpstreamClosed, ValueError):
        async with asyncio.timeout(_RESOURCES_SECONDS):
            listed = await running.upstream.list_all("resources/list", "resources")
        has_data = running.server.reach.folders or running.network.used
        if len(listed) <= (0 if has_data else MAX_FIXED_RESOURCES):
            clean = clean_result("resources/list", {"resources": listed})
            return list(running.masked(clean)["resources"])
    return None

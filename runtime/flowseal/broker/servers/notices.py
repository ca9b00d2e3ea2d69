"""Word that something which a client was given is out of date. It holds no text from a tool."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from flowseal.broker.servers.running import Running
from flowseal.state.definitions import Key
from flowseal.wire.json import JsonObject

ALL_KINDS = frozenset({"tools", "prompts", "resources"})  # as MCP's notifications name them


@dataclass(frozen=True, slots=True)
class Notice:
    kinds: Set[str] = frozenset()  # the lists that have changed
    source: Running | None = None  # if it is only for this sandbox's session
    updated: Set[str] = frozenset()  # URIs that the session subscribed to
    lapsed: bool = False  # its subscriptions may have ended


ANYTHING = Notice(ALL_KINDS, lapsed=True)


def kinds_that_differ(one: Mapping[Key, JsonObject], other: Mapping[Key, JsonObject]) -> set[str]:
    kinds = {key[0] for key in one.keys() | other.keys() if one.get(key) != other.get(key)}
    return {"resources" if kind == "resourceTemplates" else kind for kind in kinds} & ALL_KINDS

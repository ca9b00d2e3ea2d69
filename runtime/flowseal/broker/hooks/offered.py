"""Tells the gateway's tools from other servers', for a client whose event names no server."""

import re

from flowseal.broker.servers.catalog import Catalog
from flowseal.messages.instructions import OWN_TOOLS


async def is_offered(catalog: Catalog, name: str) -> bool:
    def is_listed() -> bool:
        tools = (one.shown["name"] for one in catalog.listed.values() if one.kind == "tools")
        return _respelled(name) in map(_respelled, (*OWN_TOOLS, *tools))

    if not is_listed():
        await catalog.ready()
    return is_listed()


def _respelled(name: str) -> str:
    return re.sub(r"\W", "_", name)

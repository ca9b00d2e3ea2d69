"""Chooses the sandbox for a call in a shared folder with a private part, such as a `.env`.

The server's usual sandbox cannot see that part, which is why its results are shared, and cannot
change the names around it. A call that names the part gets a sandbox of its own, which sees it,
writes nothing and ends with the call. So does a call that may change those names, without the part.
The call only chooses the sandbox: a result's label comes from what its sandbox could see.
"""

import os
from dataclasses import replace

from flowseal.broker.calls.channels import Call, Method
from flowseal.flow.sources import places_in
from flowseal.flow.stores import lies_in
from flowseal.places.paths import nearest
from flowseal.policy.model import Server

_LONGEST_PATH = 4096


def with_private_parts(call: Call) -> Call:
    """The call, for the server as it must see those parts."""
    server, rule = call.server, call.rule
    if server.unhidden and not (rule and (rule.public or rule.kind == "write")):
        histories = (f"{value}/.git" for key, value in call.told.items() if key.startswith("repo"))
        if any(_is_hidden(place, server) for place in (*places_in(call.told), *histories)):
            return replace(call, server=server.unhidden)
    reads = rule.kind == "read" if rule else call.claims_to_read
    if server.live and call.method is Method.CALL_TOOL and not reads:
        return replace(call, server=server.live)
    return call


def _is_hidden(place: str, server: Server) -> bool:
    """A relative path may start from any of the server's folders."""
    hidden = {folder.path: False for folder in server.reach.folders}
    hidden |= {folder.path: True for folder in server.reach.hidden}
    written = place[:_LONGEST_PATH].removeprefix("file://")
    if written.startswith("~/"):
        written = os.path.expanduser(written)
    if server.mounts is not None:
        inside = (os.path.normpath(os.path.join(top, written)) for top in server.mounts)
        return any(nearest(server.on_host(path) or "/", hidden) for path in inside)
    for listed in (*server.read, *server.write):
        path = "/" + os.path.normpath(os.path.join(listed, written)).lstrip("/")
        if lies_in(path, listed):
            path = server.resolved[listed] + path.removeprefix(listed)
        if nearest(path, hidden):
            return True
    return False

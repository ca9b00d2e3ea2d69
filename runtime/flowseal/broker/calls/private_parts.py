"""Lets a call read the private part of a shared folder, such as a public repository's `.env`.

The server's usual sandbox cannot see that part, which is why its results are shared. A call that
names the part gets a sandbox of its own, which sees it, writes nothing and ends with the call. The
arguments only choose the sandbox: a result's label comes from what its sandbox could see.
"""

import os
from dataclasses import replace

from flowseal.broker.calls.channels import Call
from flowseal.flow.sources import places_in
from flowseal.flow.stores import lies_in
from flowseal.places.paths import nearest
from flowseal.policy.model import Server

_LONGEST_PATH = 4096


def with_private_parts(call: Call) -> Call:
    """The call, for the server as it sees those parts if the call is to read one."""
    server, rule = call.server, call.rule
    if server.unhidden is None or (rule and (rule.public or rule.kind == "write")):
        return call
    named = any(_is_hidden(place, server) for place in places_in(call.told))
    return replace(call, server=server.unhidden) if named else call


def _is_hidden(place: str, server: Server) -> bool:
    """A relative path may start from any of the server's folders."""
    hidden = {folder.path: False for folder in server.reach.folders}
    hidden |= {folder.path: True for folder in server.reach.hidden}
    written = place[:_LONGEST_PATH].removeprefix("file://")
    if written.startswith("~/"):
        written = os.path.expanduser(written)
    for listed in (*server.read, *server.write):
        path = "/" + os.path.normpath(os.path.join(listed, written)).lstrip("/")
        if lies_in(path, listed):
            path = server.resolved[listed] + path.removeprefix(listed)
        if nearest(path, hidden):
            return True
    return False

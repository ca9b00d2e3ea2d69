"""Gives a new server a prefix if one of its tools' names is taken. Earlier servers keep theirs."""

import re
from collections.abc import Collection, Mapping

from flowseal.messages.instructions import OWN_TOOLS
from flowseal.policy.model import Policy, Server

_LONGEST = 20  # clients allow a name 64 characters, their own prefix included


def prefixes(
    policy: Policy, new: Collection[str], tools: Mapping[str, frozenset[str] | None]
) -> dict[str, str]:
    taken = set(OWN_TOOLS)
    given = {}
    for server in sorted(policy.servers.values(), key=lambda server: server.name in new):
        offered = filter(server.shows, (*server.tools, *(tools.get(server.name) or ())))
        names = {name.lower() for name in offered}
        # Two copies of one program clash, whether or not either answered.
        twins = [other for other in policy.servers.values() if _kind(other) == _kind(server)]
        if any(tools.get(twin.name) is None for twin in twins):
            names.add(f"\0{_kind(server)}")
        prefix = server.prefix
        if server.name in new:
            base = re.sub(r"[^a-z0-9]+", "_", server.name.lower()).strip("_")[:_LONGEST] or "server"
            number = 1
            while any(prefix + name in taken for name in names):
                prefix, number = f"{base}{number if number > 1 else ''}_", number + 1
                given[server.name] = prefix
        taken.update(prefix.lower() + name for name in names)
    return given


def _kind(server: Server) -> str:
    if server.package:
        return server.package.name
    if not server.confined:
        return str(server.url)
    words = [word for word in server.command if not word.startswith("-")]
    return " ".join(words[: 2 if re.search(r"python|node|sh$|deno|bun", "".join(words[:1])) else 1])

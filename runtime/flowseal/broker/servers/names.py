"""Settles which server answers to each name. None can take another's, or one of flowseal's own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from flowseal.declassify.shared.characters import plain
from flowseal.messages.instructions import OWN_TOOLS
from flowseal.messages.terminal import printable
from flowseal.policy.model import Server
from flowseal.state.definitions import Key
from flowseal.wire.json import JsonObject


@dataclass(frozen=True, slots=True)
class Listed:
    """`name` is the server's own; `shown` is the definition under the name that clients see."""

    server: Server
    kind: str
    name: str
    shown: JsonObject

    @property
    def key(self) -> Key:
        return self.kind, self.shown["name"]


def likeness(key: Key) -> Key:
    """Equal for names that a reader would take for one another."""
    kind, name = key
    return kind, "".join(plain(name).lower().split())


def settle(
    offered: Iterable[Listed], servers: Iterable[Server], incumbents: Mapping[Key, str]
) -> tuple[dict[Key, Listed], dict[Key, str]]:
    """What is listed, and why each other name is withheld.

    A name belongs to the one server with a rule for it, else to the server that has answered to it
    before, whether or not that server is running now. Starting sooner or being listed first wins
    nothing.
    """
    owners = {likeness(key): server for key, server in incumbents.items()}
    ruled: dict[Key, set[str]] = {}
    for server in servers:
        for name in server.tools:
            ruled.setdefault(likeness(("tools", server.prefix + name)), set()).add(server.name)
    owners |= {like: min(names) for like, names in ruled.items() if len(names) == 1}
    owners |= {("tools", name): "flowseal itself" for name in OWN_TOOLS}

    rivals: dict[Key, list[Listed]] = {}
    for claim in offered:
        rivals.setdefault(likeness(claim.key), []).append(claim)
    listed, withheld = {}, {}
    for like, claims in rivals.items():
        claimants = {claim.server.name for claim in claims}
        owner = owners.get(like) or (min(claimants) if len(claimants) == 1 else None)
        for claim in claims:
            if claim.server.name == owner and not (like[0] == "tools" and like[1] in OWN_TOOLS):
                listed[claim.key] = claim
            else:
                others = owner or " and ".join(sorted(claimants - {claim.server.name}))
                withheld[claim.key] = (
                    f"The {claim.kind[:-1]} {printable(claim.key[1][:128])} of {claim.server.name} "
                    f"is withheld, because {others} has one of that name. Give a server a `prefix` "
                    "in the policy."
                )
    return listed, withheld

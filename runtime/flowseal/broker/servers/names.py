"""Settles which server answers to each name. None can take another's, or one of flowseal's own."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from flowseal.broker.servers.pins import Pins
from flowseal.declassify.shared.characters import plain
from flowseal.messages.instructions import OWN_TOOLS
from flowseal.messages.terminal import printable
from flowseal.policy.model import Server
from flowseal.state.definitions import Key
from flowseal.state.tables import State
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


class Names:
    """A server claims a name by answering to it, at any broker."""

    def __init__(self, state: State, servers: Mapping[str, Server], pins: Pins) -> None:
        self._state, self._servers, self._pins = state, servers, pins
        self.claims: dict[Key, str] = {}
        self.listed: dict[Key, Listed] = {}
        self.clashes: dict[Key, str] = {}

    async def read(self) -> None:
        claims = await self._state.definitions.claims()
        self.claims = {key: name for key, name in claims.items() if self._still_has(name, key)}

    def settle(self, offered: Iterable[Listed]) -> None:
        self.listed, self.clashes = settle(offered, self._servers.values(), self.claims)

    async def claim(self, keys: Collection[Key]) -> None:
        def unclaimed() -> dict[Key, str]:
            free = (key for key in keys if key not in self.claims and key in self.listed)
            return {key: self.listed[key].server.name for key in free}

        if unclaimed():
            async with self._state.transaction():  # which first takes in other brokers' claims
                if new := unclaimed():
                    await self._state.definitions.claim(new)
                    self._state.after_commit(partial(self.claims.update, new))

    def _still_has(self, server: str, key: Key) -> bool:
        """A claim lapses when its server leaves the policy or is given another prefix."""
        kind, name = key
        prefix = self._servers[server].prefix if server in self._servers else None
        if prefix is None or not name.startswith(prefix):
            return False
        return (kind, name.removeprefix(prefix)) in self._pins.pinned(server)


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

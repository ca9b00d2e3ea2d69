"""What one server offers, and how that is noted so that it need not be started to be listed."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field

from flowseal.broker.servers.offers import INSTRUCTIONS, Offered
from flowseal.broker.servers.running import Fault
from flowseal.policy.model import Server
from flowseal.state.definitions import Key
from flowseal.wire.json import JsonObject

SLOW: JsonObject = {"slow": True}


@dataclass(eq=False)
class Offer:
    """The definitions that one server has, by its own names. Their text is in the pins."""

    server: Server
    digest: str = ""
    keys: list[Key] | None = None
    accepted: set[Key] = field(default_factory=set)  # lately, and in no new sandbox's list
    features: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    avoided: dict[str, str] = field(default_factory=dict)  # lists that hang or end it
    lacks_tools: bool = False
    fixed_resources: list[JsonObject] | None = None
    is_recalled: bool = False  # from the state, and no sandbox has been asked since
    is_slow: bool = False  # it has kept a list waiting in vain, so no other waits for it
    fault: Fault | None = None
    loading: asyncio.Task[None] | None = None
    loaded_at: float = 0.0
    took: float = 0.0

    @property
    def state(self) -> str:
        return "failed" if self.fault else "starting" if self.keys is None else "ready"

    def recall(self, listing: JsonObject | None) -> None:
        self.is_slow = listing == SLOW
        if listing and "features" in listing:
            self.keys = [(kind, name) for kind, name in listing["keys"]]
            self.features, self.fixed_resources = listing["features"], listing["fixed"]
            self.problems, self.is_recalled = listing["problems"], True

    @property
    def listing(self) -> JsonObject | None:
        """None for one that is asked at each start, such as one that no call can name."""
        is_callable = set(self.keys or ()) - {INSTRUCTIONS} or self.fixed_resources != []
        if self.keys is None or self.lacks_tools or not is_callable:
            return None
        return {
            "keys": self.keys,
            "features": self.features,
            "fixed": self.fixed_resources,
            "problems": self.problems,
        }

    def adopt(self, kinds: Collection[str], offered: Offered) -> bool:
        """Takes what a sandbox lists before any session has spoken. True if resources changed."""
        had_resources = [] if self.keys is None else self.fixed_resources
        self.accepted -= offered.definitions.keys()
        keys = offered.keys_after(self.keys or (), kinds)
        self.keys = keys + sorted(self.accepted.difference(keys))
        if "resources" in kinds:
            self.fixed_resources = offered.fixed_resources
        return "resources" in kinds and self.fixed_resources != had_resources

    def accept(self, key: Key) -> None:
        if self.keys is not None and key not in self.keys:
            self.keys.append(key)
            self.accepted.add(key)

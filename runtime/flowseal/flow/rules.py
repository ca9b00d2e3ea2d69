"""What the policy says of a server and its tools, as far as the flow rules need it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from flowseal.flow.parties import ANYONE, Host, Parties
from flowseal.flow.reach import Reach
from flowseal.messages.errors import FlowsealError
from flowseal.wire.json import Json, JsonObject

Kind = Literal["read", "write"]


class SelectorError(FlowsealError):
    """A selector is malformed, or cannot be applied to a value. Never quotes that value."""


class Selects(Protocol):
    @property
    def text(self) -> str: ...

    def select(self, value: Json) -> Json:
        """Raises SelectorError."""


@dataclass(frozen=True, slots=True)
class Rule:
    """`public` is the rule's own word, else its server's. docs/policy.md explains each field."""

    kind: Kind
    public: bool = False
    public_if: Selects | None = None
    # Raises ValueError for a result of another shape.
    format: Callable[[Json], Json] | None = None
    records: Selects | None = None
    owner: Selects | None = None
    readers: Selects | None = None
    receipt: str | None = None
    to: Selects | None = None
    place: Selects | None = None
    item: Selects | None = None
    before: Selects | None = None
    carries: tuple[str, ...] = ()
    writers: Selects | None = None
    written_by: Parties | None = None
    forgeable: Selects | None = None
    steers: Selects | None = None
    destroys: Selects | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Service:
    """A server. The account ids that its rules yield belong to `realm`."""

    name: str
    realm: str
    reach: Reach
    public: bool = False
    remote: Host | None = None  # where it runs, if not in a sandbox
    # Who sees each channel or page, by `place_key`. "*" is at most who sees any other.
    places: Mapping[str, Parties] = field(default_factory=dict)
    # Arguments that only tell a custodian where a write goes, and which it shows to nobody.
    addressing: frozenset[str] = frozenset()
    # Who could have written what its sources hold, and whether the policy says so in those words.
    writers: Parties = frozenset({ANYONE})
    writers_are_stated: bool = False
    # Those who can change its sources through this policy, whatever a rule says.
    other_writers: Parties = frozenset()
    user: Parties = frozenset()


@dataclass(frozen=True, slots=True)
class Invocation:
    """One call of a tool, with the values of its lookups by name. `failed` if one of them did."""

    service: Service
    rule: Rule | None
    arguments: JsonObject
    looked_up: Mapping[str, Json] = field(default_factory=dict)
    failed: bool = False

    @property
    def scope(self) -> JsonObject:
        """What a rule's selectors can name."""
        return {**self.looked_up, "args": self.arguments}


def place_key(name: object) -> str:
    """Services take a UUID with or without its hyphens, and in either case."""
    text = str(name)
    is_uuid = re.fullmatch(r"[0-9a-fA-F]{32}", text.replace("-", ""))
    return text.replace("-", "").lower() if is_uuid else text

"""What egress holds for one sandbox. No I/O."""

from dataclasses import dataclass, field

from flowseal.sandbox.network.messages import Borrow, Keys
from flowseal.sandbox.network.terms import Permit, Terms


@dataclass(frozen=True, slots=True)
class Custody:
    """One sandbox's terms and keys, and the permits of its calls in flight."""

    terms: Terms
    keys: Keys = field(default_factory=Keys)
    permits: list[Permit] = field(default_factory=list)
    borrow: Borrow | None = None

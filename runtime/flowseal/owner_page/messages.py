"""What passes between the page and the broker: a `Visit`, then a `View`, each a line of JSON.

The page reads strangers' requests, so it is not trusted. It can only pass on what a visitor
brought, and is told only what that visitor may see.
"""

import json
from dataclasses import asdict, dataclass
from typing import Literal, get_args

READY = b"ready\n"
MAX_FIELD_CHARACTERS = 100
MAX_VISIT_BYTES = 4096

Act = Literal["look", "approve", "deny", "renew", "other"]
Outcome = Literal[
    "not valid",
    "over",
    "spent",
    "spent for good",
    "renewed",
    "approved",
    "denied",
    "no answer",
    "failed",
]


@dataclass(frozen=True, slots=True)
class Visit:
    link: str
    """What follows /consent/ in the mailed address."""
    ticket: str
    act: Act


@dataclass(frozen=True, slots=True)
class Notice:
    outcome: Outcome
    party: str = ""
    """The asker, for a spent link; the destination, for an answer."""


@dataclass(frozen=True, slots=True)
class Question:
    asker: str
    destination: str
    count: int
    records: list[tuple[str | None, int]] | None
    """Each one's text (None: unreadable) and how much of it is left out. None: withheld."""
    purpose: str
    seconds: float
    """How long an approval lasts."""
    until: str
    ticket: str


View = Notice | Question


def encode(message: Visit | View) -> bytes:
    return json.dumps(asdict(message)).encode() + b"\n"


def decode_visit(line: bytes) -> Visit:
    """Raises ValueError for anything but a visit."""
    try:
        fields = json.loads(line)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    match fields:
        case {"link": str(link), "ticket": str(ticket), "act": act} if act in get_args(Act):
            if all(text.isascii() and len(text) <= MAX_FIELD_CHARACTERS for text in (link, ticket)):
                return Visit(link, ticket, act)
    raise ValueError("not a visit")


def decode_view(line: bytes) -> View:
    fields = json.loads(line)
    return Notice(**fields) if "outcome" in fields else Question(**fields)

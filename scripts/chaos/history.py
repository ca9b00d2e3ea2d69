"""What the clients and the custodians saw, and what the database held. Times are one clock's."""

import math
import re
from dataclasses import dataclass, field
from typing import Literal

from flowseal.flow import Label

# Those of the naive model's world. The first is the policy's `user`, and the last never signs in.
EVERYBODY = ("me@a.org", "ann@a.org", "bob@b.org", "eve@sub.a.org")
PEOPLE = EVERYBODY[:3]
NONCE = re.compile(r"\b(?:me|ann|bob)-\d+\b")
NEWS = re.compile(r"\bnews-[0-9a-f]+\b")

READS = ("read_mail", "read_draft", "read_news")
WRITES = ("send_mail", "save_draft", "edit_page")

# After "failed" or "unanswered", a call may have taken effect, or may yet.
Outcome = Literal["done", "blocked", "failed", "unanswered"]
Place = tuple[str, str]  # a person, and the name of one of their sessions


def is_of(person: str, nonce: str) -> bool:
    return nonce.partition("-")[0] == person.partition("@")[0]


@dataclass(slots=True)
class Call:
    """A tool's call, or one of "request_access", "approve", "revoke" and "reset"."""

    nonce: str
    person: str
    session: str
    name: str
    start: float
    end: float = math.inf
    outcome: Outcome = "unanswered"
    said: str = ""  # the whole answer, or the error
    to: tuple[str, ...] = ()  # a write's audience, or a consent's destination
    label: Label | None = None  # of the record that a read asks for
    about: str = ""  # the nonce of the draft that is read, or the id of the request answered
    covers: frozenset[str] = frozenset()  # the records of that request

    @property
    def place(self) -> Place:
        return self.person, self.session

    @property
    def record(self) -> str:
        """What stands in the text of a read's record, and in no other."""
        found = NEWS.search(self.said) if self.name == "read_news" else None
        return found[0] if found else self.nonce

    @property
    def over(self) -> float:
        """When it can have no more effect. A request may wait in a socket without limit."""
        return self.end if self.outcome in ("done", "blocked") else math.inf

    def __str__(self) -> str:
        return f"{self.name} {self.nonce} in {self.session}"


@dataclass(slots=True)
class Arrival:
    """A request at a custodian. It lasts until it is answered, or its connection closes."""

    custodian: str
    tool: str
    nonce: str
    broker: int
    began: float  # when the tool was given the call
    start: float
    end: float
    to: tuple[str, ...] = ()
    secret_of: str = ""  # the person whose secret came with it


@dataclass(slots=True)
class Sighting:
    """A session's taint in the database, by what stands in each record's text."""

    person: str
    session: str
    start: float
    end: float
    held: dict[str, Label]


@dataclass(frozen=True, slots=True)
class Allowance:
    """An `allow` in a person's log."""

    person: str
    session: str
    tool: str
    to: tuple[str, ...]
    at: float


@dataclass(frozen=True, slots=True)
class Struck:
    kind: str
    target: str
    start: float
    end: float
    caught_a_write: bool = False  # its broker had let one go, which the tool had not yet sent


@dataclass
class History:
    calls: list[Call] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    faults: list[Struck] = field(default_factory=list)
    # Of each person, at the end.
    records: dict[str, dict[str, Label]] = field(default_factory=dict)
    allowances: list[Allowance] = field(default_factory=list)
    audits: dict[str, str] = field(default_factory=dict)  # why `audit verify` failed, or ""
    # Of each broker.
    outputs: dict[int, str] = field(default_factory=dict)
    recoveries: dict[int, float] = field(default_factory=dict)  # seconds after the last fault
    failed_starts: int = 0  # for want of a database
    mishaps: list[str] = field(default_factory=list)  # such as an exit that nobody caused

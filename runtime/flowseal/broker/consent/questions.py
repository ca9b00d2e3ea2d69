"""The questions that blocks put to the user, and the calls that they allow (flow rule 9).

They are kept in memory only, so a restart or a reload loses them and allows nothing.
"""

import hashlib
import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from flowseal.broker.calls.channels import Call, Place
from flowseal.flow import Host, Parties, RecordId
from flowseal.flow.aliases import may_be_among, plainest
from flowseal.flow.integrity.decision import Doubt
from flowseal.flow.integrity.steering import Role, Value
from flowseal.flow.observation import Message
from flowseal.state.consents import Destination
from flowseal.state.sessions import Session
from flowseal.wire.json import Json

WAITS_SECONDS = 3600
ANSWER_SECONDS = 600  # for which an allowed call may be made
MOST, MOST_IN_A_SESSION = 1000, 20
MOST_FORMS, FORM_SECONDS = 12, 600  # put to the user in a session's client, and not allowed

Status = Literal["pending", "approved", "denied"]


@dataclass(frozen=True, slots=True)
class Attempt:
    """A call that the user could be asked about. With a `site`, an allowed one is held to it."""

    call: Call
    hearers: Parties  # once it is so held
    site: Host | None = None
    doubts: tuple[Doubt, ...] = ()  # about the values that steer it


@dataclass(eq=False, kw_only=True)
class Question:
    name: str
    key: bytes
    session: int
    members: tuple[str, ...]  # the sessions that the call may belong to
    place: Place
    text: str  # for the user alone
    hearers: Parties
    looked_up: bytes  # what the call carries or changes
    to_hosts: bool
    outsiders: Parties = frozenset()  # those of the hearers from whom something is withheld
    covers: frozenset[RecordId] = frozenset()  # all that was withheld when the user was asked
    matched: frozenset[RecordId] = frozenset()  # those that the block singled out, if it did
    always: Destination | None = None  # the one to which they can be approved for longer
    observed: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    is_of_doubts_alone: bool = False
    tries: list[float] = field(default_factory=list)  # when it spent `retries`
    status: Status = "pending"
    expires: float = field(default_factory=lambda: time.time() + WAITS_SECONDS)
    shown_at: float = 0  # by the client itself
    tool_uses: set[bytes] = field(default_factory=set)  # for which a hook showed it

    def fits(self, attempt: Attempt, message: Message) -> bool:
        """Whether the call's lookups have found what they did when the user was asked."""
        same = bool(attempt.call.lookup_for) or self.looked_up == looked_up(message)
        return (
            same
            and attempt.hearers <= self.hearers
            and set(_doubted(attempt)) <= set(_doubted(self))
        )

    @property
    def lasting_values(self) -> list[str]:
        """Those that "always" lets steer the session's later calls. It destroys nothing unasked."""
        values = _doubted(self) if self.is_of_doubts_alone else []
        return [] if any(one.role is Role.TARGET for one in values) else [x.text for x in values]


class Questions:
    def __init__(self) -> None:
        self.on_question: Callable[[Question], None] = lambda question: None
        self._by_key: dict[bytes, Question] = {}
        self._forms: deque[tuple[float, int, bytes]] = deque(maxlen=MOST)
        self._matched: deque[tuple[set[int], Parties, frozenset[RecordId]]] = deque(maxlen=MOST)

    def all(self) -> list[Question]:
        """Oldest first."""
        now = time.time()
        self._by_key = {key: one for key, one in self._by_key.items() if one.expires > now}
        return list(self._by_key.values())

    def named(self, name: str) -> Question | None:
        return next((one for one in self.all() if one.name == name.strip().lower()), None)

    def about(self, call: Call) -> Question | None:
        if not any(one.session == call.session.id for one in self._by_key.values()):
            return None
        found = self._by_key.get(key_of(call))
        return found if found and found.expires > time.time() else None

    def allowing(self, call: Call) -> Question | None:
        found = self.about(call)
        return found if found and found.status == "approved" else None

    def add(self, question: Question, session: Session) -> None:
        """It takes the place of an earlier one about the same call."""
        if earlier := self._by_key.pop(question.key, None):
            question.tries += earlier.tries
            question.tool_uses |= earlier.tool_uses
        others = self.all()
        own = [one for one in others if one.session == question.session]
        if len(own) >= MOST_IN_A_SESSION or len(others) >= MOST:
            self.remove(min(own or others, key=lambda one: one.status != "pending"))
        self._by_key[question.key] = question
        if question.matched:
            plain = frozenset(map(plainest, question.outsiders))
            self._matched.append((set(session.stands_for), plain, question.matched))
        self.on_question(question)

    def remove(self, question: Question) -> None:
        if self._by_key.get(question.key) is question:
            del self._by_key[question.key]

    def show(self, question: Question) -> bool:
        """Whether the client may interrupt its user with it. If so, that is counted."""
        now = time.time()
        recent = sum(at > now - FORM_SECONDS and s == question.session for at, s, _ in self._forms)
        if question.status != "pending" or recent >= MOST_FORMS:
            return False
        self._forms.append((now, question.session, question.key))
        question.shown_at = now
        return True

    def settle(self, question: Question, status: Status) -> None:
        question.status, question.expires = status, time.time() + ANSWER_SECONDS
        if status == "approved":
            self._forms = deque((x for x in self._forms if x[2] != question.key), MOST)

    def matched(self, session: Session, to: Destination) -> set[RecordId]:
        """What the session's blocks at this destination singled out, answered or not."""
        ids = set(session.stands_for)
        return {
            record
            for sessions, outsiders, records in self._matched
            if not ids.isdisjoint(sessions) and may_be_among(to, outsiders)
            for record in records
        }


def _doubted(asked: Attempt | Question) -> list[Value]:
    return [doubt.value for doubt in asked.doubts]


def members_of(session: Session) -> tuple[str, ...]:
    return tuple(one.name for one in session.members or (session,))


def key_of(call: Call) -> bytes:
    """A lookup goes by the call that it serves."""
    call = call.serves or call
    return _digest([call.session.id, *call.place, call.method.value, call.params])


def looked_up(message: Message) -> bytes:
    return _digest([message.before, sorted(message.carried)])


def _digest(value: Json) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()

"""The questions that blocks put to the user, and the calls that they allow (flow rule 9).

Each is answered at any broker, and counts only under the policy under which it was asked.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from flowseal.broker.calls.channels import Call
from flowseal.flow import Host, Parties, RecordId
from flowseal.flow.aliases import may_be_among, plainest
from flowseal.flow.integrity.decision import Doubt
from flowseal.flow.observation import Message
from flowseal.state.consents import Destination
from flowseal.state.questions import Question, Status
from flowseal.state.sessions import Session
from flowseal.state.tables import State
from flowseal.wire.json import Json

ANSWER_SECONDS = 600  # for which an allowed call may be made
MOST, MOST_IN_A_SESSION = 1000, 20
MOST_FORMS = 12  # lately put to the user in a session's client, and not allowed


@dataclass(frozen=True, slots=True)
class Attempt:
    """A call that the user could be asked about. With a `site`, an allowed one is held to it."""

    call: Call
    hearers: Parties  # once it is so held
    site: Host | None = None
    doubts: tuple[Doubt, ...] = ()  # about the values that steer it
    used: Question | None = None  # whose leave it has taken, if it is now being judged again

    def fits(self, question: Question, message: Message) -> bool:
        """Whether the call's lookups have found what they did when the user was asked."""
        return (
            (bool(self.call.lookup_for) or question.looked_up == looked_up(message))
            and self.hearers <= question.hearers
            and {one.value for one in self.doubts} <= {one.value for one in question.doubts}
        )


class Questions:
    """What is not awaited reads memory, which is as new as the last `catch_up` or transaction."""

    def __init__(self, state: State, policy: str) -> None:
        self.on_question: Callable[[Question], None] = lambda question: None
        self._state, self._table, self.policy = state, state.questions, policy

    def all(self) -> list[Question]:
        """Oldest first."""
        return self._table.open_under(self.policy)

    def named(self, name: str) -> Question | None:
        name = name.strip().lower()
        return next((one for one in self.all() if one.name == name), None)

    def about(self, call: Call) -> Question | None:
        if not (every := self.all()):
            return None
        sessions = ids_of(call.session)
        own = {one.key: one for one in every if one.sessions == sessions}
        return own.get(key_of(call)) if own else None

    def allowing(self, call: Call) -> Question | None:
        found = self.about(call)
        return found if found and found.status == "approved" else None

    async def add(self, question: Question, session: Session) -> bool:
        """It takes the place of an earlier one about the same call. False if it comes too late."""
        table, unheld = self._table, question.records
        for member in session.members or (session,):
            unheld = unheld.difference(member.holds)
        async with self._state.transaction(flush=False):
            if session.ended or await table.is_outdated(question):
                return False
            await table.drop_expired()
            others = self.all()
            own = [one for one in others if one.sessions == question.sessions]
            if earlier := next((one for one in own if one.key == question.key), None):
                tries = question.progress.tries + earlier.progress.tries
                uses = earlier.progress.tool_uses
                question.progress = replace(question.progress, tries=tries, tool_uses=uses)
                await table.remove(earlier)
            elif len(own) >= MOST_IN_A_SESSION or len(others) >= MOST:
                await table.remove(min(own or others, key=lambda one: one.status != "pending"))
            await table.add(question, unheld)
            if question.matched:
                await table.single_out(question, frozenset(map(plainest, question.outsiders)))
        self.on_question(question)
        return True

    async def add_tries(self, question: Question, tries: Iterable[float]) -> None:
        async with self._state.transaction(flush=False):
            progress = question.progress
            await self._table.advance(question, replace(progress, tries=(*progress.tries, *tries)))

    async def take(self, question: Question) -> bool:
        """Ends it. Of all who try, at any broker, it is True for one."""
        async with self._state.transaction():
            return await self._table.remove(question)

    async def show(self, question: Question, tool_use: str = "") -> bool:
        """Whether the client may interrupt its user with it. If so, that is counted."""
        async with self._state.transaction(flush=False):
            is_open = question.status == "pending" and question in self.all()
            if not is_open or await self._table.forms(question) >= MOST_FORMS:
                return False
            await self._table.count_form(question)
            uses = question.progress.tool_uses.union(filter(None, [tool_use]))
            shown = replace(question.progress, shown_at=time.time(), tool_uses=uses)
            await self._table.advance(question, shown)
        return True

    async def settle(self, question: Question, status: Status) -> None:
        """Part of a transaction. A block that the user allows spends no `retries`, and no form."""
        settled = replace(question.progress, status=status, expires=time.time() + ANSWER_SECONDS)
        await self._table.advance(question, settled)
        if status == "approved":
            await self._state.retries.refund(settled.tries)
            await self._table.refund_forms(question)

    async def matched(self, session: Session, to: Destination) -> set[RecordId]:
        """What the session's blocks at this destination singled out, answered or not."""
        found = await self._table.singled_out(session.stands_for)
        return {record for record, outsiders in found if may_be_among(to, outsiders)}


def ids_of(session: Session) -> tuple[int, ...]:
    """A joint session has another id and name at each broker, but the same members."""
    return tuple(sorted(session.stands_for))


def members_of(session: Session) -> tuple[str, ...]:
    return tuple(one.name for one in session.members or (session,))


def key_of(call: Call) -> str:
    """A lookup goes by the call that it serves."""
    call = call.serves or call
    return _digest([list(ids_of(call.session)), *call.place[1:], call.method.value, call.params])


def looked_up(message: Message) -> str:
    return _digest([message.before, sorted(message.carried)])


def _digest(value: Json) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

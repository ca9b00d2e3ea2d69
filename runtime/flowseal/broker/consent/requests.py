"""Consent (flow rule 9). An agent can ask; only the operator or the owner can answer."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Literal

from flowseal.broker.calls.blocks import user_name
from flowseal.broker.consent.asking import Asking
from flowseal.broker.journal import Journal
from flowseal.flow import Label, Person, RecordId
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.policy.model import Policy
from flowseal.state.consents import Destination, Request, Status
from flowseal.state.log import Entry
from flowseal.state.questions import WAITS_SECONDS, Question
from flowseal.state.records import show_id
from flowseal.state.sessions import Session
from flowseal.state.tables import State

Standing = Literal["pending", "approved", "denied"]
Answer = Literal["approved", "denied", "revoked"]

MAX_PENDING = 100  # for one session
MAX_PENDING_FOR_OWNER = 10


class Consent:
    def __init__(self, policy: Policy, state: State, journal: Journal, asking: Asking) -> None:
        self._policy, self._state, self._journal = policy, state, journal
        self._asking, self.questions = asking, asking.questions
        # Called with each new request, once it is on disk.
        self.on_request: list[Callable[[Request], None]] = []

    async def needed(
        self, session: Session, records: list[RecordId], to: Destination
    ) -> list[RecordId]:
        """Of those that an agent asks for after a block, the ones that matched.

        It is all of them where the others could not go to the declassifier.
        """
        policy, matched = self._policy, await self.questions.matched(session, to)
        is_checked = policy.declassifier.backend != "none" and not policy.trust.distrusts(to)
        if not is_checked or matched.isdisjoint(records):
            return records
        return [record for record in records if record in matched]

    async def ask(
        self, session: Session, records: Collection[RecordId], to: Destination, purpose: str
    ) -> tuple[Standing, list[Request]]:
        """Opens one request an owner, for the records about which none stands already."""
        labels, trust = await self._state.records.labels(records), self._policy.trust
        wanted = {record for record in records if not trust.may_read(to, labels[record])}

        def covering(*statuses: Status) -> list[Request]:
            found = [r for r in standing if r.status in statuses and wanted & set(r.records)]
            wanted.difference_update(*(request.records for request in found))
            return found

        async with self._state.transaction():
            standing = await self._state.consents.standing(to)
            approved = covering("approved")
            if refused := covering("denied", "revoked"):
                return "denied", refused
            waiting = covering("pending")
            by_owner = _by_owner({record: labels[record] for record in sorted(wanted)})
            waiting += await self._open(session, by_owner, to, purpose)
        return "pending" if waiting else "approved", [*approved, *waiting]

    async def answer(
        self, number: int | None, answer: Answer, by: str, seconds: float | None = None
    ) -> Request:
        """`by` is "operator" or "owner". An approval lasts `seconds`, by default the policy's."""
        consents, settings = self._state.consents, self._policy.consent
        async with self._state.transaction():
            request = None if number is None else await consents.find(number)
            if request is None:
                raise UsageError("There is no such request. See `flowseal consent list`.")
            if request.status == "expired" and answer == "approved":
                raise FlowsealError(f"{request.name} has expired. The agent can ask again.")
            if request.status == "denied" and request.answered_by == "owner" and answer != "denied":
                raise FlowsealError(f"{request.name} was denied by its owner, {request.owner}.")
            if request.status == answer and seconds is None:
                return request
            lasts = (
                seconds or settings.seconds if answer == "approved" else settings.request_seconds
            )
            await consents.answer(request.id, answer, by, lasts)
            await self._log(request, answer, f"{request.name}, by the {by}")
        return await consents.find(request.id) or request

    async def answer_question(
        self, name: str, answer: str, by: str, seconds: float | None = None
    ) -> Question:
        """With "always", the records that matched are approved too, as by `answer`."""
        if answer not in ("allow", "always", "deny"):
            raise UsageError("A question is answered with allow, always or deny.")
        async with self._state.transaction():
            if (question := self.questions.named(name)) is None:
                raise UsageError("That question is no longer open. See `flowseal consent list`.")
            denied = await self._asking.denied_by_owners(question.hearers, question.to_hosts)
            if answer != "deny" and denied & (question.matched or question.covers):
                raise FlowsealError(f"The owner has denied the records of {question.name}.")
            if answer == "always" and question.lasting_values:
                await self._let_steer(question)
            elif answer == "always":
                await self._approve_matched(question, by, seconds)
            await self._asking.answered(question, answer != "deny", by)
        return question

    async def _let_steer(self, question: Question) -> None:
        for name in question.members:
            if session := await self._state.sessions.find(name):
                for value in question.lasting_values:
                    await self._state.words.add(session, value, is_typed=False)

    async def _approve_matched(self, question: Question, by: str, seconds: float | None) -> None:
        if (to := question.always) is None:
            raise UsageError(
                f"{question.name} can only be allowed once. A standing approval needs records "
                "that matched, and one destination that is not `untrusted`."
            )
        labels = await self._state.records.labels(sorted(question.matched))
        async with self._state.transaction():
            for owner, records in _by_owner(labels).items():
                number = await self._state.consents.ask(
                    question.place[0], owner, to, records, "", WAITS_SECONDS
                )
                await self.answer(number, "approved", by, seconds)

    async def _open(
        self,
        session: Session,
        by_owner: dict[Person | None, list[RecordId]],
        to: Destination,
        purpose: str,
    ) -> list[Request]:
        """Part of a transaction."""
        if not by_owner:
            return []
        consents = self._state.consents
        owners = [
            str(request.owner)
            for request in await consents.standing()
            if request.status == "pending" and request.session == session.name
        ]
        too_many = any(owners.count(str(owner)) >= MAX_PENDING_FOR_OWNER for owner in by_owner)
        if too_many or len(owners) + len(by_owner) > MAX_PENDING:
            raise FlowsealError(
                f"A session may have {MAX_PENDING} requests waiting, {MAX_PENDING_FOR_OWNER} for "
                "one owner. Ask for fewer records, or wait for the user to answer those."
            )
        seconds = self._policy.consent.request_seconds
        numbers = [
            await consents.ask(session.name, owner, to, records, purpose, seconds)
            for owner, records in by_owner.items()
        ]
        opened = [request for number in numbers if (request := await consents.find(number))]
        for request in opened:
            await self._log(
                request, "pending", f"answer with `flowseal consent approve {request.name}`"
            )
            for listener in self.on_request:
                self._state.after_commit(partial(listener, request))
        return opened

    async def _log(self, request: Request, status: Status, note: str) -> None:
        records = tuple(map(show_id, request.records[:100]))
        audience = (str(request.destination),)
        owners = (str(request.owner or user_name(self._policy.trust)),)
        await self._journal.record(
            Entry("consent", request.session, "", "", status, audience, records, note, owners)
        )


def _by_owner(labels: dict[RecordId, Label]) -> dict[Person | None, list[RecordId]]:
    by_owner: dict[Person | None, list[RecordId]] = {}
    for record, label in labels.items():
        by_owner.setdefault(label.owner, []).append(record)
    return by_owner

"""Consent (flow rule 9). An agent can ask; only the operator or the owner can answer."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Literal

from flowseal.broker.calls.blocks import user_name
from flowseal.broker.journal import Journal
from flowseal.flow import Person, RecordId
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.policy.model import Policy
from flowseal.state.consents import Destination, Request, Status
from flowseal.state.log import Entry
from flowseal.state.records import show_id
from flowseal.state.sessions import Session
from flowseal.state.tables import State

Standing = Literal["pending", "approved", "denied"]
Answer = Literal["approved", "denied", "revoked"]

MAX_PENDING = 100  # for one session
MAX_PENDING_FOR_OWNER = 10


class Consent:
    def __init__(self, policy: Policy, state: State, journal: Journal) -> None:
        self._policy, self._state, self._journal = policy, state, journal
        # Called with each new request, once it is on disk.
        self.on_request: Callable[[Request], None] = lambda request: None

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
            by_owner: dict[Person | None, list[RecordId]] = {}
            for record in sorted(wanted):
                by_owner.setdefault(labels[record].owner, []).append(record)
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
            self._state.after_commit(partial(self.on_request, request))
        return opened

    async def _log(self, request: Request, status: Status, note: str) -> None:
        records = tuple(map(show_id, request.records[:100]))
        audience = (str(request.destination),)
        owners = (str(request.owner or user_name(self._policy.trust)),)
        await self._journal.record(
            Entry("consent", request.session, "", "", status, audience, records, note, owners)
        )

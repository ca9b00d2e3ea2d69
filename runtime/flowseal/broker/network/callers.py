"""Finds out whose a credential is, and holds that person to their rate."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flowseal.broker.lifetime import Lifetime
from flowseal.broker.network.limits import Rates, SignIns
from flowseal.broker.network.memory import Memory, Streams
from flowseal.flow import Person
from flowseal.flow.parties import includes
from flowseal.messages.errors import SessionRevoked, TooMany
from flowseal.policy import values
from flowseal.policy.model import PeopleSettings
from flowseal.state.tokens import Bearer

if TYPE_CHECKING:
    from flowseal.broker.network.issuer_keys import IssuerKeys

LEAST_OTHER_REQUESTS = 600  # a minute, so that an agent's calls keep nobody from answering

_UNKNOWN = "The token is unknown, revoked or expired. Ask the operator for a new one."


@dataclass(frozen=True, slots=True)
class Caller:
    person: Person | None  # None for a session's token, which is the user's
    approves: bool = False
    speaks: bool = False
    bound: Bearer | None = None  # what a session's token opens


class Callers:
    def __init__(self, own: Lifetime) -> None:
        self._own, self._sign_ins = own, SignIns()
        self._calls, self._other_requests = Rates(), Rates()
        self.memory, self.streams = Memory(), Streams()
        self._issuer: tuple[PeopleSettings, IssuerKeys] | None = None

    async def identify(self, credential: str) -> Caller:
        """Raises SessionRevoked for a bad one, and any other FlowsealError if it cannot tell."""
        if not credential:
            raise SessionRevoked("No credential was given. Set FLOWSEAL_TOKEN.")
        async with self._sign_ins.attempt(credential):
            if credential.startswith("fls_"):
                return await self._of_session(credential)
            if credential.startswith("flp_"):
                return await self._of_person(credential)
            return await self._of_issuer(credential)

    def guest(self, caller: Caller) -> Person | None:
        """None for the policy's user, by whichever address. Refuses one whom it does not list."""
        policy, person = self._own.broker.policy, caller.person
        if person is None or includes(policy.trust.user, person):
            return None
        if not includes(policy.people.allowed, person):
            raise SessionRevoked(f"{person} may not use this broker. Ask its operator.")
        return person

    def charge(self, guest: Person | None, *, is_call: bool) -> None:
        most = self._own.broker.policy.people.calls_per_minute
        rates, what = self._calls, "calls a minute (people.calls_per_minute)"
        if not is_call:
            most = max(most, LEAST_OTHER_REQUESTS)
            rates, what = self._other_requests, "other requests a minute"
        if wait := rates.take(guest, most, time.monotonic()):
            raise TooMany(
                f"You may make {most} {what}, so this one was not made. Try again in {wait} s."
            )

    async def _of_session(self, token: str) -> Caller:
        bearer = await self._own.state.tokens.bearer(token)
        # A front end's own token was never meant to leave its machine, and is in no log.
        if bearer is None or bearer.is_leased:
            raise SessionRevoked(
                "The token is unknown or revoked, or its session was reset. "
                "Start a new conversation, with a new token from the operator."
            )
        return Caller(None, speaks=bearer.speaks, bound=bearer)

    async def _of_person(self, token: str) -> Caller:
        if (holder := await self._own.state.people.holder(token)) is None:
            raise SessionRevoked(_UNKNOWN)
        return Caller(values.person(holder.person), holder.approves, holder.speaks)

    async def _of_issuer(self, token: str) -> Caller:
        if (settings := self._own.broker.policy.people).issuer is None:
            raise SessionRevoked(_UNKNOWN)
        # These are slow to import, and most brokers have no issuer.
        from flowseal.broker.network.issuer_keys import IssuerKeys
        from flowseal.broker.network.oidc import subject_of

        if self._issuer is None or self._issuer[0] != settings:
            self._issuer = settings, IssuerKeys(settings.issuer, settings.ca_file)
        subject = await subject_of(token, self._issuer[1], settings.audience)
        return Caller(subject.person, subject.approves, subject.speaks)

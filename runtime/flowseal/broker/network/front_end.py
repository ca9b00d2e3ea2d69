"""Tells the HTTPS front end whose a request is, and carries words between brokers' front ends."""

import hashlib
import time
from collections.abc import AsyncIterator

from google.protobuf.message import Message

from flowseal.broker.lifetime import Lifetime
from flowseal.broker.network.callers import LEAST_OTHER_REQUESTS, Callers
from flowseal.broker.network.limits import OpenRequests, Rates
from flowseal.flow import Person
from flowseal.messages.errors import SessionRevoked, TooMany, UsageError
from flowseal.v1 import front_end_pb2 as pb

# Each HTTP request is one, and so is each second in which a client waits for a slow call.
REQUESTS_A_CALL = 5


class FrontEnd:
    def __init__(self, own: Lifetime, callers: Callers) -> None:
        self._own, self._callers = own, callers
        self._rates, self._open = Rates(), OpenRequests()

    async def answer(
        self, method: str, credential: str, incoming: AsyncIterator[Message]
    ) -> Message:
        if method == "GetIssuer":
            people = self._own.broker.policy.people
            return pb.Issuer(url=people.issuer or "", audience=people.audience)
        identity, guest = await self._identify(credential)
        if method == "Identify":
            return identity
        with self._open.one_more(identity.person):
            async with self._callers.memory.only_message(guest, incoming) as request:
                return await self._carry(identity, request)

    async def _identify(self, credential: str) -> tuple[pb.Identity, Person | None]:
        caller = await self._callers.identify(credential)
        try:
            guest = self._callers.guest(caller)
        except SessionRevoked as refusal:  # to sign in again would not help
            raise UsageError(str(refusal)) from None
        calls = self._own.broker.policy.people.calls_per_minute
        most = REQUESTS_A_CALL * max(calls, LEAST_OTHER_REQUESTS)
        if wait := self._rates.take(guest, most, time.monotonic()):
            raise TooMany(f"You may make {most} HTTP requests a minute. Try again in {wait} s.")
        session = caller.bound and caller.bound.session.id
        identity = pb.Identity(
            person=str(guest or ""),
            rights=repr((str(caller.person), caller.approves, caller.speaks, session)),
            approves=caller.approves,
            is_shared=self._own.state.sharing.is_shared,
        )
        return identity, guest

    async def _carry(self, identity: pb.Identity, request: Message) -> Message:
        def address(subject: str) -> bytes:
            return hashlib.sha256(repr((identity.rights, subject)).encode()).digest()

        relay = self._own.state.relay
        if isinstance(request, pb.TakeRequest) and len(request.subjects) <= 1024:
            subjects = {address(one): one for one in request.subjects}
            found = await relay.take(list(subjects))
            return pb.Words(by_subject={subjects[one]: word for one, word in found.items()})
        if isinstance(request, pb.Words) and len(words := request.by_subject) <= 16:
            await relay.leave({address(one): word[:16] for one, word in words.items()})
            return pb.LeaveResponse()
        raise UsageError("Leave up to 16 words at once, or ask for up to 1024.")

"""The local services, as one caller on the network gets them. Each object serves one request."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from flowseal.broker.lifetime import Lifetime
from flowseal.broker.network.callers import Caller, Callers
from flowseal.broker.rpc.agent import AgentService
from flowseal.broker.rpc.hooks import HookService
from flowseal.broker.rpc.personal import PersonalService
from flowseal.broker.rpc.sign_in import SignInService
from flowseal.broker.rpc.statuses import POLICY_REFUSED, Context, credential_in
from flowseal.flow import Person
from flowseal.flow.conversations import DEFAULT, name_of
from flowseal.messages.errors import (
    BrokerUnavailable,
    FlowsealError,
    PolicyRefused,
    SessionRevoked,
    TooMany,
    UsageError,
)
from flowseal.state.database import StateError
from flowseal.state.sessions import Session
from flowseal.state.tokens import Bearer
from flowseal.v1 import admin_pb2, agent_pb2
from flowseal.wire import metadata
from flowseal.wire.json import JsonObject

RECHECK_SECONDS = 60  # of the credential of a stream that makes no call
MAX_ORIGIN_BYTES = 16 << 10
_MAX_CREDENTIAL = 32 << 10  # as in metadata

STOPPING = "The broker is stopping or starting again. The next call reconnects."
_NOT_MADE = "The broker is stopping, so the call was not made. Send it again."
_DISPLACED = "This idle client made room for a newer one of yours. The next call reconnects."
_NO_DATABASE = (
    "Either a new policy has just been put in force, or the broker cannot use its database, so it "
    "gives no result. A call that had begun may have taken effect. Try again soon."
)
_HIDDEN = "(shown only to a credential that may approve)"


@dataclass(frozen=True, slots=True)
class Visit:
    caller: Caller
    guest: Person | None  # None for the policy's user
    lifetime: Lifetime
    session: str  # the name that was asked for, if any


def told(error: FlowsealError) -> str:
    """The operator's own messages give the database's address, and quote the policy."""
    if isinstance(error, StateError):
        return _NO_DATABASE
    return POLICY_REFUSED if isinstance(error, PolicyRefused) else str(error)


class RemoteAgent(AgentService):
    def __init__(self, visit: Visit, callers: Callers, hooks: HookService) -> None:
        super().__init__(visit.lifetime, hooks)
        self._visit, self._callers = visit, callers
        self._renewed = ""  # a credential that the stream has sent since it began

    def _room_for(
        self, message: agent_pb2.CallRequest | agent_pb2.CallResult
    ) -> AbstractContextManager[None]:
        if isinstance(message, agent_pb2.CallResult):
            return self._callers.memory.reply(self._visit.guest, message)
        return self._callers.memory.request(self._visit.guest, message)

    def _told(self, error: FlowsealError) -> str:
        return told(error)

    async def _bearer(self, context: Context, *, connecting: bool = False) -> Bearer:
        await self._lifetime.state.catch_up()  # or a session reset elsewhere would be found
        return await self._opened_by(self._visit.caller)

    async def _bearer_of_call(self, context: Context) -> Bearer:
        if self._lifetime.stopping.is_set():
            raise BrokerUnavailable(_NOT_MADE)
        self._callers.charge(self._visit.guest, is_call=True)
        return await self._opened_by(await self._checked_again(context))

    async def _checked_again(self, context: Context) -> Caller:
        caller = await self._callers.identify(self._renewed or credential_in(context))
        if self._callers.guest(caller) != self._visit.guest:
            raise SessionRevoked("The credential is no longer of the same person. Reconnect.")
        return caller

    async def _opened_by(self, caller: Caller) -> Bearer:
        name, bound = self._visit.session, caller.bound
        if bound is None:
            if (session := await self._lifetime.state.sessions.find(name or DEFAULT)) is None:
                await self._refuse_if_full()
                session = await self._lifetime.state.sessions.open(name or DEFAULT)
            return Bearer(session, roams=True, is_named=bool(name), speaks=caller.speaks)
        if name not in ("", DEFAULT, bound.session.name):
            raise UsageError(
                f"The token is bound to session {bound.session.name!r}, so it cannot use "
                f"{name!r}. Leave out the session."
            )
        return bound

    def _only_session(self, bearer: Bearer, context: Context) -> Session | None:
        """One credential may serve many clients, and a list names no conversation."""
        return bearer.session if bearer.is_named or not bearer.roams else None

    async def _session_of(
        self, bearer: Bearer, request: agent_pb2.CallRequest, arguments: JsonObject
    ) -> Session:
        origin, state = request.origin, self._lifetime.state
        if origin.ByteSize() > MAX_ORIGIN_BYTES:
            raise UsageError(f"A conversation's ids may be {MAX_ORIGIN_BYTES >> 10} KiB in all.")
        if bearer.roams and bearer.session.name != DEFAULT and not request.HasField("origin"):
            return await state.sessions.open(bearer.session.name)  # as for a local `Client`
        if bearer.roams and not bearer.is_named and origin.conversation:
            key = name_of(origin.part_of or origin.conversation)
            if await state.sessions.find(key) is None:
                known = await state.conversations.find(key)
                if known is None or await state.sessions.find(known.session) is None:
                    await self._refuse_if_full()
        return await super()._session_of(bearer, request, arguments)

    async def _refuse_if_full(self) -> None:
        most = self._lifetime.broker.policy.broker.max_sessions
        if (await self._lifetime.state.overview.latest(1))[1] >= most:
            raise TooMany(
                f"You have {most} sessions (broker.max_sessions), so no other is made. Use one of "
                "them, or `flowseal session reset` some: an empty one goes after an unused day."
            )

    async def _requests(
        self,
        incoming: AsyncIterator[agent_pb2.ClientMessage],
        context: Context,
        is_idle: Callable[[], bool],
    ) -> AsyncGenerator[agent_pb2.ClientMessage, None]:
        """Ends the stream, between calls, once its credential, its place or its part of the broker
        is gone. `incoming` is not used, since it keeps each message until the next."""

        def idle_seconds() -> float:
            return time.monotonic() - heard if not reading.done() and is_idle() else 0

        with self._callers.streams.one_more(self._visit.guest, idle_seconds) as displaced:
            stopping = asyncio.ensure_future(self._lifetime.stopping.wait())
            reading, heard = asyncio.ensure_future(context.read()), time.monotonic()
            try:
                while True:
                    if stopping.done():
                        await asyncio.wait([reading], timeout=0.05)
                    else:
                        events: list[asyncio.Future[Any]] = [reading, stopping, displaced]
                        await asyncio.wait(
                            events, timeout=RECHECK_SECONDS, return_when="FIRST_COMPLETED"
                        )
                    is_quiet = stopping.done() or not reading.done()
                    if is_quiet and is_idle() and not displaced.done():
                        await self._end_if_gone(context)
                    if displaced.done():
                        context.set_trailing_metadata((metadata.ALL_ANSWERED,))
                        raise BrokerUnavailable(_DISPLACED)
                    if reading.done():
                        if not isinstance(message := reading.result(), agent_pb2.ClientMessage):
                            return
                        if message.HasField("credential"):
                            self._renewed = message.credential[:_MAX_CREDENTIAL]
                        else:
                            yield message
                        del message
                        reading, heard = asyncio.ensure_future(context.read()), time.monotonic()
            finally:
                stopping.cancel()
                reading.cancel()

    async def _end_if_gone(self, context: Context) -> None:
        if self._lifetime.stopping.is_set():
            context.set_trailing_metadata((metadata.ALL_ANSWERED,))
            raise BrokerUnavailable(STOPPING)
        try:
            await self._checked_again(context)
        except SessionRevoked:
            raise
        except FlowsealError:
            return  # It cannot be told now, and each call is checked anyway.


class RemoteAdmin(PersonalService):
    """Without the right to approve it gives only ids and counts: a model may be the one asking."""

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit.lifetime, by=f"person {visit.caller.person}")
        self._approves = visit.caller.approves

    def _serving(self, named_policy: str, context: Context) -> AbstractAsyncContextManager[None]:
        return nullcontext()  # The listener words errors, and the policy's path is not theirs.

    async def ListSessions(
        self, request: admin_pb2.ListSessionsRequest, context: Context
    ) -> admin_pb2.ListSessionsResponse:
        report = await super().ListSessions(request, context)
        for session in () if self._approves else report.sessions:
            session.ClearField("owners")
            session.ClearField("conversation")
        return report

    async def ListChanges(
        self, request: admin_pb2.ListChangesRequest, context: Context
    ) -> admin_pb2.ListChangesResponse:
        report = await super().ListChanges(request, context)
        for change in () if self._approves else report.changes:
            change.name, change.diff = "a definition", _HIDDEN
        return report

    async def ListConsents(
        self, request: admin_pb2.ListConsentsRequest, context: Context
    ) -> admin_pb2.ListConsentsResponse:
        whole = await super().ListConsents(request, context)
        if self._approves:
            return whole
        bare = admin_pb2.ListConsentsResponse()
        for call in whole.calls:
            bare.calls.add(id=call.id, session=call.session, status=call.status, question=_HIDDEN)
        for one in whole.requests:
            bare.requests.add(
                id=one.id,
                session=one.session,
                status=one.status,
                asked=one.asked,
                expires=one.expires,
                record_ids=one.record_ids,
                owner=_HIDDEN,
                owner_has_link=one.owner_has_link,
                destination=_HIDDEN,
            )
        return bare


class RemoteQuestions(SignInService):
    def __init__(self, visit: Visit) -> None:
        super().__init__(visit.lifetime, by=f"person {visit.caller.person}")

    def _serving(self, named_policy: str, context: Context) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def _refuse_unless_gateway(self, token: str) -> None:
        """The listener has asked for the right to approve."""

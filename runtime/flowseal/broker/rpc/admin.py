"""The admin socket's service."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import psutil

from flowseal.broker.lifetime import Lifetime
from flowseal.broker.people import People
from flowseal.broker.rpc.personal import PersonalService
from flowseal.broker.rpc.sign_in import issue_token
from flowseal.broker.rpc.statuses import Context, refuse_if_stopping, text_in
from flowseal.broker.sessions import operating
from flowseal.broker.sessions.retention import erase
from flowseal.flow import Person
from flowseal.flow.parties import in_full, includes
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.policy import values
from flowseal.policy.limits import MIB
from flowseal.sandbox.spec import Usage
from flowseal.state.log import Entry
from flowseal.state.tables import database_name
from flowseal.v1 import admin_pb2 as pb
from flowseal.v1.admin_pb2_grpc import AdminServicer
from flowseal.wire import metadata

RECENT_EVENTS = 10


class AdminService(PersonalService, AdminServicer):
    def __init__(self, lifetime: Lifetime, people: People) -> None:
        super().__init__(lifetime)
        self._people, self._began = people, time.monotonic()
        for name in pb.DESCRIPTOR.services_by_name["Admin"].methods_by_name:
            if method := getattr(PersonalService, name, None):
                setattr(self, name, partial(self._for_whom, method))

    async def _for_whom(
        self, method: Callable[..., Awaitable[Any]], request: Any, context: Context
    ) -> Any:
        """The operator acts on the broker's own state, unless the metadata names a person."""
        async with self._serving(request.policy_path, context):
            if not (named := text_in(context, metadata.PERSON)):
                return await method(self, request, context)
            async with self._people.visit(_person(named)) as lifetime:
                return await method(PersonalService(lifetime), request, context)

    async def EraseOwner(
        self, request: pb.EraseOwnerRequest, context: Context
    ) -> pb.EraseOwnerResponse:
        async with self._serving(request.policy_path, context):
            owner, named = _person(request.owner, "The owner"), text_in(context, metadata.PERSON)
            erasing = (
                self._people.erase(_person(named), owner) if named else erase(self._lifetime, owner)
            )
            return pb.EraseOwnerResponse(records=await asyncio.shield(erasing))

    async def IssuePersonToken(
        self, request: pb.IssuePersonTokenRequest, context: Context
    ) -> pb.IssuePersonTokenResponse:
        async with self._serving(request.policy_path, context):
            await asyncio.shield(self._lifetime.admit_client())
            person, policy = _person(request.person), self._broker.policy
            if not includes(policy.people.allowed | policy.trust.user, person):
                raise UsageError(f"{person} may not sign in. Add them to `allowed` under [people].")
            if not 0 < request.seconds < 1e9:
                raise UsageError("Give a number of seconds above 0.")
            name, state = in_full(person), self._lifetime.state
            note = f"issued to {name}, for {request.seconds / 86400:g} days"
            note += ", and approves" * request.approves + ", and speaks" * request.speaks
            async with state.transaction():
                token = await state.people.issue(
                    name, approves=request.approves, speaks=request.speaks, seconds=request.seconds
                )
                await self._broker.journal.record(Entry("token", note=note))
        return pb.IssuePersonTokenResponse(token=token, person=name)

    async def RevokePersonTokens(
        self, request: pb.RevokePersonTokensRequest, context: Context
    ) -> pb.RevokePersonTokensResponse:
        async with self._serving(request.policy_path, context):
            name = in_full(_person(request.person))
            if count := await self._lifetime.state.people.revoke_all(name):
                await self._broker.journal.record(Entry("token", note=f"revoked all of {name}'s"))
        return pb.RevokePersonTokensResponse(tokens=count, person=name)

    async def IssueToken(
        self, request: pb.IssueTokenRequest, context: Context
    ) -> pb.IssueTokenResponse:
        async with self._serving(request.policy_path, context):
            if request.lease < 0:
                raise UsageError("A lease cannot be negative.")
            name = request.session or "default"
            token = await issue_token(self._lifetime, name, request.lease, speaks=request.speaks)
            if request.handed_over:
                note = "issued, and speaks for the user" if request.speaks else "issued"
                await self._broker.journal.record(Entry("token", name, note=note))
        return pb.IssueTokenResponse(token=token)

    async def RevokeToken(
        self, request: pb.RevokeTokenRequest, context: Context
    ) -> pb.RevokeTokenResponse:
        async with self._serving(request.policy_path, context):
            if name := await self._lifetime.state.people.revoke(request.token):
                await self._broker.journal.record(Entry("token", note=f"revoked one of {name}'s"))
            session = await self._lifetime.state.tokens.revoke(request.token)
            if session and request.handed_over:
                self._broker.journal.note(Entry("token", session.name, note="revoked"))
        return pb.RevokeTokenResponse(session=session.name if session else "", person=name or "")

    async def GetStatus(self, request: pb.GetStatusRequest, context: Context) -> pb.Status:
        broker = self._broker
        async with self._serving(request.policy_path, context):
            await refuse_if_stopping(self._lifetime, context)
            sharing = broker.state.sharing
            database = database_name() if sharing.is_shared else ""
            if trouble := self._lifetime.trouble:
                raise FlowsealError(f"Not ready. {trouble}\nDatabase: {database}")
            brokers = len(await sharing.hosts())
            recent = await broker.state.log.latest(RECENT_EVENTS)
            integrity = await operating.integrity(broker.state, broker.policy.integrity.enabled)
        own = psutil.Process()
        cpu = own.cpu_times()
        egress = {name: one.usage() for name, one in broker.supervisor.egress.items()}
        return pb.Status(
            version=version("flowseal"),
            pid=own.pid,
            policy_path=str(broker.policy.path),
            state_path=str(broker.folder.path),
            database=database,
            brokers=brokers,
            uptime_seconds=round(time.monotonic() - self._began, 1),
            usage=_usage(Usage(own.memory_info().rss, cpu.user + cpu.system, 1)),
            layers=broker.layers,
            integrity=integrity,
            declassifier=broker.declassifier.describe(),
            servers=(
                pb.ServerStatus(
                    name=name,
                    confined=offer.server.confined,
                    state=offer.state,
                    egress=_usage(use) if (use := egress.get(name)) else None,
                    tools=sum(kind == "tools" for kind, _ in offer.keys or ()),
                    problem=f"{offer.fault}\n{offer.fault.output}".strip()
                    if offer.fault
                    else broker.supervisor.login_trouble(offer.server),
                )
                for name, offer in broker.catalog.offers.items()
            ),
            sandboxes=(
                pb.SandboxStatus(
                    session=running.session,
                    server=running.server.name,
                    pid=running.sandbox.pid,
                    calls_in_flight=len(running.calls),
                    usage=_usage(running.sandbox.usage()),
                )
                for running in broker.supervisor.running
            ),
            warnings=[
                *filter(None, [self._lifetime.refused]),
                *broker.policy.warnings,
                *broker.catalog.withheld,
            ],
            recent=(pb.Event(id=one.id, time=one.at, text=str(one.entry)) for one in recent),
        )

    async def Reload(self, request: pb.ReloadRequest, context: Context) -> pb.ReloadResponse:
        async with self._serving(request.policy_path, context):
            await asyncio.shield(self._lifetime.reload())
        return pb.ReloadResponse(warnings=self._broker.policy.warnings)

    async def Stop(self, request: pb.StopRequest, context: Context) -> pb.StopResponse:
        async with self._serving(request.policy_path, context):
            self._lifetime.stopping.set()
        return pb.StopResponse()


def _person(text: str, what: str = "--person") -> Person:
    try:
        return values.person(text)
    except ValueError as error:
        raise UsageError(f"{what} {error}") from None


def _usage(usage: Usage) -> pb.Usage:
    return pb.Usage(
        memory_mib=round(usage.memory / MIB, 1),
        cpu_seconds=round(usage.cpu_seconds, 2),
        processes=usage.processes,
    )

"""The gRPC server that people reach: over TLS, and on `people.sock` for the HTTP front end.

Every method is registered as one that takes a stream. gRPC then reads no message before the
handler asks for it, so nobody makes the broker hold more than a small window until they sign in.
Each also gives a stream, so that its handler lasts until the reply has been sent.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import nullcontext
from enum import Enum, auto
from functools import partial
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1.health_pb2 import HealthCheckResponse

from flowseal.broker.lifetime import Lifetime
from flowseal.broker.network.callers import Caller, Callers
from flowseal.broker.network.front_end import FrontEnd
from flowseal.broker.network.limits import OpenRequests
from flowseal.broker.network.ports import Address
from flowseal.broker.network.services import (
    STOPPING,
    RemoteAdmin,
    RemoteAgent,
    RemoteQuestions,
    Visit,
    told,
)
from flowseal.broker.people import People
from flowseal.broker.rpc.hooks import HookService
from flowseal.broker.rpc.statuses import SIZES, Context, credential_in, status_of, text_in
from flowseal.messages.errors import ONLY_THE_OPERATOR, BrokerUnavailable, FlowsealError, UsageError
from flowseal.v1 import admin_pb2, agent_pb2, front_end_pb2, sign_in_pb2
from flowseal.wire import metadata


class Needs(Enum):
    CALL = auto()  # any credential, and counts towards `calls_per_minute`
    CREDENTIAL = auto()
    PERSON = auto()  # which a session's token is not
    APPROVAL = auto()


# Any other method is refused, but for FrontEnd's, which act on no person's state.
OFFERED = {
    "Agent.GetCatalog": Needs.CREDENTIAL,
    "Agent.Exchange": Needs.CREDENTIAL,  # and each call on it counts
    "Agent.Confirm": Needs.CREDENTIAL,
    "Agent.Call": Needs.CALL,
    "Agent.Release": Needs.CALL,
    "Agent.Hear": Needs.CALL,
    "Admin.ListSessions": Needs.PERSON,
    "Admin.ListConsents": Needs.PERSON,
    "Admin.ListChanges": Needs.PERSON,
    "Admin.ResetSession": Needs.APPROVAL,
    "Admin.AnswerConsent": Needs.APPROVAL,
    "Admin.AnswerCall": Needs.APPROVAL,
    "Admin.ClearPictures": Needs.APPROVAL,
    "Admin.AcceptChanges": Needs.APPROVAL,
    "SignIn.ShowQuestion": Needs.APPROVAL,
    "SignIn.AnswerQuestion": Needs.APPROVAL,
}
MAX_CONNECTIONS = 4096
_UNTIL_STOPPED_AGAIN = 1e6  # seconds
_OPTIONS = [
    *SIZES,
    ("grpc.so_reuseport", 0),  # or a second broker would silently share the port
    ("grpc.max_allowed_incoming_connections", MAX_CONNECTIONS),
    ("grpc.max_concurrent_streams", 256),
    ("grpc.max_metadata_size", 32 << 10),
    ("grpc.absolute_max_metadata_size", 32 << 10),
    ("grpc.http2.bdp_probe", 0),  # It would let a peer widen the window of unread bytes.
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_idle_ms", 60_000),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 2000),
]
_NO_HOOKS = "Hooks work only on the broker's own machine, since it reads the files that they name."
_NOT_A_PERSON = "A session's token only makes calls. This needs a person's own credential."
_MAY_NOT_APPROVE = (
    "This needs a credential that may approve, which no agent should hold: a token that was issued "
    "with --approves, or an access token with the scope flowseal:approve."
)


log = logging.getLogger("flowseal")


class Listener:
    def __init__(self, own: Lifetime, people: People, hooks: HookService) -> None:
        self._own, self._people, self._hooks = own, people, hooks
        self._callers, self._open = Callers(own), OpenRequests()
        self._front_end = FrontEnd(own, self._callers)
        self.server = grpc.aio.server(options=_OPTIONS)
        for module in (agent_pb2, admin_pb2, sign_in_pb2, front_end_pb2):
            for service in module.DESCRIPTOR.services_by_name.values():
                self._offer(service.full_name, {x.name: self._handler(x) for x in service.methods})
        check: Any = grpc.stream_unary_rpc_method_handler(self._health, None, _serialized)
        self._offer("grpc.health.v1.Health", {"Check": check})

    def listen(self, address: Address, credentials: grpc.ServerCredentials) -> None:
        try:
            self.server.add_secure_port(str(address), credentials)
        except RuntimeError:
            raise FlowsealError(
                f"Cannot listen on {address}: the port is taken or privileged, or the address is "
                "not this machine's. Choose another for --listen."
            ) from None

    async def close_at_stop(self) -> None:
        """A port that is closed at once sends clients to another broker. Open streams go on."""
        await self._own.stopping.wait()
        await self.server.stop(_UNTIL_STOPPED_AGAIN)

    def _offer(self, service: str, handlers: dict[str, Any]) -> None:
        self.server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service, handlers)]
        )

    def _handler(self, method: MethodDescriptor) -> Any:
        kind: Any = grpc.stream_stream_rpc_method_handler
        parse = GetMessageClass(method.input_type).FromString
        return kind(partial(self._serve, method), parse, _serialized)

    async def _health(self, unread: object, context: Context) -> HealthCheckResponse:
        is_up = not (self._own.stopping.is_set() or self._own.trouble)
        return HealthCheckResponse(status="SERVING" if is_up else "NOT_SERVING")

    async def _serve(
        self, method: MethodDescriptor, incoming: AsyncIterator[Message], context: Context
    ) -> None:
        try:
            await self._answer(method, incoming, context)
        except grpc.aio.BaseError:
            raise
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "The message cannot be read.")
        except FlowsealError as error:
            await context.abort(status_of(error), told(error))
        except Exception:
            # gRPC would send the exception's own text, which could hold anything.
            log.exception("A request failed inside the broker")
            await context.abort(grpc.StatusCode.INTERNAL, "The broker's log has the cause.")

    async def _answer(
        self, method: MethodDescriptor, incoming: AsyncIterator[Message], context: Context
    ) -> None:
        if self._own.stopping.is_set():
            raise BrokerUnavailable(STOPPING)
        service = method.containing_service.name
        if service == "FrontEnd":
            reply = await self._front_end.answer(method.name, credential_in(context), incoming)
            await _send(reply, context)
            return
        caller = await self._callers.identify(credential_in(context))
        if method.server_streaming or caller.person not in self._open:  # a client that is new
            await asyncio.shield(self._own.admit_client())
        guest = self._callers.guest(caller)
        needs = OFFERED.get(name := f"{service}.{method.name}")
        self._callers.charge(guest, is_call=needs is Needs.CALL)
        _refuse_unless_entitled(caller, name, needs)
        with self._open.one_more(caller.person):
            async with self._people.visit(guest) if guest else nullcontext(self._own) as lifetime:
                visit = Visit(caller, guest, lifetime, text_in(context, metadata.SESSION))
                work = getattr(self._service(service, visit), method.name)
                if method.client_streaming:
                    await work(incoming, context)
                    return
                async with self._callers.memory.only_message(guest, incoming) as request:
                    reply = await work(request, context)
                    with self._callers.memory.reply(guest, reply):
                        await _send(reply, context)

    def _service(self, name: str, visit: Visit) -> object:
        if name == "Agent":
            hooks = HookService(visit.lifetime) if visit.guest else self._hooks
            return RemoteAgent(visit, self._callers, hooks)
        return RemoteAdmin(visit) if name == "Admin" else RemoteQuestions(visit)


def _refuse_unless_entitled(caller: Caller, method: str, needs: Needs | None) -> None:
    if needs is None:
        raise UsageError(_NO_HOOKS if method == "Agent.Hook" else ONLY_THE_OPERATOR)
    if needs in (Needs.PERSON, Needs.APPROVAL) and caller.person is None:
        raise UsageError(_NOT_A_PERSON)
    if needs is Needs.APPROVAL and not caller.approves:
        raise UsageError(_MAY_NOT_APPROVE)


async def _send(reply: Message, context: Context) -> None:
    try:
        await context.write(reply)
    except (grpc.aio.BaseError, asyncio.InvalidStateError):
        # The client has gone. After any other end, gRPC would fail to send a status and log that.
        raise asyncio.CancelledError from None


def _serialized(message: Message) -> bytes:
    return message.SerializeToString()

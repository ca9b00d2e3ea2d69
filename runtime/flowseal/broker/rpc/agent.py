"""The agent socket's service: tokens in, calls to the router, replies out."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial

import grpc

from flowseal.broker.calls import privacy_tools
from flowseal.broker.calls.channels import BadCall, Method
from flowseal.broker.calls.replies import Reply, failure
from flowseal.broker.lifetime import Lifetime
from flowseal.broker.rpc.encoding import METHODS, OVERSIZED, arguments_of, block_of, encoded
from flowseal.broker.rpc.following import Follower
from flowseal.broker.rpc.hooks import HookService
from flowseal.broker.rpc.outbox import Outbox
from flowseal.broker.rpc.statuses import POLICY_REFUSED, Context, credential_in, status_of
from flowseal.broker.servers.supervisor import SESSION_WAS_RESET
from flowseal.broker.sessions.hearing import hear_outsiders
from flowseal.flow import ANYONE
from flowseal.flow.observation import Message
from flowseal.messages.errors import FlowsealError, PolicyRefused, SessionRevoked, TooMany
from flowseal.messages.instructions import with_those_of
from flowseal.policy import values
from flowseal.state.sessions import Session
from flowseal.state.tokens import Bearer
from flowseal.v1 import agent_pb2 as pb
from flowseal.v1.agent_pb2_grpc import AgentServicer
from flowseal.wire import metadata, rpc
from flowseal.wire.json import MAX_MESSAGE_BYTES, JsonObject, dumps
from flowseal.wire.upstream import OnProgress

_DOES_NOT_SPEAK = (
    "This token may not give the user's words, so its session stays in the weaker mode. For a "
    "program whose model cannot read its token, use: flowseal token issue --speaks SESSION"
)

_own_tools = cache(privacy_tools.definitions)

log = logging.getLogger("flowseal")


class AgentService(AgentServicer):
    def __init__(self, lifetime: Lifetime, hooks: HookService) -> None:
        self._lifetime, self._hooks = lifetime, hooks
        self._streams: dict[Follower, str] = {}  # each with its token

    async def GetCatalog(self, request: pb.GetCatalogRequest, context: Context) -> pb.Catalog:
        bearer = await self._bearer(context)
        try:
            async with self._lifetime.use() as broker:
                catalog, seconds = broker.catalog, request.instructions_within_seconds
                if is_handshake := request.HasField("instructions_within_seconds"):
                    lists = {}
                else:
                    lists = await broker.router.lists(self._only_session(bearer, context))
                theirs = await catalog.instructions(seconds if seconds > 0 else 0)
        except FlowsealError as error:
            await context.abort(grpc.StatusCode.ABORTED, self._told(error))
        instructions = with_those_of((one.name, one.prefix, text) for one, text in theirs)
        instructions = "\n".join([instructions, *catalog.logins_needed])
        if is_handshake:
            return pb.Catalog(instructions=instructions)
        edited = ["The policy was edited, but is refused. See `flowseal status`."]
        return pb.Catalog(
            tools_json=dumps([*lists["tools"], *_own_tools()]),
            prompts_json=dumps(lists["prompts"]),
            resource_templates_json=dumps(lists["resourceTemplates"]),
            instructions=instructions,
            session=bearer.session.name,
            problems=catalog.problems + edited * bool(self._lifetime.refused),
        )

    def _only_session(self, bearer: Bearer, context: Context) -> Session | None:
        """A list names no conversation, so a client that has several sees what none has changed."""
        streams = (one for one, token in self._streams.items() if token == credential_in(context))
        used = {session for stream in streams for session in stream.sessions.values()}
        return bearer.session if not bearer.roams else used.pop() if len(used) == 1 else None

    async def Call(self, request: pb.CallRequest, context: Context) -> pb.CallResult:
        return await self._answer(await self._bearer(context), request, None)

    async def Release(self, request: pb.ReleaseRequest, context: Context) -> pb.ReleaseResponse:
        session = (await self._bearer(context)).session
        try:
            audience = frozenset(map(values.party, request.audience)) or frozenset({ANYONE})
            await self._hooks.catch_up()
            async with self._lifetime.use(session) as broker:
                message = Message(audience, request.text, asked=request.questions)
                refusal = await broker.pipeline.release_reply(session, message)
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"The audience {error}")
        except FlowsealError as error:
            await context.abort(grpc.StatusCode.ABORTED, self._told(error))
        if refusal is None:
            return pb.ReleaseResponse()
        return pb.ReleaseResponse(block=block_of(refusal), explanation=refusal.text())

    async def Hook(self, request: pb.HookEvent, context: Context) -> pb.HookAnswer:
        bearer = await self._bearer(context)
        return await self._hooks.answer(request, bearer.session, speaks=bearer.speaks)

    async def Hear(self, request: pb.HearRequest, context: Context) -> pb.HearResponse:
        bearer, text = await self._bearer(context), request.text
        if not (bearer.speaks or request.outsiders):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, _DOES_NOT_SPEAK)
        try:
            outsiders = frozenset(map(values.party, request.outsiders))
            async with self._lifetime.use(session := bearer.session) as broker:
                if outsiders:
                    await hear_outsiders(
                        broker.pipeline, session, text, outsiders, is_believed=bearer.speaks
                    )
                else:
                    await broker.state.words.add(session, text)
        except ValueError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"The outsider {error}")
        except FlowsealError as error:
            await context.abort(grpc.StatusCode.ABORTED, self._told(error))
        return pb.HearResponse()

    async def Confirm(self, request: pb.ConfirmRequest, context: Context) -> pb.ConfirmResponse:
        bearer = await self._bearer(context)
        if request.answer not in ("", "allow", "deny"):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Answer allow or deny.")
        try:
            async with self._lifetime.use() as broker:
                asked = broker.consent.questions.named(request.question)
                if not (
                    bearer.speaks
                    and asked
                    and (asked.sessions, asked.status) == ((bearer.session.id,), "pending")
                    and asked.is_of_doubts_alone
                ):
                    return pb.ConfirmResponse()
                if request.answer:
                    await broker.consent.answer_question(asked.name, request.answer, "user")
                elif not await broker.consent.questions.show(asked):
                    return pb.ConfirmResponse()
        except FlowsealError as error:
            await context.abort(grpc.StatusCode.ABORTED, self._told(error))
        return pb.ConfirmResponse(text=asked.text)

    async def Exchange(  # type: ignore[override]  # the stubs know only the generator form
        self, request_iterator: AsyncIterator[pb.ClientMessage], context: Context
    ) -> None:
        await self._bearer(context, connecting=True)
        # Left to the first write, this would be sent twice if the stream ended during that write.
        await context.send_initial_metadata((metadata.ACCEPTED,))
        outbox = Outbox()
        follower = Follower(self._lifetime, outbox)
        calls: dict[int, asyncio.Task[None]] = {}

        def progress(number: int, done: float, total: float | None, text: str | None) -> None:
            report = pb.Progress(id=number, progress=done, total=total, message=text)
            outbox.offer(pb.BrokerMessage(progress=report))

        def refuse(call: pb.CallRequest, error: FlowsealError, *, turned_away: bool) -> None:
            reply = failure(METHODS.get(call.method, Method.CALL_TOOL), self._told(error))
            result = encoded(call.id, reply)
            result.turned_away = turned_away
            outbox.put(pb.BrokerMessage(result=result))

        async def answer(bearer: Bearer, request: pb.CallRequest) -> None:
            on_progress = partial(progress, request.id) if request.want_progress else None
            try:
                with self._room_for(request):
                    result = await self._answer(bearer, request, on_progress, follower)
                outbox.put(pb.BrokerMessage(result=result), self._room_for(result))
            except TooMany as error:
                refuse(request, error, turned_away=False)
            calls.pop(request.id, None)

        async def begin(call: pb.CallRequest) -> None:
            await outbox.room()
            if call.id in calls:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "That id is in flight.")
            try:
                # Asked for each call, so that revoking a token ends its open streams too.
                bearer = await self._bearer_of_call(context)
            except SessionRevoked as error:
                await context.abort(status_of(error), str(error))
            except FlowsealError as error:
                refuse(call, error, turned_away=self._lifetime.stopping.is_set())
            else:
                calls[call.id] = asyncio.create_task(answer(bearer, call))

        writer = asyncio.create_task(outbox.deliver(context))
        relay = asyncio.create_task(follower.relay_updates())
        self._lifetime.watchers.add(follower.hear)
        self._streams[follower] = credential_in(context)
        requests = self._requests(request_iterator, context, lambda: not calls and outbox.is_empty)
        try:
            async for message in requests:
                if message.HasField("call"):
                    await begin(message.call)
                elif cancelled := calls.pop(message.cancel, None):
                    cancelled.cancel()
                del message  # or it would be held until the next
        finally:
            del self._streams[follower]
            self._lifetime.watchers.discard(follower.hear)
            for task in (writer, relay, *calls.values()):
                task.cancel()
            outbox.close()
            await requests.aclose()

    async def _requests(
        self,
        incoming: AsyncIterator[pb.ClientMessage],
        context: Context,
        is_idle: Callable[[], bool],
    ) -> AsyncGenerator[pb.ClientMessage, None]:
        async for message in incoming:
            yield message

    def _room_for(self, message: pb.CallRequest | pb.CallResult) -> AbstractContextManager[None]:
        return nullcontext()

    def _told(self, error: FlowsealError) -> str:
        return str(error)

    async def _bearer(self, context: Context, *, connecting: bool = False) -> Bearer:
        token = credential_in(context)
        is_new = connecting or token not in self._streams.values()
        try:
            if is_new and await self._lifetime.state.tokens.bearer(token):
                await asyncio.shield(self._lifetime.admit_client())
            return await self._bearer_of_call(context)
        except PolicyRefused:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, POLICY_REFUSED)
        except FlowsealError as error:
            await context.abort(status_of(error), str(error))

    async def _bearer_of_call(self, context: Context) -> Bearer:
        if (bearer := await self._lifetime.state.tokens.bearer(credential_in(context))) is None:
            raise SessionRevoked(f"The token is unknown or revoked. {SESSION_WAS_RESET}")
        return bearer

    async def _answer(
        self,
        bearer: Bearer,
        request: pb.CallRequest,
        on_progress: OnProgress | None,
        follower: Follower | None = None,
    ) -> pb.CallResult:
        method = METHODS.get(request.method)
        if method is None:
            return encoded(request.id, Reply(error=(rpc.METHOD_NOT_FOUND, "Unknown method.")))
        try:
            name, arguments = request.name, arguments_of(request)
            await self._hooks.catch_up()
            session = await self._session_of(bearer, request, arguments)
            if follower:
                follower.sessions[session.name] = session
            async with self._lifetime.use(session) as broker:
                reply = await broker.router.route(session, method, name, arguments, on_progress)
            result = encoded(request.id, reply)
            if len(result.result_json) > MAX_MESSAGE_BYTES:
                raise FlowsealError(f"The result is {OVERSIZED}.")
            return result
        except BadCall as error:
            reply = Reply(error=(error.code, str(error)))
        except FlowsealError as error:
            reply = failure(method, self._told(error))
        except Exception:
            # The exception's own text could hold a record, so only the operator gets it.
            log.exception("A call failed inside the broker")
            reply = failure(method, "flowseal failed on this call. The broker's log has the cause.")
        return encoded(request.id, reply)

    async def _session_of(
        self, bearer: Bearer, request: pb.CallRequest, arguments: JsonObject
    ) -> Session:
        """A call that is repeated with the user's leave has used up its tie to a conversation."""
        conversations, consent = self._lifetime.conversations, self._lifetime.broker.consent
        if request.question:
            await self._lifetime.state.catch_up()
        asked = consent.questions.named(request.question) if request.question else None
        if bearer.roams and asked and asked.status == "approved":
            return await conversations.joined(asked.members)
        return await conversations.of_call(bearer, request.origin, request.name, arguments)

"""The MCP endpoint, as an ASGI application.

A revision with a handshake has one `Connection` for each MCP session, and a request outlives a
client that hangs up. The stateless revision has one for each request, and hanging up cancels it.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from mcp.shared import inbound
from mcp_types.jsonrpc import HEADER_MISMATCH
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from flowseal.frontends.gateway.http.admission import (
    EVENT_STREAM,
    Rejected,
    check_accepts,
    read_message,
)
from flowseal.frontends.gateway.http.doors import Door, Visit
from flowseal.frontends.gateway.http.replies import Reply, json_response
from flowseal.frontends.gateway.in_flight import MAX_IN_FLIGHT
from flowseal.frontends.gateway.protocol import Connection
from flowseal.frontends.gateway.requests import Refusal, read_handshake
from flowseal.wire import rpc
from flowseal.wire.json import Json

RECHECK_SECONDS = 30  # of the credential of a stream that only listens

_SESSION, _REVISION = "mcp-session-id", "mcp-protocol-version"
_STATELESS_STATUSES = {rpc.METHOD_NOT_FOUND: 404, rpc.INVALID_REQUEST: 400}
_PIECE_BYTES = 128 << 10


class Endpoint:
    def __init__(self, door: Door) -> None:
        self._door = door

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            if response := await self._door.public(request):
                await response(scope, receive, send)
                return
            async with self._door.enter(request) as visit:
                await _Exchange(self._door, visit, request, send).run()
        except Refusal as refusal:
            await _refused(refusal, None)(scope, receive, send)
        except ClientDisconnect:
            pass


class _Exchange:
    """One HTTP request that was let in, and its response."""

    def __init__(self, door: Door, visit: Visit, request: Request, send: Send) -> None:
        self._rooms, self._visit, self._clients = door.rooms, visit, visit.clients
        self._request, self._send_whole = request, send
        self._held = ExitStack()  # room, until it is handed to the request in flight

    async def run(self) -> None:
        request, message, response = self._request, None, None
        try:
            if request.method == "POST":
                check_accepts(request, "application/json")
                message = await read_message(request, self._hold_a_mebibyte)
                await self._post(message)
            elif request.method not in ("GET", "DELETE") or _SESSION not in request.headers:
                advice = "Use POST. GET and DELETE need an Mcp-Session-Id."
                raise Rejected(405, advice, {"allow": "GET, POST, DELETE"})
            elif request.method == "GET":
                await self._listen()
            else:
                self._clients.delete(request.headers[_SESSION])
                response = Response()
        except Refusal as refusal:
            response = _refused(refusal, message)
        finally:
            self._held.close()
        if response:
            await response(request.scope, request.receive, self._send)

    def _hold_a_mebibyte(self) -> None:
        self._held.enter_context(self._rooms.mebibytes.holding(self._clients.person))

    async def _post(self, message: Json) -> None:
        headers = self._request.headers
        await self._visit.prepare(headers.get(_SESSION, ""), message)
        # Only requests count, since a cancellation must get through a busy gateway.
        asks = _asks(message)
        if isinstance(message, dict) and message.get("method") == "subscriptions/listen":
            self._held.enter_context(self._rooms.listeners.holding(self._clients.person))
        elif asks:
            if refusal := self._rooms.mebibytes.refusal(self._clients.person, 0):
                raise refusal  # It is overdrawn by responses that nobody reads.
            size = min(len(message), MAX_IN_FLIGHT) if isinstance(message, list) else 1
            self._held.enter_context(self._rooms.in_flight.holding(self._clients.person, size))
        self._visit.begin(needs_broker=asks)
        revision = headers.get(_REVISION, rpc.HANDSHAKE_REVISIONS[0])
        if isinstance(message, dict) and message.get("method") == "initialize" and "id" in message:
            session = self._clients.begin(read_handshake(message.get("params")))
        elif revision not in rpc.HANDSHAKE_REVISIONS or _names_revision(message):
            await self._on_its_own(message)
            return
        elif _SESSION in headers:
            session = self._clients.find(headers[_SESSION])
        else:
            raise Rejected(400, "Send `initialize` first, and then the Mcp-Session-Id it gives.")
        try:
            await self._relay(session.connection, message, {_SESSION: session.id}, {})
        finally:
            session.connection.withdraw_unheard_forms()

    async def _on_its_own(self, message: Json) -> None:
        _check_routing(message, self._request)
        connection = self._clients.connection(lambda _: None)
        self._clients.stateless.add(connection)
        try:
            await self._relay(connection, message, {}, _STATELESS_STATUSES)
        finally:
            self._clients.stateless.discard(connection)
            connection.cancel_all()

    async def _relay(
        self,
        connection: Connection,
        message: Json,
        headers: dict[str, str],
        statuses: dict[int, int],
    ) -> None:
        reply, held = (
            Reply(self._request, self._send, expected=_asks(message)),
            self._held.pop_all(),
        )

        def finish(response: Json) -> None:
            self._clients.soon(held.close)
            reply.finish(response)

        connection.receive(message, reply.notify, finish, reply.is_heard)
        with self._until_revoked(connection.end_subscriptions):
            await reply.answer(headers, statuses)

    async def _listen(self) -> None:
        check_accepts(self._request, EVENT_STREAM)
        self._held.enter_context(self._rooms.listeners.holding(self._clients.person))
        self._visit.begin(needs_broker=True)
        session = self._clients.find(self._request.headers[_SESSION])
        reply = Reply(self._request, self._send, expected=True)
        session.listen(reply)
        try:
            with self._until_revoked(reply.finish):
                await reply.answer({}, statuses={}, as_stream=True)
        finally:
            if session.listener is reply:
                session.listener = None

    @contextmanager
    def _until_revoked(self, stop_listening: Callable[[], None]) -> Iterator[None]:
        """A call that has begun is finished, but a stream of news ends with its credential."""

        async def watch() -> None:
            while True:
                await asyncio.sleep(RECHECK_SECONDS)
                try:
                    await self._visit.confirm()
                except Rejected as refusal:
                    if refusal.status in (401, 403):
                        return stop_listening()

        watching = asyncio.create_task(watch())
        try:
            yield
        finally:
            watching.cancel()

    async def _send(self, part: Message) -> None:
        """In pieces, so that what a client has yet to read counts against it."""
        if len(body := part.get("body", b"")) <= _PIECE_BYTES:
            await self._send_whole(part)
            return
        size = 1 + (len(body) >> 20)
        with self._rooms.mebibytes.holding(self._clients.person, size, anyway=True):
            for start in range(0, len(body), _PIECE_BYTES):
                piece = body[start : start + _PIECE_BYTES]
                await self._send_whole({**part, "body": piece, "more_body": True})
            await self._send_whole({**part, "body": b""})


def _refused(refusal: Refusal, message: Json) -> Response:
    if isinstance(refusal, Rejected):
        return json_response(refusal.response(message), refusal.status, refusal.headers)
    return json_response(refusal.response(message), 400, {})


def _asks(message: Json) -> bool:
    messages = message if isinstance(message, list) else [message]
    return any(isinstance(one, dict) and "id" in one and "method" in one for one in messages)


def _names_revision(message: Json) -> bool:
    params = message.get("params") if isinstance(message, dict) else None
    meta = params.get("_meta") if isinstance(params, dict) else None
    return isinstance(meta, dict) and rpc.REVISION_KEY in meta


def _check_routing(message: Json, request: Request) -> None:
    """The stateless revision repeats parts of the body in headers, and they must agree."""
    if not isinstance(message, dict) or not isinstance(message.get("method"), str):
        raise Refusal(rpc.INVALID_REQUEST, "The body must be one request or notification.")
    if twice := inbound.find_duplicated_routing_header(request.headers.items()):
        raise Refusal(HEADER_MISMATCH, f"The header {twice} is repeated.")
    verdict: object = inbound.unsupported_protocol_version_rejection(
        request.headers.get(_REVISION, rpc.STATELESS_REVISION), [rpc.STATELESS_REVISION]
    )
    if "id" in message and (verdict is None or _names_revision(message)):
        verdict = inbound.classify_inbound_request(
            message, headers=request.headers, supported_modern_versions=[rpc.STATELESS_REVISION]
        )
    if isinstance(verdict, inbound.InboundLadderRejection):
        raise Refusal(verdict.code, verdict.message, verdict.data)

"""The MCP endpoint, as an ASGI application.

A revision with a handshake has one `Connection` for each MCP session, and a request outlives a
client that hangs up. The stateless revision has one for each request, and hanging up cancels it.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress

from mcp.shared import inbound
from mcp_types.jsonrpc import HEADER_MISMATCH
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from flowseal.frontends.client.link import Link, News, Outcome
from flowseal.frontends.gateway.http.admission import (
    EVENT_STREAM,
    Bodies,
    Rejected,
    check_accepts,
    check_origin,
    check_token,
)
from flowseal.frontends.gateway.http.replies import Reply, json_response
from flowseal.frontends.gateway.listings import Listings
from flowseal.frontends.gateway.protocol import MAX_IN_FLIGHT, Connection
from flowseal.frontends.gateway.requests import Refusal
from flowseal.messages.errors import SessionRevoked
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject

PATH = "/mcp"
MAX_SESSIONS = 256

_SESSION, _REVISION = "mcp-session-id", "mcp-protocol-version"
_STATELESS_STATUSES = {rpc.METHOD_NOT_FOUND: 404, rpc.INVALID_REQUEST: 400}
_REJECTION_HEADERS = {
    401: {"www-authenticate": 'Bearer realm="flowseal"'},
    405: {"allow": "GET, POST, DELETE"},
    503: {"retry-after": "1"},
}


class _Session:
    def __init__(self, link: Link, listings: Listings) -> None:
        self.id = secrets.token_urlsafe(24)
        self.connection = Connection(link, listings, self._announce)
        self.listener: Reply | None = None
        # A client opens its stream some time after the handshake, and may have to open it again.
        self._missed: dict[str, JsonObject] = {}

    def is_busy(self) -> bool:
        return bool(self.listener or self.connection.in_flight)

    def listen(self, reply: Reply) -> None:
        """A message goes out on one stream only, so a new one replaces the last."""
        if self.listener:
            self.listener.finish()
        self.listener = reply
        while self._missed:
            reply.notify(self._missed.popitem()[1])

    def end(self) -> None:
        self.connection.cancel_all()
        if self.listener:
            self.listener.finish()

    def _announce(self, message: JsonObject) -> None:
        if self.listener:
            self.listener.notify(message)
        else:
            self._missed[str(message)] = message


class Endpoint:
    """Make it inside the running event loop. `warn` tells the operator."""

    def __init__(self, link: Link, token: str, warn: Callable[[str], None]) -> None:
        self._link, self._token, self._warn = link, token, warn
        self._loop = asyncio.get_running_loop()
        self._listings = Listings(link, warn)
        self._bodies = Bodies()
        self._sessions: dict[str, _Session] = {}  # the one longest unused first
        self._stateless: set[Connection] = set()
        self._revoked = False
        link.on_news = lambda news: self._soon(lambda: self._announce(news))

    def end(self) -> None:
        """Ends every stream and cancels every request."""
        while self._sessions:
            self._sessions.popitem()[1].end()
        for connection in self._stateless:
            connection.end_subscriptions()
            connection.cancel_all()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, message = Request(scope, receive), None
        try:
            check_origin(request)
            if scope["path"].rstrip("/") != PATH:
                raise Rejected(404, f"The gateway is at {PATH}.")
            check_token(request, self._token)
            await self._check_not_revoked()
            if request.method == "POST":
                check_accepts(request, "application/json")
                message = await self._bodies.message(request)
                await self._post(message, request, send)
            elif request.method not in ("GET", "DELETE") or _SESSION not in request.headers:
                raise Rejected(405, "Use POST. GET and DELETE need an Mcp-Session-Id.")
            elif request.method == "GET":
                await self._listen(request, send)
            else:
                self._sessions.pop(self._session_of(request).id).end()
                await Response()(scope, receive, send)
        except Refusal as refusal:
            status = refusal.status if isinstance(refusal, Rejected) else 400
            headers = _REJECTION_HEADERS.get(status, {})
            await json_response(refusal.response(message), status, headers)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _check_not_revoked(self) -> None:
        """The broker checks its token before it refuses a call that has no method."""
        if not self._revoked:
            outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
            self._link.start(
                pb.METHOD_UNSPECIFIED,
                "",
                None,
                lambda o: self._soon(lambda: outcomes.put_nowait(o)),
            )
            if isinstance(await outcomes.get(), SessionRevoked) and not self._revoked:
                self._revoked = True
                self._warn("The session was reset, so the token is revoked. Restart the gateway.")
                self.end()
        if self._revoked:
            raise Rejected(
                401, "This session was reset. Restart the gateway, and start a new conversation."
            )

    async def _post(self, message: Json, request: Request, send: Send) -> None:
        self._check_room(message)
        revision = request.headers.get(_REVISION, rpc.HANDSHAKE_REVISIONS[0])
        if isinstance(message, dict) and message.get("method") == "initialize" and "id" in message:
            session = self._new_session()
        elif revision in rpc.HANDSHAKE_REVISIONS and not _names_revision(message):
            session = self._session_of(request)
        else:
            await self._on_its_own(message, request, send)
            return
        reply = Reply(request, send, expected=_asks(message))
        session.connection.receive(message, reply.notify, reply.finish)
        await reply.answer({_SESSION: session.id}, statuses={})

    async def _on_its_own(self, message: Json, request: Request, send: Send) -> None:
        _check_routing(message, request)
        connection = Connection(self._link, self._listings, lambda _: None)
        self._stateless.add(connection)
        try:
            reply = Reply(request, send, expected=_asks(message))
            connection.receive(message, reply.notify, reply.finish)
            await reply.answer({}, _STATELESS_STATUSES)
        finally:
            self._stateless.discard(connection)
            connection.cancel_all()

    def _check_room(self, message: Json) -> None:
        """Only requests count, since a cancellation must get through a busy gateway."""
        size = min(len(message), MAX_IN_FLIGHT) if isinstance(message, list) else 1
        in_flight = sum(connection.in_flight for connection in self._connections())
        if _asks(message) and in_flight + size > MAX_IN_FLIGHT:
            raise Rejected(503, f"{MAX_IN_FLIGHT} requests are in flight. Wait for some.")

    async def _listen(self, request: Request, send: Send) -> None:
        session = self._session_of(request)
        check_accepts(request, EVENT_STREAM)
        reply = Reply(request, send, expected=True)
        session.listen(reply)
        try:
            await reply.answer({}, statuses={}, as_stream=True)
        finally:
            if session.listener is reply:
                session.listener = None

    def _new_session(self) -> _Session:
        if len(self._sessions) >= MAX_SESSIONS:
            self._sessions.pop(min(self._sessions.values(), key=_Session.is_busy).id).end()
        session = _Session(self._link, self._listings)
        self._sessions[session.id] = session
        return session

    def _session_of(self, request: Request) -> _Session:
        if (name := request.headers.get(_SESSION)) is None:
            raise Rejected(400, "Send `initialize` first, and then the Mcp-Session-Id it gives.")
        if (session := self._sessions.pop(name, None)) is None:
            raise Rejected(404, "This MCP session has ended. Send `initialize` again.")
        self._sessions[name] = session
        return session

    def _connections(self) -> list[Connection]:
        return [*self._stateless, *(session.connection for session in self._sessions.values())]

    def _announce(self, news: News) -> None:
        for connection in self._connections():
            connection.announce(news)

    def _soon(self, work: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(work)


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

"""The MCP clients that share one link to the broker, and their MCP sessions."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress

from flowseal.frontends.client.link import Link
from flowseal.frontends.client.stream import News
from flowseal.frontends.gateway.http.admission import Rejected
from flowseal.frontends.gateway.http.replies import Reply
from flowseal.frontends.gateway.listings import Listings
from flowseal.frontends.gateway.protocol import Connection
from flowseal.frontends.gateway.requests import Handshake
from flowseal.wire.json import JsonObject

MAX_SESSIONS = 256

ENDED = "This MCP session has ended. Send `initialize` again."


class McpSession:
    def __init__(self, id: str, connect: Callable[[Callable[[JsonObject], None]], Connection]):
        self.id = id
        self.connection = connect(self._announce)
        self.listener: Reply | None = None
        # A client opens its stream some time after the handshake, and may have to open it again.
        self._missed: dict[str, JsonObject] = {}

    def listen(self, reply: Reply) -> None:
        """A message goes out on one stream only, so a new one replaces the last."""
        self.stop_listening()
        self.listener = reply
        while self._missed:
            reply.notify(self._missed.popitem()[1])

    def stop_listening(self) -> None:
        if self.listener:
            self.listener.finish()

    def end(self) -> None:
        self.connection.cancel_all()
        self.stop_listening()

    def _announce(self, message: JsonObject) -> None:
        if self.listener:
            self.listener.notify(message)
        else:
            self._missed[str(message)] = message


class Clients:
    """Make it inside the running event loop. `warn` tells the operator."""

    person = ""  # whose room they use
    most_sessions = MAX_SESSIONS

    def __init__(self, link: Link, warn: Callable[[str], None], *, may_ask: bool = False) -> None:
        self.link, self._may_ask = link, may_ask
        self._loop = asyncio.get_running_loop()
        self._listings = Listings(link, warn)
        self.sessions: dict[str, McpSession] = {}  # the one longest unused first
        self.stateless: set[Connection] = set()
        link.on_news = lambda news: self.soon(lambda: self._announce(news))

    def connection(self, announce: Callable[[JsonObject], None]) -> Connection:
        return Connection(self.link, self._listings, announce, may_ask=self._may_ask)

    def connections(self) -> list[Connection]:
        return [*self.stateless, *(session.connection for session in self.sessions.values())]

    def begin(self, handshake: Handshake) -> McpSession:
        return self._add(secrets.token_urlsafe(24))

    def find(self, id: str) -> McpSession:
        if (session := self.sessions.pop(id, None)) is None:
            raise Rejected(404, ENDED)
        self.sessions[id] = session
        return session

    def delete(self, id: str) -> None:
        self.sessions.pop(self.find(id).id).end()

    def end(self) -> None:
        """Ends every stream and cancels every request."""
        while self.sessions:
            self.sessions.popitem()[1].end()
        for connection in self.stateless:
            connection.end_subscriptions()
            connection.cancel_all()

    def soon(self, work: Callable[[], None]) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(work)

    def _add(self, id: str) -> McpSession:
        """Those in use are never dropped: the limits on requests bound them."""
        if len(self.sessions) >= self.most_sessions:
            idle = (x for x in self.sessions.values() if not (x.listener or x.connection.in_flight))
            if oldest := next(idle, None):
                self.sessions.pop(oldest.id).end()
        session = self.sessions[id] = McpSession(id, self.connection)
        return session

    def _announce(self, news: News) -> None:
        for connection in self.connections():
            connection.announce(news)

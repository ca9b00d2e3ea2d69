"""The door of `flowseal mcp --http`: one token, one link, and no name but loopback's."""

import asyncio
import hmac
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from starlette.requests import Request

from flowseal.frontends.client.link import Link
from flowseal.frontends.client.stream import Outcome
from flowseal.frontends.gateway.http.admission import FOREIGN_PAGE, Rejected, bearer_of
from flowseal.frontends.gateway.http.clients import Clients
from flowseal.frontends.gateway.http.doors import PATH, Door, Visit
from flowseal.frontends.gateway.http.rooms import Room, Rooms
from flowseal.frontends.gateway.in_flight import MAX_IN_FLIGHT
from flowseal.messages.errors import SessionRevoked
from flowseal.v1 import agent_pb2 as pb

MAX_MEBIBYTES = 256

# Any port, since a forwarded one differs. It is the name that DNS rebinding cannot supply.
_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_CHALLENGE = {"www-authenticate": 'Bearer realm="flowseal"'}


class LoopbackDoor(Door):
    """Make it inside the running event loop. `warn` tells the operator."""

    def __init__(self, link: Link, token: str, warn: Callable[[str], None]) -> None:
        self._clients, self._token, self._warn = Clients(link, warn), token, warn
        self._revoked = False
        self.rooms = Rooms(
            Room("requests in flight", MAX_IN_FLIGHT, MAX_IN_FLIGHT),
            Room("streams of news", MAX_IN_FLIGHT, MAX_IN_FLIGHT),
            Room("MiB of messages", MAX_MEBIBYTES, MAX_MEBIBYTES),
        )

    @asynccontextmanager
    async def enter(self, request: Request) -> AsyncIterator[Visit]:
        _check_origin(request)
        if request.scope["path"].rstrip("/") != PATH:
            raise Rejected(404, f"The gateway is at {PATH}.")
        if not hmac.compare_digest(bearer_of(request).encode(), self._token.encode()):
            advice = "Send the gateway's token, as `Authorization: Bearer TOKEN`."
            raise Rejected(401, advice, _CHALLENGE)
        await self._check_not_revoked()
        yield Visit(self._clients)

    def close(self) -> None:
        self._clients.end()

    async def _check_not_revoked(self) -> None:
        """The broker checks its token before it refuses a call that has no method."""
        if not self._revoked:
            outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
            self._clients.link.start(
                pb.METHOD_UNSPECIFIED,
                "",
                None,
                lambda o: self._clients.soon(lambda: outcomes.put_nowait(o)),
            )
            if isinstance(await outcomes.get(), SessionRevoked) and not self._revoked:
                self._revoked = True
                self._warn("The session was reset, so the token is revoked. Restart the gateway.")
                self.close()
        if self._revoked:
            advice = "This session was reset. Restart the gateway, and start a new conversation."
            raise Rejected(401, advice, _CHALLENGE)


def _check_origin(request: Request) -> None:
    hosts = request.headers.getlist("host")
    if len(hosts) != 1 or not (host := _LOOPBACK.fullmatch(hosts[0])):
        raise Rejected(403, "The Host is not loopback. Use the URL that the gateway printed.")
    for origin in request.headers.getlist("origin"):
        page = _LOOPBACK.fullmatch(origin.removeprefix("http://"))
        if not (origin.startswith("http://") and page and page[1] == host[1]):
            raise Rejected(403, FOREIGN_PAGE)

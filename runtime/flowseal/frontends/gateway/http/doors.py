"""What the endpoint needs of whatever decides who may come in."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

from starlette.requests import Request
from starlette.responses import Response

from flowseal.frontends.gateway.http.clients import Clients
from flowseal.frontends.gateway.http.rooms import Rooms
from flowseal.wire.json import Json

PATH = "/mcp"


class Visit:
    """One HTTP request that was let in. Each method may raise Rejected."""

    def __init__(self, clients: Clients) -> None:
        self.clients = clients

    async def confirm(self) -> None:
        """That its credential is still good."""

    async def prepare(self, session: str, message: Json) -> None:
        """Before a message is taken. `session` is its Mcp-Session-Id, if it has one."""

    def begin(self, *, needs_broker: bool) -> None:
        """Its messages are taken next, with no wait between."""


class Door(ABC):
    rooms: Rooms

    async def public(self, request: Request) -> Response | None:
        """The response, if the request is for something that needs no credential."""
        return None

    @abstractmethod
    def enter(self, request: Request) -> AbstractAsyncContextManager[Visit]:
        """Raises Rejected. It reads none of the body."""

    @abstractmethod
    def close(self) -> None:
        """The gateway is stopping. It waits for the requests that this leaves in flight."""

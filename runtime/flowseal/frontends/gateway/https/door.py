"""Lets in whom the broker does, and shares the gateway's room among them."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.responses import Response

from flowseal.frontends.gateway.http.admission import Rejected, bearer_of
from flowseal.frontends.gateway.http.doors import Door, Visit
from flowseal.frontends.gateway.http.replies import json_response
from flowseal.frontends.gateway.http.rooms import Room, Rooms
from flowseal.frontends.gateway.https.addresses import Address, address_of
from flowseal.frontends.gateway.https.clients import PersonsClients
from flowseal.frontends.gateway.https.credentials import Credentials
from flowseal.places.folders import StateFolder
from flowseal.v1.front_end_pb2 import Identity
from flowseal.wire.json import Json

# For one person, and for all.
HTTP_REQUESTS = 256, 3328
LISTENERS = 64, 2048
IN_FLIGHT = 128, 1024
MEBIBYTES = 64, 512
LINKS = 32, 512

IDLE_SECONDS = 60  # after which a link rests, so that the broker can put its person away
TICK_SECONDS = 1
_FRESH_SECONDS = 1  # for which a check of a credential stands, within one request


class PeoplesDoor(Door):
    """Make it inside the running event loop."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder, self._credentials = folder, Credentials(folder.people_socket)
        self.rooms = Rooms(
            Room("requests in flight", *IN_FLIGHT),
            Room("streams of news", *LISTENERS),
            Room("MiB in transit", *MEBIBYTES),
        )
        self._requests = Room("open HTTP requests", *HTTP_REQUESTS)
        self._links = Room("named sessions or kinds of credential in use", *LINKS)
        self._clients: dict[tuple[str, str], PersonsClients] = {}  # by rights and session
        self._awake: set[PersonsClients] = set()  # those whose link may have a stream
        self._is_closed = False
        self._upkeep = asyncio.create_task(self._keep_up())

    async def public(self, request: Request) -> Response | None:
        if not (address := address_of(request)).is_metadata:
            return None
        if request.method not in ("GET", "HEAD"):
            raise Rejected(405, "Use GET.", {"allow": "GET, HEAD"})
        return json_response(address.metadata(await self._credentials.issuer()), 200, {})

    @asynccontextmanager
    async def enter(self, request: Request) -> AsyncIterator[Visit]:
        address, credential = address_of(request), bearer_of(request)
        identity = await self.identify(credential, address)
        with self._requests.holding(identity.person):
            if (clients := self._clients.get(key := (identity.rights, address.session))) is None:
                clients = PersonsClients(identity, address.session, self._folder, self._credentials)
                self._clients[key] = clients
            clients.visits += 1
            try:
                yield _Visit(self, clients, credential, address)
            finally:
                clients.visits -= 1

    async def identify(self, credential: str, address: Address) -> Identity:
        try:
            return await self._credentials.identify(credential)
        except Rejected as refusal:
            if refusal.status == 401:
                issuer = await self._credentials.issuer()
                refusal.headers = address.challenge(issuer, had_credential=bool(credential))
            raise

    def wake(self, clients: PersonsClients) -> None:
        """A link that only listens makes way: the person's own, if they have had their share."""
        if self._is_closed:
            raise Rejected(503, "The broker is stopping, so nothing was sent. Try again.")
        if clients not in self._awake:
            while refusal := self._links.refusal(clients.person):
                anybodys = refusal.status == 503
                spare = [
                    one
                    for one in self._awake
                    if (anybodys or one.person == clients.person) and not one.is_calling
                ]
                if not spare:
                    raise refusal
                self._rest(min(spare, key=lambda one: (one.follows_resources, one.used)))
            self._links.take(clients.person)
            self._awake.add(clients)
        clients.used = time.monotonic()
        clients.link.wake()

    def close(self) -> None:
        self._is_closed = True
        for clients in self._clients.values():
            clients.drain()

    def _rest(self, clients: PersonsClients) -> None:
        self._awake.remove(clients)
        self._links.give(clients.person)
        clients.link.rest()

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for key, clients in list(self._clients.items()):
                if clients in self._awake:
                    clients.collect()
                    if clients.is_calling or clients.follows_resources:
                        clients.used = time.monotonic()
                    elif time.monotonic() > clients.used + IDLE_SECONDS:
                        self._rest(clients)
                elif not clients.visits:
                    del self._clients[key]
                    clients.end()
                    clients.link.close()


class _Visit(Visit):
    clients: PersonsClients

    def __init__(
        self, door: PeoplesDoor, clients: PersonsClients, credential: str, address: Address
    ) -> None:
        super().__init__(clients)
        self._door, self._credential, self._address = door, credential, address
        self._checked = time.monotonic()

    async def confirm(self) -> None:
        await self._door.identify(self._credential, self._address)
        # Its link may have ended with another credential, or with a policy that was replaced.
        if self.clients.follows_resources and not self.clients.is_calling:
            self.begin(needs_broker=True)

    async def prepare(self, session: str, message: Json) -> None:
        # A credential that lapsed while the body arrived would end the stream that others share.
        if time.monotonic() > self._checked + _FRESH_SECONDS:
            await self.confirm()
        await self.clients.pass_on(self._credential, session, message)

    def begin(self, *, needs_broker: bool) -> None:
        self.clients.credential = self._credential
        if needs_broker:
            self._door.wake(self.clients)

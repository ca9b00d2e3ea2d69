"""One person's MCP clients that have the same rights and name the same session.

They share a link, whichever of their credentials each shows, so a renewed token goes on where the
last one stopped. Nothing here can be reached with other rights.
"""

import asyncio
import hashlib
import time
from itertools import islice

from flowseal.frontends.client.access import Access
from flowseal.frontends.client.link import Link
from flowseal.frontends.client.remote import on_socket
from flowseal.frontends.gateway.afterwords import CANCEL, Afterword, afterword_in
from flowseal.frontends.gateway.http.admission import Rejected
from flowseal.frontends.gateway.http.clients import ENDED, Clients, McpSession
from flowseal.frontends.gateway.https.credentials import Credentials
from flowseal.frontends.gateway.https.session_ids import handshake_in, new_id
from flowseal.frontends.gateway.requests import Handshake
from flowseal.places.folders import StateFolder
from flowseal.v1.front_end_pb2 import Identity
from flowseal.wire.json import Json
from flowseal.wire.rpc import RequestId

_MOST_PASSED = 16  # of one batch


class PersonsClients(Clients):
    most_sessions = 32  # Another costs nothing to resume.

    def __init__(
        self, identity: Identity, session: str, folder: StateFolder, credentials: Credentials
    ) -> None:
        self.person, self._is_shared = identity.person, identity.is_shared
        self.credential = ""  # that of the latest request
        self.visits = 0
        self.used = time.monotonic()
        self._credentials = credentials
        self._waited_for: set[str] = set()
        self._taking: asyncio.Task[None] | None = None
        remote = on_socket(folder.people_socket, lambda: self.credential)
        link = Link(Access(session, state=folder.path, remote=remote))
        super().__init__(link, lambda problem: None, may_ask=identity.approves)

    def begin(self, handshake: Handshake) -> McpSession:
        session = self._add(new_id(handshake, self.person))
        session.connection.resume(handshake)  # Its `initialized` may go to another gateway.
        return session

    def find(self, id: str) -> McpSession:
        if id not in self.sessions:
            if (handshake := handshake_in(id, self.person)) is None:
                raise Rejected(404, ENDED)
            self._add(id).connection.resume(handshake)
        return super().find(id)

    def delete(self, id: str) -> None:
        advice = "An MCP session holds nothing here, and need not be ended."
        raise Rejected(405, advice, {"allow": "GET, POST"})

    @property
    def is_calling(self) -> bool:
        return any(connection.is_calling for connection in self.connections())

    @property
    def follows_resources(self) -> bool:
        listening = [one.connection for one in self.sessions.values() if one.listener]
        return any(one.follows_resources for one in (*listening, *self.stateless))

    def drain(self) -> None:
        """Leaves only the calls that have reached the broker."""
        for session in self.sessions.values():
            session.stop_listening()
        for connection in self.connections():
            connection.end_subscriptions()
            connection.stop_asking()

    async def pass_on(self, credential: str, id: str, message: Json) -> None:
        """Leaves the afterwords that are about nothing here for the gateway that they concern."""
        if not (self._is_shared and handshake_in(id, self.person)):
            return
        here = self.sessions[id].connection.awaited() if id in self.sessions else ()
        said = filter(None, map(afterword_in, message if isinstance(message, list) else [message]))
        strays = islice((one for one in said if one.about not in here), _MOST_PASSED)
        if words := {_subject(id, one.about): one.word for one in strays}:
            await self._credentials.leave(credential, words)

    def collect(self) -> None:
        """Looks for afterwords from other gateways, if a call has lasted since the last time."""
        awaited = {
            _subject(session.id, about): (session, about)
            for session in (self.sessions.values() if self._is_shared else ())
            for about in session.connection.awaited()
        }
        is_slow = not self._waited_for.isdisjoint(awaited)
        self._waited_for = set(awaited)
        if is_slow and not (self._taking and not self._taking.done()):
            self._taking = asyncio.create_task(self._take(awaited))

    async def _take(self, awaited: dict[str, tuple[McpSession, RequestId]]) -> None:
        try:
            words = await self._credentials.take(self.credential, awaited)
        except Rejected:  # An answer could go unheard, so no call may wait for one.
            for session, _ in awaited.values():
                session.connection.withdraw_forms()
            return
        # In this order, a call that was both cancelled and allowed is not made.
        for subject, word in sorted(words.items(), key=lambda pair: pair[1] != CANCEL):
            session, about = awaited[subject]
            session.connection.take(Afterword(about, word))


def _subject(session: str, about: RequestId) -> str:
    return hashlib.sha256(ascii((session, about)).encode()).hexdigest()

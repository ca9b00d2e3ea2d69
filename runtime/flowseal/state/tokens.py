"""The tokens that bind clients to sessions (flow rule 2)."""

import hashlib
import secrets
import time
from dataclasses import dataclass

from flowseal.flow.conversations import DEFAULT
from flowseal.places.folders import StateFolder
from flowseal.places.leases import is_held
from flowseal.state.database import Database
from flowseal.state.sessions import Session, Sessions


@dataclass(frozen=True, slots=True)
class Bearer:
    """What a token opens."""

    session: Session
    roams: bool  # whether it reaches conversations' sessions too, and outlasts a reset
    is_named: bool  # whether its session was asked for
    speaks: bool  # whether its holder is believed about what the user says
    is_leased: bool = False  # whether a front end on this machine got it for itself


class Tokens:
    def __init__(self, database: Database, sessions: Sessions, folder: StateFolder) -> None:
        self._database, self._sessions, self._folder = database, sessions, folder
        self._host = database.sharing.host  # a token with a lease opens nothing at any other

    async def issue(
        self, name: str, lease: int = 0, *, roams: bool = False, speaks: bool = False
    ) -> str:
        token = f"fls_{secrets.token_urlsafe(32)}"
        async with self._database.transaction():
            session = await self._sessions.open(name or DEFAULT)
            row = digest_of(token), session.id, time.time(), lease, roams, bool(name), speaks
            query = "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            await self._database.run(query, *row, self._host if lease else "")
        return token

    async def sessions_besides(self, name: str) -> int:
        """How many other sessions have a token."""
        query = (
            "SELECT count(*) FROM sessions WHERE name != ? AND id IN (SELECT session FROM tokens)"
        )
        return int(await self._database.value(query, name))

    async def delete_lapsed(self) -> None:
        """They open nothing, but would keep their sessions from counting as unused."""
        query = "SELECT digest, lease FROM tokens WHERE lease != 0 AND host = ?"
        leased = await self._database.run(query, self._host)
        if lapsed := [(digest,) for digest, lease in leased if self._has_lapsed(lease)]:
            async with self._database.transaction():
                await self._database.run_each("DELETE FROM tokens WHERE digest = ?", lapsed)

    async def revoke(self, token: str) -> Session | None:
        """Gives the session that it opened, if any."""
        bearer = await self.bearer(token)
        async with self._database.transaction():
            await self._database.run("DELETE FROM tokens WHERE digest = ?", digest_of(token))
        return bearer.session if bearer else None

    async def bearer(self, token: str) -> Bearer | None:
        query = (
            "SELECT id, name, lease, roams, is_named, speaks FROM tokens "
            "JOIN sessions ON id = session WHERE digest = ? AND tokens.host IN ('', ?)"
        )
        rows = await self._database.run(query, digest_of(token), self._host)
        for number, name, lease, roams, *flags in rows:
            session = None if self._has_lapsed(lease) else await self._sessions.find(name)
            if session is not None and session.id != number:  # another broker may have reset it
                await self._database.catch_up()
                session = await self._sessions.find(name)
            if session is not None and (roams or session.id == number):  # or it was just reset
                return Bearer(session, bool(roams), *map(bool, (*flags, lease)))
        return None

    def _has_lapsed(self, lease: int) -> bool:
        return bool(lease) and not is_held(self._folder.path, lease)


def digest_of(token: str) -> bytes:
    """Only this is stored, so a copy of the state opens no session."""
    return hashlib.sha256(token.encode()).digest()

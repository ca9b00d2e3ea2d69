"""The tokens with which people sign in over the network."""

import math
import secrets
import time
from dataclasses import dataclass

from flowseal.state.database import Database
from flowseal.state.tokens import digest_of


@dataclass(frozen=True, slots=True)
class Holder:
    person: str
    approves: bool
    speaks: bool


class People:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.names = database.people

    async def issue(
        self, person: str, *, approves: bool, speaks: bool, seconds: float | None = None
    ) -> str:
        token, now = f"flp_{secrets.token_urlsafe(32)}", time.time()
        row = digest_of(token), person, approves, speaks, now + (seconds or math.inf)
        async with self._database.transaction():
            await self._database.run("DELETE FROM peoples_tokens WHERE expires < ?", now)
            await self._database.run("INSERT INTO peoples_tokens VALUES (?, ?, ?, ?, ?)", *row)
        return token

    async def holder(self, token: str) -> Holder | None:
        query = (
            "SELECT holder, approves, speaks FROM peoples_tokens WHERE digest = ? AND expires > ?"
        )
        rows = await self._database.run(query, digest_of(token), time.time())
        return next((Holder(person, *map(bool, rights)) for person, *rights in rows), None)

    async def revoke(self, token: str) -> str | None:
        """Gives whose it was."""
        return next(iter(await self._revoke("digest = ?", digest_of(token))), None)

    async def revoke_all(self, person: str) -> int:
        return len(await self._revoke("holder = ?", person))

    async def _revoke(self, condition: str, value: object) -> list[str]:
        theirs = f"FROM peoples_tokens WHERE {condition}"
        async with self._database.transaction():
            holders = await self._database.column(f"SELECT holder {theirs}", value)
            await self._database.run(f"DELETE {theirs}", value)
        return holders
